#include "engram_json.h"

void json_add_string(Buffer *out, const char *text, size_t length) {
    buffer_add(out, "\"", 1);
    for (size_t index = 0; index < length; index++) {
        unsigned char byte = (unsigned char)text[index];
        if (byte == '"' || byte == '\\') buffer_print(out, "\\%c", byte);
        else if (byte < ' ') buffer_print(out, "\\u%04x", byte);
        else buffer_add(out, &byte, 1);
    }
    buffer_add(out, "\"", 1);
}

static void add_utf8(Buffer *out, unsigned long code) {
    static const unsigned char LEADS[] = {0x00, 0xc0, 0xe0, 0xf0};
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buffer_print(out, "%c", (int)(LEADS[trailing] | code >> 6 * trailing));
    while (trailing--) buffer_print(out, "%c", (int)(0x80 | (code >> 6 * trailing & 0x3f)));
}

/* Each reader returns the position after what it read, or NULL if that is malformed. */

static const char *read_code_unit(const char *at, unsigned long *unit) {
    if (strncmp(at, "\\u", 2) != 0 || strspn(at + 2, "0123456789abcdefABCDEF") < 4) return NULL;
    char digits[5] = {0};
    *unit = strtoul(memcpy(digits, at + 2, 4), NULL, 16);
    return at + 6;
}

static const char *read_escape(const char *at, Buffer *out) {
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    const char *letter = at[1] ? strchr(LETTERS, at[1]) : NULL;
    if (letter) {
        buffer_add(out, &MEANINGS[letter - LETTERS], 1);
        return at + 2;
    }
    unsigned long code, low;
    if (!(at = read_code_unit(at, &code))) return NULL;
    if ((code & 0xfc00) == 0xd800) {
        if (!(at = read_code_unit(at, &low))) return NULL;
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    add_utf8(out, code);
    return at;
}

static const char *read_string(const char *at, Buffer *out) {
    out->length = 0;
    if (*at++ != '"') return NULL;
    while (at) {
        size_t plain = strcspn(at, "\"\\");
        buffer_add(out, at, plain);
        at += plain;
        if (*at != '\\') return *at ? at + 1 : NULL;
        at = read_escape(at, out);
    }
    return NULL;
}

static const char *skip_value(const char *at, Buffer *scratch) {
    for (int depth = 0; at && *at;) {
        if (!depth && (*at == ',' || *at == '}')) return at;
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        at = *at == '"' ? read_string(at, scratch) : at + 1;
    }
    return NULL;
}

static const char *skip_space(const char *at) {
    return at + strspn(at, " \t\r\n");
}

bool json_string_field(const char *object, const char *name, Buffer *value) {
    const char *at = skip_space(object);
    for (char separator = '{'; at && *at == separator; separator = ',') {
        if (!(at = read_string(skip_space(at + 1), value))) return false;
        if (*(at = skip_space(at)) != ':') return false;
        at = skip_space(at + 1);
        if (el_equal(value->data, name)) return read_string(at, value) != NULL;
        at = skip_value(at, value);
    }
    return false;
}
