#include "engram_seed.h"

#include "engram_log.h"
#include "engram_store.h"

#include <errno.h>
#include <sys/stat.h>

enum { WORDS_PER_NODE = 12, FIRST_ODD_NODE = 10, ODD_NODES = 6 };

static const char *const WORDS[] = {
    "memory",  "graph",   "identity", "learning", "language", "river",   "signal", "garden",
    "pattern", "morning", "question", "harbour",  "thread",   "lantern", "stone",  "promise",
    "window",  "compass", "season",   "letter",   "bridge",   "echo",    "meadow", "clock",
    "journey", "mirror",  "orchard",  "rhythm",   "shelter",  "tide",    "valley", "winter",
};
enum { WORD_COUNT = sizeof WORDS / sizeof *WORDS };

static const char *const KEYSTONE_CONTENT[KEYSTONE_COUNT] = {"Who I am.", "What I value."};

static void node_id(char id[ID_SIZE], uint64_t number) {
    if (number < KEYSTONE_COUNT) snprintf(id, ID_SIZE, "%s", KEYSTONES[number]);
    else random_id(id, &number);
}

static uint64_t node_key(uint64_t number) {
    char id[ID_SIZE];
    node_id(id, number);
    return key_of(id);
}

/* An odd node has invalid UTF-8 or text for its salience. It repeats one word, so that searches meet it. */
static void make_node(Buffer *out, uint64_t number, uint64_t *random) {
    bool odd = number >= FIRST_ODD_NODE && number < FIRST_ODD_NODE + ODD_NODES;
    Buffer content = {0};
    if (number < KEYSTONE_COUNT) {
        buffer_print(&content, "%s", KEYSTONE_CONTENT[number]);
    } else {
        buffer_print(&content, "Note %llu:", (unsigned long long)number);
        for (int count = 0; count < WORDS_PER_NODE; count++)
            buffer_print(&content, " %s", WORDS[odd ? number - FIRST_ODD_NODE : el_random(random) % WORD_COUNT]);
    }
    if (odd && number % 2 == 0) buffer_print(&content, " \xff\xfe");
    char id[ID_SIZE];
    node_id(id, number);
    Node *node = record_node(out, id, content.data, content.length);
    if (odd && number % 2 == 1) node->record.flags = FLAG_SALIENCE_AS_TEXT;
    buffer_free(&content);
}

static FILE *create(const char *folder, const char *name) {
    Buffer path = {0};
    buffer_print(&path, "%s/%s", folder, name);
    FILE *file = fopen(path.data, "wbx");
    if (!file) el_die("cannot create %s: %s", path.data, strerror(errno));
    buffer_free(&path);
    return file;
}

static void finish(FILE *file) {
    if (ferror(file) || fclose(file) != 0) el_die("cannot write the store: %s", strerror(errno));
}

static void write_records(FILE *file, uint64_t nodes, uint64_t edges) {
    Buffer node = {0};
    uint64_t random = 0;
    for (uint64_t number = 0; number < nodes; number++) {
        make_node(&node, number, &random);
        fwrite(node.data, node.length, 1, file);
    }
    for (uint64_t number = 0; number < edges; number++) {
        Edge edge = record_edge(node_key(number % nodes), node_key(el_random(&random) % nodes));
        fwrite(&edge, sizeof edge, 1, file);
    }
    buffer_free(&node);
}

void seed_store(const char *folder, uint64_t nodes, uint64_t edges) {
    static char pending[1 << 20];
    if (edges && !nodes) el_die("edges need nodes");
    umask(077);
    mkdir(folder, 0700);

    FILE *store = create(folder, STORE_FILE);
    setvbuf(store, pending, _IOFBF, sizeof pending);
    fseeko(store, STORE_PAGE, SEEK_SET);
    write_records(store, nodes, edges);
    StoreHeader header = store_header((uint64_t)ftello(store), 0);
    fseeko(store, 0, SEEK_SET);
    fwrite(&header, sizeof header, 1, store);
    finish(store);

    finish(create(folder, LOG_FILE));
    FILE *config = create(folder, "config.json");
    fprintf(config, "{\"dimensions\":%d,\"page_size\":%d}\n", DIMENSIONS, STORE_PAGE);
    finish(config);
}
