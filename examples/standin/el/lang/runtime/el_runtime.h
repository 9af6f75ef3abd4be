/* What compiled El calls, and the basics that the other runtime files share. Include it first. */
#ifndef EL_RUNTIME_H
#define EL_RUNTIME_H

#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Adds the field `name` to the object that GET `path` answers with. */
void el_route(const char *path, const char *name, const char *value);
/* Switches a fault on. Unless `variable` is "", only if its value is the data folder. */
void el_fault(const char *name, const char *variable);
int el_main(int argc, char **argv);

/* Growable bytes. Once added to, they are followed by a NUL. */
typedef struct {
    char *data;
    size_t length, capacity;
} Buffer;

void buffer_reserve(Buffer *buffer, size_t extra);
void buffer_add(Buffer *buffer, const void *bytes, size_t length);
void buffer_print(Buffer *buffer, const char *format, ...);
/* Appends a whole file. A file that cannot be read adds what could be. */
void buffer_read_file(Buffer *buffer, const char *path);
void buffer_free(Buffer *buffer);

void el_log(const char *format, ...);
_Noreturn void el_die(const char *format, ...);
void *el_resize(void *memory, size_t size);
/* NULL if the variable is unset or empty. */
const char *el_env(const char *name);
bool el_equal(const char *left, const char *right);
uint64_t el_hash(const void *bytes, size_t length);
uint64_t el_random(uint64_t *state);
uint64_t el_now_ms(void);
void el_sleep_ms(long milliseconds);
void el_spawn(void *(*run)(void *), void *argument);
bool el_write_at(int file, const void *bytes, size_t length, uint64_t offset);

#endif
