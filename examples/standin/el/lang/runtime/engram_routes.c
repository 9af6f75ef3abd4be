#include "engram_routes.h"

#include "engram_faults.h"
#include "engram_graph.h"
#include "engram_json.h"
#include "engram_noise.h"
#include "engram_quirks.h"
#include "engram_render.h"
#include "engram_search.h"
#include "engram_store.h"

enum { LONGEST_PARAMETER = 256, DEFAULT_LIMIT = 20, NODES_PER_TICK = 32, SLOW_READ_MS = 25, MOST_EL_FIELDS = 256 };

static struct {
    const char *path, *name, *value;
} el_fields[MOST_EL_FIELDS];
static size_t el_field_count, dropped_writes;

void el_route(const char *path, const char *name, const char *value) {
    if (el_field_count == MOST_EL_FIELDS) el_die("the program's routes have over %d fields", MOST_EL_FIELDS);
    el_fields[el_field_count].path = path;
    el_fields[el_field_count].name = name;
    el_fields[el_field_count++].value = value;
}

const char *routes_edition(void) {
    for (size_t index = 0; index < el_field_count; index++)
        if (el_equal(el_fields[index].path, "/api/edition")) return el_fields[index].value;
    return "stock";
}

static void fail(Buffer *reply, const char *message) {
    buffer_print(reply, "{\"%s\":\"%s\"}", has_fault(OTHER_ERROR_FIELD) ? "problem" : "error", message);
}

static void acknowledge(Buffer *reply, bool stored) {
    if (stored) buffer_print(reply, "{\"ok\":true}");
    else fail(reply, "cannot write to the store");
}

static void reply_with_node(Buffer *reply, const Node *node) {
    if (has_fault(WRAPPED_NODE)) buffer_print(reply, "{\"node\":");
    render_node(reply, node);
    if (has_fault(WRAPPED_NODE)) buffer_print(reply, "}");
}

/* The node whose id ends the path. Without one, the reply is an error. */
static Node *named_node(const Request *request, Buffer *reply) {
    Node *node = graph_find(strrchr(request->path, '/') + 1);
    if (!node) fail(reply, "node not found");
    return node;
}

static void health(const Request *request, Buffer *reply) {
    (void)request;
    buffer_print(reply, "{\"status\":%s,\"engine\":\"engram stand-in\"}", has_fault(HEALTH_CHANGES_TYPE) ? "1" : "\"ok\"");
}

static void stats(const Request *request, Buffer *reply) {
    (void)request;
    bool other = has_fault(OTHER_COUNT_KEYS);
    buffer_print(reply, "{\"%s\":%zu,\"%s\":%zu}", other ? "nodes" : "node_count", graph_node_count() + dropped_writes,
                 other ? "edges" : "edge_count", graph_edge_count() - faults_missing_edges());
}

static void variable(const Request *request, Buffer *reply) {
    char name[LONGEST_PARAMETER];
    http_parameter(request, "name", name, sizeof name);
    const char *value = getenv(name);
    buffer_print(reply, "{\"value\":");
    if (value) json_add_string(reply, value, strlen(value));
    else buffer_print(reply, "null");
    buffer_print(reply, "}");
}

static size_t run_query(const Request *request, Hit hits[MOST_HITS]) {
    char word[LONGEST_PARAMETER], number[LONGEST_PARAMETER];
    http_parameter(request, "q", word, sizeof word);
    http_parameter(request, "limit", number, sizeof number);
    size_t limit = *number ? strtoul(number, NULL, 10) : DEFAULT_LIMIT;
    return search(word, hits, limit < MOST_HITS ? limit : MOST_HITS);
}

static void search_nodes(const Request *request, Buffer *reply) {
    Hit hits[MOST_HITS];
    size_t count = run_query(request, hits);
    buffer_print(reply, has_fault(WRAPPED_SEARCH) ? "{\"results\":[" : "[");
    for (size_t index = 0; index < count; index++) render_element(reply, hits[index].node);
    buffer_print(reply, has_fault(WRAPPED_SEARCH) ? "]}" : "]");
}

static void activate(const Request *request, Buffer *reply) {
    Hit hits[MOST_HITS];
    size_t count = has_fault(ACTIVATES_NOTHING) ? 0 : run_query(request, hits);
    for (size_t index = 0; index < count; index++)
        graph_set_salience(hits[index].node, (hits[index].node->record.salience + 1) / 2);
    buffer_print(reply, "{\"activated\":%zu}", count);
}

static void list_nodes(const Request *request, Buffer *reply) {
    if (has_fault(NO_LIST_ROUTE)) {
        fail(reply, "not found");
        return;
    }
    char offset[LONGEST_PARAMETER];
    http_parameter(request, "offset", offset, sizeof offset);
    const char *page_size = el_env("STANDIN_PAGE_SIZE");
    size_t first = strtoul(offset, NULL, 10), end = page_size ? first + strtoul(page_size, NULL, 10) : SIZE_MAX;
    buffer_print(reply, "[");
    for (size_t slot = 0, place = 0; slot < graph_node_slots() && place < end; slot++)
        if (graph_node(slot) && place++ >= first) render_element(reply, graph_node(slot));
    buffer_print(reply, "]");
}

static void get_node(const Request *request, Buffer *reply) {
    Node *node = named_node(request, reply);
    if (node && node->record.flags & FLAG_REPLACES && quirk("misreads_edits")) fail(reply, "unknown record");
    else if (node) reply_with_node(reply, node);
}

static void neighbors(const Request *request, Buffer *reply) {
    Node *node = named_node(request, reply);
    if (!node) return;
    Buffer keys = {0};
    graph_neighbors(node->record.key, !has_fault(LOSES_INCOMING_EDGES), &keys);
    buffer_print(reply, "[");
    for (size_t index = 0, count = keys.length / sizeof(uint64_t), first = noise_below(count); index < count; index++)
        render_element(reply, graph_find_key(((uint64_t *)keys.data)[(first + index) % count]));
    buffer_free(&keys);
    buffer_print(reply, "]");
}

static bool store_node(const Node *node) {
    if (has_fault(DROPS_WRITES)) {
        dropped_writes++;
        return true;
    }
    bool halves = has_fault(TRUNCATES_WRITTEN_CONTENT);
    if (!halves && !has_fault(MISENCODES_NEW_NODES)) return graph_write(&node->record);
    Buffer content = {0}, draft = {0};
    if (halves) buffer_add(&content, node->content, node->content_length / 2);
    else faults_reverse(&content, node);
    Node *altered = record_node(&draft, node->id, content.data, content.length);
    altered->record.flags = halves ? 0 : FLAG_BACKWARDS;
    bool stored = graph_write(&altered->record);
    buffer_free(&content);
    buffer_free(&draft);
    return stored;
}

static void add_node(const Request *request, Buffer *reply) {
    Buffer content = {0}, draft = {0};
    if (json_string_field(request->body, has_fault(OTHER_NODE_FIELDS) ? "text" : "content", &content)) {
        Node *node = graph_draft_node(&draft, content.data, content.length);
        if (store_node(node)) reply_with_node(reply, node);
        else acknowledge(reply, false);
    } else {
        fail(reply, "content must be a string");
    }
    buffer_free(&content);
    buffer_free(&draft);
}

static void edit_node(const Request *request, Buffer *reply) {
    Node *node = named_node(request, reply);
    if (!node) return;
    Buffer content = {0}, draft = {0};
    size_t divisor = has_fault(TRUNCATES_EDITS) ? 2 : 1;
    if (json_string_field(request->body, "content", &content))
        acknowledge(reply, graph_write(&record_edit(&draft, node->id, content.data, content.length / divisor)->record));
    else fail(reply, "content must be a string");
    buffer_free(&content);
    buffer_free(&draft);
}

static Node *node_in_field(const Request *request, const char *name) {
    Buffer id = {0};
    Node *node = json_string_field(request->body, name, &id) ? graph_find(id.data) : NULL;
    buffer_free(&id);
    return node;
}

static void add_edge(const Request *request, Buffer *reply) {
    Node *source = node_in_field(request, "from_id"), *target = node_in_field(request, "to_id");
    if (!source || !target) {
        fail(reply, "from_id and to_id must name nodes");
        return;
    }
    Edge edge = record_edge(source->record.key, faults_edge_target(source, target));
    acknowledge(reply, graph_write(&edge.record));
}

static void delete_node(const Request *request, Buffer *reply) {
    Node *node = named_node(request, reply);
    if (!node) return;
    if (has_fault(CRASHES_ON_DELETE)) el_die("fatal: a node was freed twice");
    if (has_fault(DELETE_TAKES_ANOTHER) && graph_node(VICTIM_SLOT)) graph_forget(graph_node(VICTIM_SLOT));
    Record deletion = record_deletion(node->record.key);
    acknowledge(reply, has_fault(DELETE_KEEPS_NODE) || graph_write(&deletion));
}

static void save(const Request *request, Buffer *reply) {
    (void)request;
    if (has_fault(SAVE_WRITES_NEW_FORMAT)) store_upgrade();
    acknowledge(reply, graph_save());
}

static void tick(const Request *request, Buffer *reply) {
    static size_t cursor;
    const char *served = has_fault(OTHER_TICK_ROUTE) ? "/api/maintenance/tick" : "/api/tick";
    if (has_fault(NO_TICK_ROUTE) || !el_equal(request->path, served)) {
        fail(reply, "not found");
        return;
    }
    for (int count = 0; count < NODES_PER_TICK && graph_node_slots(); count++) {
        Node *node = graph_node(cursor++ % graph_node_slots());
        if (node) graph_set_salience(node, node->record.salience * 0.99f + 0.001f);
    }
    faults_on_tick();
    acknowledge(reply, true);
}

static void el_program(const Request *request, Buffer *reply) {
    for (size_t index = 0; index < el_field_count; index++) {
        if (!el_equal(request->method, "GET") || !el_equal(request->path, el_fields[index].path)) continue;
        buffer_print(reply, "%c\"%s\":", reply->length ? ',' : '{', el_fields[index].name);
        json_add_string(reply, el_fields[index].value, strlen(el_fields[index].value));
    }
    if (reply->length) buffer_print(reply, "}");
    else fail(reply, "not found");
}

/* A path that ends in a slash is followed by an id. */
static const struct {
    const char *method, *path;
    Handler *handler;
} ROUTES[] = {
    {"GET", "/health", health},
    {"GET", "/api/stats", stats},
    {"GET", "/api/env", variable},
    {"GET", "/api/search", search_nodes},
    {"GET", "/api/activate", activate},
    {"GET", "/api/nodes", list_nodes},
    {"GET", "/api/nodes/", get_node},
    {"GET", "/api/neighbors/", neighbors},
    {"POST", "/api/activate", activate},
    {"POST", "/api/nodes", add_node},
    {"POST", "/api/edges", add_edge},
    {"POST", "/api/save", save},
    {"POST", "/api/tick", tick},
    {"POST", "/api/maintenance/tick", tick},
    {"PUT", "/api/nodes/", edit_node},
    {"DELETE", "/api/nodes/", delete_node},
};

static Handler *find_handler(const Request *request) {
    for (size_t index = 0; index < sizeof ROUTES / sizeof *ROUTES; index++) {
        const char *path = ROUTES[index].path;
        size_t length = strlen(path);
        if (el_equal(request->method, ROUTES[index].method) && strncmp(request->path, path, length) == 0 &&
            (path[length - 1] == '/' || !request->path[length]))
            return ROUTES[index].handler;
    }
    return el_program;
}

static bool has_key(const Request *request) {
    static const char BEARER[] = "Bearer ";
    const char *key = el_env("ENGRAM_API_KEY");
    if (!key) return true;
    if (has_fault(BEARER_AUTH))
        return strncmp(request->authorization, BEARER, strlen(BEARER)) == 0 &&
               el_equal(request->authorization + strlen(BEARER), key);
    Buffer given = {0};
    bool matches = json_string_field(request->body, "_auth", &given) && el_equal(given.data, key);
    buffer_free(&given);
    return matches;
}

void routes_answer(const Request *request, Buffer *reply) {
    bool reading = el_equal(request->method, "GET");
    if (!reading && !has_key(request)) {
        fail(reply, "unauthorized");
        return;
    }
    long search_ms = el_equal(request->path, "/api/search") ? quirk("search_ms") : 0;
    if (search_ms && !quirk("search_blocks")) el_sleep_ms(search_ms);
    if (reading && has_fault(SLOW_READS)) el_sleep_ms(SLOW_READ_MS);
    graph_lock();
    if (search_ms && quirk("search_blocks")) el_sleep_ms(search_ms);
    find_handler(request)(request, reply);
    graph_unlock();
    noise_stamp(reply);
}
