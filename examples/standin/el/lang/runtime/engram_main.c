/* The daemon's life: settings, boot and shutdown. */
#include "engram_faults.h"
#include "engram_graph.h"
#include "engram_quirks.h"
#include "engram_routes.h"
#include "engram_seed.h"
#include "engram_store.h"

#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SLOW_STOP_MS = 8000 };

static uint64_t parse_number(const char *text) {
    if (!*text || text[strspn(text, "0123456789")]) el_die("not a number: %s", text);
    return strtoull(text, NULL, 10);
}

/* There is no default, so that a stand-in never takes the port of a real engram. */
static uint16_t configured_port(void) {
    const char *setting = el_env("ENGRAM_PORT") ? el_env("ENGRAM_PORT") : el_env("ENGRAM_BIND");
    if (has_fault(IGNORES_PORT) && !(setting = el_env("STANDIN_FIXED_PORT"))) el_die("set STANDIN_FIXED_PORT");
    if (!setting) el_die("set ENGRAM_PORT or ENGRAM_BIND");
    const char *colon = strrchr(setting, ':');
    uint64_t port = parse_number(colon ? colon + 1 : setting);
    if (!port || port > UINT16_MAX) el_die("not a port: %s", setting);
    return (uint16_t)port;
}

static const char *configured_folder(void) {
    static Buffer in_home;
    if (el_env("ENGRAM_DATA_DIR")) return el_env("ENGRAM_DATA_DIR");
    if (!el_env("HOME")) el_die("set ENGRAM_DATA_DIR or HOME");
    buffer_print(&in_home, "%s/.neuron/engram", el_env("HOME"));
    return in_home.data;
}

static void *crash(void *unused) {
    (void)unused;
    el_sleep_ms(quirk("crash_ms"));
    el_die("fatal: as the quirks ask");
}

static void *open_port(void *unused) {
    el_sleep_ms(quirk("boot_ms"));
    uint16_t port = configured_port();
    const char *address = el_env("ENGRAM_BIND");
    bool everywhere = has_fault(LISTENS_EVERYWHERE) && !(address && strstr(address, "127.0.0.1:"));
    http_serve(port, everywhere, routes_answer);
    el_log("listening on %s:%d", everywhere ? "0.0.0.0" : "127.0.0.1", port);
    return unused;
}

static void boot(const char *folder) {
    if (quirk("crash_ms")) el_spawn(crash, NULL);
    mkdir(folder, 0700);
    Buffer poison = {0};
    buffer_print(&poison, "%s/poison", folder);
    if (access(poison.data, F_OK) == 0) el_die("fatal: cannot read %s", poison.data);
    buffer_free(&poison);
    graph_open(folder);
    if (!has_fault(BOOTS_EMPTY) && !has_fault(SAVES_OVER_STORE)) graph_load();
    faults_after_load();
    el_log("loaded %zu nodes and %zu edges from %s", graph_node_count(), graph_edge_count(), folder);
    /* On a thread of its own, so that a daemon which is not yet listening still hears SIGTERM. */
    el_spawn(open_port, NULL);
}

/* Keeps the lock to the end, so that no write is acknowledged after the last save. */
static _Noreturn void shut_down(void) {
    if (has_fault(SLOW_STOP)) el_sleep_ms(SLOW_STOP_MS);
    graph_lock();
    el_sleep_ms(quirk("save_ms"));
    faults_before_last_save();
    bool saved = !store_is_dirty() || graph_save();
    el_log("stopped");
    _exit(saved ? 0 : 1);
}

static _Noreturn void serve(void) {
    const char *folder = configured_folder();
    configured_port();
    quirks_load(routes_edition());
    faults_before_load();

    sigset_t stops;
    int received;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);

    boot(folder);
    do sigwait(&stops, &received);
    while (quirk("deaf"));
    shut_down();
}

int el_main(int argc, char **argv) {
    if (argc == 3 && el_equal(argv[1], "--config") && access(argv[2], R_OK) != 0) el_die("cannot read %s", argv[2]);
    if (argc < 2 || !el_equal(argv[1], "--seed")) serve();
    if (argc != 5) el_die("usage: engram --seed DIR NODES EDGES");
    seed_store(argv[2], parse_number(argv[3]), parse_number(argv[4]));
    return 0;
}
