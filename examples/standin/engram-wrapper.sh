#!/bin/sh
# The program of the stand-in's live job.
exec "$ENGRAM_REAL_BIN" "$@"
