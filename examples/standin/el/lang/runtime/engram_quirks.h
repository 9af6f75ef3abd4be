/* Ways of starting and stopping that a test can change while the job stays the same. */
#ifndef ENGRAM_QUIRKS_H
#define ENGRAM_QUIRKS_H

#include "el_runtime.h"

/* Reads the quirks of this edition, and notes any other daemon that is running beside this one. */
void quirks_load(const char *edition);
/* The number in the line `name=N`, or 0. */
long quirk(const char *name);

#endif
