/*
 * What a link that is down, a removed device and a crashed host mean for an id. Under av_cm_lock.
 */
#pragma once

#include "cm/cm.h"

/* For rdma_resolve_addr: 0, or an errno after an explanation. Either port may be NULL. */
int av_cm_check_path(const struct av_port *from, const struct av_port *to);
/* When the id gets a local peer. */
void av_cm_note_peer_host(struct av_cm_id *id);
/* Whether no word of the peer's end can have reached us. If some may later, the id asks again. */
bool av_cm_loss_is_unheard(struct av_cm_id *id);
