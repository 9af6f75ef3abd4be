#include "engram_record.h"

enum { ALIGNMENT = 8 };

const char *const KEYSTONES[KEYSTONE_COUNT] = {
    "kn-efeb4a5b-5aff-4759-8a97-7233099be6ee",
    "kn-5b606390-a52d-4ca2-8e0e-eba141d13440",
};

uint64_t key_of(const char *id) {
    return el_hash(id, strlen(id));
}

void random_id(char id[ID_SIZE], uint64_t *random) {
    unsigned long long high = el_random(random), low = el_random(random);
    snprintf(id, ID_SIZE, "%08llx-%04llx-4%03llx-8%03llx-%012llx", high >> 32, high >> 16 & 0xffff, high & 0xfff,
             low >> 52, low & 0xffffffffffff);
}

bool node_is_keystone(const Node *node) {
    return el_equal(node->id, KEYSTONES[0]) || el_equal(node->id, KEYSTONES[1]);
}

static uint64_t checksum(const Record *record) {
    size_t start = offsetof(Record, size);
    return el_hash((const char *)record + start, record->size - start);
}

Node *record_node(Buffer *out, const char *id, const char *content, size_t length) {
    size_t size = (offsetof(Node, content) + length + ALIGNMENT) / ALIGNMENT * ALIGNMENT;
    out->length = 0;
    buffer_reserve(out, size);
    out->length = size;
    Node *node = memset(out->data, 0, size);
    node->record = (Record){.salience = 0.5f, .size = (uint32_t)size, .kind = RECORD_NODE, .key = key_of(id)};
    uint64_t random = node->record.key;
    for (int index = 0; index < DIMENSIONS; index++) node->vector[index] = (float)(int32_t)el_random(&random) * 0x1p-31f;
    snprintf(node->id, ID_SIZE, "%s", id);
    node->content_length = (uint32_t)length;
    memcpy(node->content, content, length);
    node->record.checksum = checksum(&node->record);
    return node;
}

Node *record_edit(Buffer *out, const char *id, const char *content, size_t length) {
    Node *node = record_node(out, id, content, length);
    node->record.flags = FLAG_REPLACES;
    return node;
}

Edge record_edge(uint64_t source, uint64_t target) {
    Edge edge = {{.size = sizeof edge, .kind = RECORD_EDGE, .key = source}, target};
    edge.record.checksum = checksum(&edge.record);
    return edge;
}

Record record_deletion(uint64_t key) {
    Record record = {.size = sizeof record, .kind = RECORD_DELETION, .key = key};
    record.checksum = checksum(&record);
    return record;
}

Record *record_at(const Buffer *bytes, size_t offset) {
    if (offset + sizeof(Record) > bytes->length) return NULL;
    Record *record = (Record *)(bytes->data + offset);
    if (record->size < sizeof(Record) || record->size > bytes->length - offset) return NULL;
    return record->checksum == checksum(record) ? record : NULL;
}
