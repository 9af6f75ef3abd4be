#include "engram_quirks.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

static Buffer lines;

static int open_in(const char *folder, const char *name) {
    Buffer path = {0};
    buffer_print(&path, "%s/%s", folder, name);
    int file = open(path.data, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (file < 0) el_die("cannot open %s", path.data);
    buffer_free(&path);
    return file;
}

void quirks_load(const char *edition) {
    const char *folder = el_env("STANDIN_QUIRKS");
    if (!folder) return;
    /* The lock lasts as long as the process, and only observes: like engram, this daemon goes on regardless. */
    if (flock(open_in(folder, "running"), LOCK_EX | LOCK_NB) != 0)
        dprintf(open_in(folder, "overlaps"), "%s started beside another daemon\n", edition);
    Buffer path = {0};
    buffer_print(&path, "%s/%s", folder, edition);
    buffer_print(&lines, "\n");
    buffer_read_file(&lines, path.data);
    buffer_free(&path);
}

long quirk(const char *name) {
    char start[64];
    int length = snprintf(start, sizeof start, "\n%s=", name);
    const char *line = lines.data ? strstr(lines.data, start) : NULL;
    return line ? atol(line + length) : 0;
}
