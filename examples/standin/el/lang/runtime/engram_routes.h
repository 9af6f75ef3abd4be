/* The daemon's API. */
#ifndef ENGRAM_ROUTES_H
#define ENGRAM_ROUTES_H

#include "engram_http.h"

void routes_answer(const Request *request, Buffer *reply);

#endif
