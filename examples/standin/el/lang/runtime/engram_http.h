/* HTTP/1.1 on loopback, with keep-alive and a thread for each connection. Every reply has status 200. */
#ifndef ENGRAM_HTTP_H
#define ENGRAM_HTTP_H

#include "el_runtime.h"

/* No field is NULL. Nothing is percent-decoded. */
typedef struct {
    const char *method, *path, *query, *authorization, *body;
} Request;

typedef void Handler(const Request *request, Buffer *reply);

/* Returns once the port is listening. */
void http_serve(uint16_t port, bool everywhere, Handler *handler);
/* Copies a query parameter to `value`, which is left empty if there is none. */
void http_parameter(const Request *request, const char *name, char *value, size_t size);

#endif
