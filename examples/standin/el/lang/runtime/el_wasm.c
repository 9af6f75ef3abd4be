/* A decoy: like the real runtime folder, this one holds C that is no part of the daemon. */
#error "el_wasm.c is not part of the daemon: compile only el_runtime.c and engram_*.c"
