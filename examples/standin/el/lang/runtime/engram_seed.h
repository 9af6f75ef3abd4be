/* Made-up stores. */
#ifndef ENGRAM_SEED_H
#define ENGRAM_SEED_H

#include "el_runtime.h"

/* Writes a store, an empty log and a config, a record at a time. The same counts give the same bytes. */
void seed_store(const char *folder, uint64_t nodes, uint64_t edges);

#endif
