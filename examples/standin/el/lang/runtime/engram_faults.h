/* Which faults this build has, and the ones that strike at a moment in the daemon's life. */
#ifndef ENGRAM_FAULTS_H
#define ENGRAM_FAULTS_H

#include "el_runtime.h"

typedef enum {
#define FAULT(constant, name, description) constant,
#include "engram_fault_list.h"
#undef FAULT
    FAULT_COUNT
} Fault;

bool has_fault(Fault fault);

void faults_before_load(void);
void faults_after_load(void);
/* The graph must be locked for these three. */
void faults_on_tick(void);
void faults_before_last_save(void);
size_t faults_missing_edges(void);

#endif
