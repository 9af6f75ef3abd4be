/* Ranks nodes by how often their content has a word. Salience plays no part. */
#ifndef ENGRAM_SEARCH_H
#define ENGRAM_SEARCH_H

#include "engram_record.h"

enum { MOST_HITS = 1000 };

typedef struct {
    Node *node;
    /* The number of matches, above 32 bits that break ties. */
    uint64_t score;
} Hit;

/* Fills `hits` with at most `limit`, best first, and returns how many. */
size_t search(const char *word, Hit *hits, size_t limit);

#endif
