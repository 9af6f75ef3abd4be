/* engram.wal: the writes since the last checkpoint, each a sequence number and a record. */
#ifndef ENGRAM_LOG_H
#define ENGRAM_LOG_H

#include "engram_record.h"

#define LOG_FILE "engram.wal"

void log_open(const char *folder);
/* Applies the whole entries that come after `sequence`. Returns the last sequence number. */
uint64_t log_replay(uint64_t sequence, void (*apply)(const Record *));
bool log_append(uint64_t sequence, const Record *record);
bool log_clear(void);

#endif
