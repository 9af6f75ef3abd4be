/* Just enough JSON. Bytes pass through as they are, valid UTF-8 or not. */
#ifndef ENGRAM_JSON_H
#define ENGRAM_JSON_H

#include "el_runtime.h"

void json_add_string(Buffer *out, const char *text, size_t length);
/* Puts a top-level field of `object` in `value`. False unless it is there and is a string. */
bool json_string_field(const char *object, const char *name, Buffer *value);

#endif
