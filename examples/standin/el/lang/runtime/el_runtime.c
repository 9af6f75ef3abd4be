#include "el_runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* macOS refuses a single read of 2 GiB or more. */
enum { LARGEST_READ = 1 << 30 };

void buffer_reserve(Buffer *buffer, size_t extra) {
    size_t needed = buffer->length + extra + 1;
    if (needed <= buffer->capacity) return;
    buffer->capacity = needed + needed / 4;
    buffer->data = el_resize(buffer->data, buffer->capacity);
}

void buffer_add(Buffer *buffer, const void *bytes, size_t length) {
    buffer_reserve(buffer, length);
    if (length) memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
}

void buffer_print(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    buffer_reserve(buffer, length);
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->length, length + 1, format, arguments);
    va_end(arguments);
    buffer->length += length;
}

void buffer_read_file(Buffer *buffer, const char *path) {
    int file = open(path, O_RDONLY);
    if (file < 0) return;
    struct stat status;
    size_t left = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    buffer_reserve(buffer, left);
    while (left) {
        ssize_t got = read(file, buffer->data + buffer->length, left < LARGEST_READ ? left : LARGEST_READ);
        if (got <= 0) break;
        buffer->length += (size_t)got;
        left -= (size_t)got;
    }
    buffer->data[buffer->length] = '\0';
    close(file);
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

static void log_line(const char *format, va_list arguments) {
    char line[1024];
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "engram stand-in: %s\n", line);
}

void el_log(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line(format, arguments);
    va_end(arguments);
}

void el_die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_line(format, arguments);
    va_end(arguments);
    _exit(1);
}

void *el_resize(void *memory, size_t size) {
    memory = realloc(memory, size);
    if (!memory) el_die("cannot allocate %zu bytes", size);
    return memory;
}

const char *el_env(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool el_equal(const char *left, const char *right) {
    return left && right && strcmp(left, right) == 0;
}

/* A word at a time, because boot checks every byte of the store with it. */
uint64_t el_hash(const void *bytes, size_t length) {
    const char *next = bytes;
    uint64_t hash = length, word;
    for (; length >= sizeof word; length -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 32;
    }
    word = 0;
    memcpy(&word, next, length);
    hash ^= word;
    return el_random(&hash);
}

/* SplitMix64. */
uint64_t el_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

uint64_t el_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void el_sleep_ms(long milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {}
}

void el_spawn(void *(*run)(void *), void *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    if (error) el_die("cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
}

bool el_write_at(int file, const void *bytes, size_t length, uint64_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t wrote = pwrite(file, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (wrote <= 0) return false;
        done += (size_t)wrote;
    }
    return true;
}
