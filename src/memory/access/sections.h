/* The revoker's view of hazard sections. The protocol is in hazard.h. */
#pragma once

#include "memory/access/hazard.h"
#include "memory/kernel.h"

int av_sections_start(void);
void av_sections_forget(void);

void av_raise_epoch(const struct av_peer *peer);
void av_await_own_sections(void);

/* From the return of the first call until the second, no peer touches these pages. */
void av_hold_peers_off(struct av_range pages);
void av_let_peers_in(void);

/* Whether any living peer is still in a section that we cut off. */
bool av_any_section_cut(void);
