/* The performance management agent of each node. */
#pragma once

#include "subnet/nodes.h"

/* Turns a request into its response. It waits for other processes, so hold no lock. */
void av_pma_answer(uint8_t *mad, struct av_node_port arrival);
