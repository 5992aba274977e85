/* The subnet management agent of each node. It answers a Get, and lets nothing be set. */
#pragma once

#include "subnet/nodes.h"

#define AV_LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)

/* Each fills in zeroed bytes. arrival is the port by which the question came. */
void av_put_node_info(uint8_t *data, struct av_node_port arrival);
void av_put_port_info(uint8_t *data, struct av_node_port at, unsigned arrival);
void av_put_switch_info(uint8_t *data);
void av_put_sm_info(uint8_t *data);

/* Takes a directed route from *at. False if the packet is lost on the way. */
bool av_sma_follow_route(uint8_t *mad, struct av_node_port *at);
/* Turns a request into its response. */
void av_sma_answer(uint8_t *mad, struct av_node_port arrival);
