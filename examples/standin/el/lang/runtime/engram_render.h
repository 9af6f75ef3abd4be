/* Nodes as JSON. */
#ifndef ENGRAM_RENDER_H
#define ENGRAM_RENDER_H

#include "engram_record.h"

void render_node(Buffer *out, const Node *node);
/* Adds a node, if there is one, to the array that `out` has opened. */
void render_element(Buffer *out, const Node *node);

#endif
