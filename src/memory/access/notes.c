/* Sends the notes, and hands each that arrives to its part of memory/. */
#include "memory/access/notes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "memory/access/views.h"
#include "os/descriptor.h"

static void (*on_wanted)(av_range_id range_id);

/* Our descriptor may be closed meanwhile, so a copy is checked and sent. Both are O_PATH. */
static void send_file(struct av_peer *to, uint64_t address)
{
	struct av_range run = AV_EVERYWHERE;
	struct av_extent extent;
	struct av_kept_fd copy;
	char path[64];

	if (av_page_state(av_own_table, address, &run, &extent) != AV_PAGE_BACKED ||
	    extent.backing.kind != AV_BACKING_FILE)
		return;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", extent.backing.handle);

	int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);

	if (av_keep_fd(&copy, fd) >= 0 && copy.inode == extent.backing.inode &&
	    copy.device == extent.backing.device)
		av_send_memory_note(to, (struct av_memory_note){.kind = AV_MEMORY_FILE_SENT}, fd);
	av_close(fd);
}

static void take_note(struct av_peer *from, struct av_memory_note note, int fd)
{
	if (note.kind == AV_MEMORY_REQUEST)
		av_serve_copy(from, note);
	else if (note.kind == AV_MEMORY_ANSWER)
		av_take_copy_answer(from, note);
	else if (note.kind == AV_MEMORY_RELEASED)
		av_sweep_views(from);
	else if (note.kind == AV_MEMORY_FILE_WANTED)
		send_file(from, note.address);
	else if (note.kind == AV_MEMORY_FILE_SENT)
		av_take_file(from, fd);
	else if (note.range_id < AV_MAX_RANGES)
		on_wanted(note.range_id);
}

static void on_message(struct av_peer *from, const void *data, size_t length, int fd)
{
	struct av_memory_note note;

	if (length == sizeof(note) && av_own_table) {
		memcpy(&note, data, sizeof(note));
		take_note(from, note, fd);
	}
	if (fd >= 0)
		close(fd);
}

static void forget(struct av_peer *peer)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(peer);

	if (!memory)
		return;
	av_drop_views(memory);
	av_free_bounce_buffers(peer);
	free(memory);
}

void av_serve_memory(void (*wanted)(av_range_id range_id))
{
	static const struct av_service_ops ops = {.message = on_message, .forget = forget};

	on_wanted = wanted;
	av_peer_serve(AV_SERVICE_MEMORY, &ops);
}

void av_ask_for_mapping(struct av_peer *target, av_range_id range_id)
{
	av_send_memory_note(target,
			    (struct av_memory_note){.kind = AV_MEMORY_WANTED, .range_id = range_id},
			    -1);
}

void av_ask_for_file(struct av_peer *target, uint64_t address)
{
	av_send_memory_note(
		target, (struct av_memory_note){.kind = AV_MEMORY_FILE_WANTED, .address = address},
		-1);
}

static void announce_release(struct av_peer *peer, void *unused AV_UNUSED)
{
	if (peer != av_self)
		av_send_memory_note(peer, (struct av_memory_note){.kind = AV_MEMORY_RELEASED}, -1);
}

void av_announce_release(void)
{
	av_peer_each(announce_release, NULL);
}
