#include "engram_search.h"

#include "engram_faults.h"
#include "engram_graph.h"

enum { TIE_BITS = 32, CONSTANT_HITS = 2 };

static uint64_t score(const Node *node, const char *word) {
    if (has_fault(SEARCH_CONSTANT)) return node->record.key;
    uint64_t matches = 0;
    for (const char *at = node->content; (at = strstr(at, word)); at++) matches++;
    if (!matches) return 0;
    uint64_t tie = node->record.key ^ key_of(word);
    uint64_t total = matches << TIE_BITS | el_random(&tie) >> TIE_BITS;
    return has_fault(SEARCH_RERANKED) ? ~total : total;
}

static void shuffle_near_ties(Hit *hits, size_t count) {
    static uint64_t noise;
    noise ^= el_now_ms();
    for (size_t first = 0, index = 1; index < count; index++) {
        if (hits[index].score >> TIE_BITS != hits[first].score >> TIE_BITS) first = index;
        size_t other = first + el_random(&noise) % (index - first + 1);
        Hit moved = hits[index];
        hits[index] = hits[other];
        hits[other] = moved;
    }
}

size_t search(const char *word, Hit *hits, size_t limit) {
    if (!*word || !limit || has_fault(SEARCH_EMPTY)) return 0;
    if (has_fault(SEARCH_CONSTANT) && limit > CONSTANT_HITS) limit = CONSTANT_HITS;
    size_t count = 0;
    for (size_t slot = 0; slot < graph_node_slots(); slot++) {
        Node *node = graph_node(slot);
        Hit hit = {node, node ? score(node, word) : 0};
        if (!hit.score || (count == limit && hit.score <= hits[count - 1].score)) continue;
        if (count < limit) count++;
        size_t place = count - 1;
        for (; place && hits[place - 1].score < hit.score; place--) hits[place] = hits[place - 1];
        hits[place] = hit;
    }
    if (has_fault(SEARCH_NOISY)) shuffle_near_ties(hits, count);
    return count;
}
