/* The daemon's API. */
#ifndef ENGRAM_ROUTES_H
#define ENGRAM_ROUTES_H

#include "engram_http.h"

void routes_answer(const Request *request, Buffer *reply);
/* What the program answers `/api/edition` with, or "stock". */
const char *routes_edition(void);

#endif
