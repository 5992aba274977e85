/* The messages that memory/ exchanges with its peers. */
#pragma once

#include "ipc/peer.h"
#include "memory/region/range.h"

struct av_memory_note {
	enum {
		AV_MEMORY_REQUEST, /* these two are for remote_copy.c */
		AV_MEMORY_ANSWER,
		AV_MEMORY_WANTED,
		AV_MEMORY_RELEASED,
		AV_MEMORY_FILE_WANTED,
		AV_MEMORY_FILE_SENT
	} kind;
	uint32_t buffer; /* its offset in the requester's arena */
	uint32_t use;
	av_range_id range_id;
	uint64_t address;
};

static inline void av_send_memory_note(struct av_peer *to, struct av_memory_note note, int fd)
{
	av_peer_send(to, AV_SERVICE_MEMORY, &note, sizeof(note), fd);
}

/* Part of av_memory_start. wanted runs on the engine when a peer asks for a range to be mapped. */
void av_serve_memory(void (*wanted)(av_range_id range_id));

void av_ask_for_mapping(struct av_peer *target, av_range_id range_id);
/* For the file behind an address, where /proc does not let us open it, as in another container. */
void av_ask_for_file(struct av_peer *target, uint64_t address);
/* Has each peer unmap what we no longer publish. Not under the registry's lock. */
void av_announce_release(void);

/* In remote_copy.c, for the engine. */
void av_serve_copy(struct av_peer *from, struct av_memory_note note);
void av_take_copy_answer(struct av_peer *from, struct av_memory_note note);
void av_free_bounce_buffers(struct av_peer *peer);
