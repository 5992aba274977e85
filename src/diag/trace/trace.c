/*
 * Each process is one packet sequence. Names and source lines are written once, and later events
 * refer to them by number. The field numbers are those of Perfetto's perfetto_trace.proto.
 */
#include "diag/trace/trace.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "diag/site.h"
#include "diag/trace/file.h"
#include "diag/trace/protobuf.h"
#include "os/clock.h"
#include "os/lock.h"
#include "os/scratch.h"
#include "os/settings.h"

enum field {
	TRACE_PACKET = 1,

	PACKET_TIME = 8,
	PACKET_SEQUENCE = 10,
	PACKET_EVENT = 11,
	PACKET_INTERNED = 12,
	PACKET_FLAGS = 13,
	PACKET_TRACK = 60,

	TRACK_UUID = 1,
	TRACK_NAME = 2,
	TRACK_PROCESS = 3,
	TRACK_PARENT = 5,

	PROCESS_PID = 1,
	PROCESS_NAME = 6,

	EVENT_DETAIL = 4,
	EVENT_TYPE = 9,
	EVENT_NAME_ID = 10,
	EVENT_TRACK = 11,
	EVENT_NAME = 23,
	EVENT_SITE_ID = 34,
	EVENT_STARTS_FLOW = 47,
	EVENT_ENDS_FLOW = 48,

	DETAIL_NAME_ID = 1,
	DETAIL_NUMBER = 3,
	DETAIL_TEXT = 6,
	DETAIL_POINTER = 7,

	INTERNED_NAMES = 2,
	INTERNED_DETAIL_NAMES = 3,
	INTERNED_SITES = 4,

	ENTRY_ID = 1,
	ENTRY_NAME = 2, /* of a site: its file */
	SITE_FUNCTION = 3,
	SITE_LINE = 4,
};

enum {
	STARTS_SEQUENCE = 1,
	NEEDS_INTERNED = 2,

	PROCESS_TRACK = 0,
	LONGEST_NAME = 200,
	TEXT_ROOM = 3000, /* for all the details of an event */
	TABLE_BITS = 13,
};

/* What has been written once. Entries are added under the lock, and read without it. */
static struct entry {
	const void *_Atomic key;
	enum field kind;
	uint32_t id;
} entries[1 << TABLE_BITS];

bool av_tracing;

/* Over the file and the rest. Nothing is allocated, and no other lock is taken, under it. */
static struct av_lock lock;
static uint8_t record[AV_TRACE_MAX_RECORD], interned[4 * LONGEST_NAME];
static _Atomic uint32_t entry_count;
static _Atomic uint32_t sequence;
static _Atomic av_track last_track = AV_TRACK_FIRST_FREE;
static int start_error;

uint64_t av_trace_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * AV_SECOND + (uint64_t)now.tv_nsec;
}

AV_INLINE uint64_t uuid_of(av_track track)
{
	return (uint64_t)av_load(&sequence) << 32 | track;
}

AV_INLINE uint8_t *start_packet(uint8_t *packet, unsigned flags)
{
	return av_pb_number(av_pb_number(packet, PACKET_SEQUENCE, av_load(&sequence)), PACKET_FLAGS,
			    flags);
}

AV_INLINE void write_packet(const uint8_t *buffer, uint8_t *packet, uint8_t *end)
{
	av_trace_file_append(buffer, (size_t)(av_pb_close(packet, end) - buffer));
}

static void write_track(av_track track, const char *name)
{
	uint8_t *packet = av_pb_open(record, TRACE_PACKET);
	uint8_t *descriptor = av_pb_open(start_packet(packet, 0), PACKET_TRACK);
	uint8_t *at = av_pb_number(descriptor, TRACK_UUID, uuid_of(track));

	at = av_pb_number(at, TRACK_PARENT, uuid_of(PROCESS_TRACK));
	at = av_pb_text(at, TRACK_NAME, name, LONGEST_NAME);
	write_packet(record, packet, av_pb_close(descriptor, at));
}

static void write_process(void)
{
	uint8_t *packet = av_pb_open(record, TRACE_PACKET);
	uint8_t *descriptor = av_pb_open(start_packet(packet, STARTS_SEQUENCE), PACKET_TRACK);
	uint8_t *process = av_pb_open(av_pb_number(descriptor, TRACK_UUID, uuid_of(PROCESS_TRACK)),
				      TRACK_PROCESS);
	uint8_t *at = av_pb_number(process, PROCESS_PID, (uint64_t)getpid());
	char host[LONGEST_NAME / 2] = "";
	AV_TEXT(name, LONGEST_NAME);

	gethostname(host, sizeof(host) - 1);
	av_text_add(&name, "%s on %s", program_invocation_short_name, host);
	at = av_pb_text(at, PROCESS_NAME, name.data, LONGEST_NAME);
	write_packet(record, packet, av_pb_close(descriptor, av_pb_close(process, at)));
}

/* A pid would not do as the sequence's number: containers and earlier runs have the same. */
static AV_COLD void start_sequence(void)
{
	uint32_t number = (uint32_t)av_now() * 2654435761U ^ (uint32_t)getpid();

	av_store(&sequence, number >> 1 | 1U << 30);
	write_process();
	write_track(AV_TRACK_MESSAGES, "messages");
	write_track(AV_TRACK_ASYNC_EVENTS, "asynchronous events");
	write_track(AV_TRACK_CM, "rdma_cm");
}

AV_INLINE void lock_sequence(void)
{
	av_lock(&lock);
	if (unlikely(!av_load(&sequence)))
		start_sequence();
}

uint32_t av_trace_process(void)
{
	return av_load(&sequence);
}

void av_trace_name_track(av_track track, const char *name)
{
	lock_sequence();
	write_track(track, name);
	av_unlock(&lock);
}

av_track av_trace_new_track(const char *name)
{
	av_track track = ++last_track;

	av_trace_name_track(track, name);
	return track;
}

/* The key's entry, or the empty one where it belongs. The table never fills. */
AV_INLINE struct entry *find(enum field kind, const void *key, bool *found)
{
	size_t slot = (uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - TABLE_BITS);

	for (;; slot = (slot + 1) % AV_COUNT(entries)) {
		const void *present = av_acquire(&entries[slot].key);

		*found = present == key && entries[slot].kind == kind;
		if (*found || !present)
			return &entries[slot];
	}
}

/* Sites may take half of the table, so that the few names always fit. */
static bool has_room_for_sites(void)
{
	return av_load(&entry_count) < AV_COUNT(entries) / 2;
}

/* Under the lock. frame is NULL but for a site. */
static AV_COLD void add_entry(struct entry *entry, enum field kind, const void *key,
			      const char *name, const struct av_stack_frame *frame)
{
	uint8_t *packet = av_pb_open(interned, TRACE_PACKET);
	uint8_t *data = av_pb_open(start_packet(packet, NEEDS_INTERNED), PACKET_INTERNED);
	uint8_t *item = av_pb_open(data, kind);
	uint8_t *at = av_pb_number(item, ENTRY_ID, entry->id = ++entry_count);

	at = av_pb_text(at, ENTRY_NAME, name, LONGEST_NAME);
	if (frame && *frame->function)
		at = av_pb_text(at, SITE_FUNCTION, frame->function, LONGEST_NAME);
	if (frame && frame->line)
		at = av_pb_number(at, SITE_LINE, frame->line);
	write_packet(interned, packet, av_pb_close(data, av_pb_close(item, at)));
	entry->kind = kind;
	av_release(&entry->key, key);
}

AV_INLINE uint32_t id_of_name(enum field kind, const char *name)
{
	bool found;
	struct entry *entry = find(kind, name, &found);

	if (unlikely(!found))
		add_entry(entry, kind, name, name, NULL);
	return entry->id;
}

/* Reading symbols allocates and waits, so it is done outside the lock. */
static AV_COLD uint32_t add_site(const void *site)
{
	int saved_errno = errno;
	AV_SCRATCH(struct av_place, place, 1);
	AV_TEXT(file, LONGEST_NAME);
	bool found;

	av_site_resolve(site, place);
	if (place->count && place->frames->line)
		av_text_add(&file, "%s", place->frames->file);
	else if (place->count)
		av_text_add(&file, "%s+0x%lx", place->frames->object,
			    (unsigned long)place->frames->offset);
	lock_sequence();
	struct entry *entry = find(INTERNED_SITES, site, &found);

	if (!found)
		add_entry(entry, INTERNED_SITES, site, file.data,
			  place->count ? place->frames : NULL);
	av_unlock(&lock);
	errno = saved_errno;
	return entry->id;
}

AV_INLINE uint32_t id_of_site(const void *site)
{
	bool found;
	const struct entry *entry = find(INTERNED_SITES, site, &found);

	if (likely(found))
		return entry->id;
	return has_room_for_sites() ? add_site(site) : 0;
}

static uint8_t *put_details(uint8_t *at, const struct av_trace_event *event)
{
	size_t room = TEXT_ROOM;

	for (unsigned i = 0; i < event->detail_count; i++) {
		const struct av_trace_detail *detail = &event->details[i];
		uint8_t *content = av_pb_open(at, EVENT_DETAIL);

		at = av_pb_number(content, DETAIL_NAME_ID,
				  id_of_name(INTERNED_DETAIL_NAMES, detail->name));
		if (detail->text) {
			at = av_pb_text(at, DETAIL_TEXT, detail->text, room);
			room -= strnlen(detail->text, room);
		} else {
			at = av_pb_number(at, detail->hexadecimal ? DETAIL_POINTER : DETAIL_NUMBER,
					  detail->number);
		}
		av_pb_close(content, at);
	}
	return at;
}

void av_trace(const struct av_trace_event *event)
{
	uint32_t site = event->site ? id_of_site(event->site) : 0;
	uint64_t time = event->time ? event->time : av_trace_time();

	lock_sequence();
	uint8_t *packet = av_pb_open(record, TRACE_PACKET);
	uint8_t *at = av_pb_number(start_packet(packet, NEEDS_INTERNED), PACKET_TIME, time);
	uint8_t *content = av_pb_open(at, PACKET_EVENT);

	at = av_pb_number(content, EVENT_TYPE, event->kind);
	at = av_pb_number(at, EVENT_TRACK, uuid_of(event->track));
	if (event->name)
		at = av_pb_number(at, EVENT_NAME_ID, id_of_name(INTERNED_NAMES, event->name));
	else if (event->own_name)
		at = av_pb_text(at, EVENT_NAME, event->own_name, LONGEST_NAME);
	if (site)
		at = av_pb_number(at, EVENT_SITE_ID, site);
	for (size_t i = 0; i < AV_COUNT(event->starts); i++)
		if (event->starts[i])
			at = av_pb_fixed64(at, EVENT_STARTS_FLOW, event->starts[i]);
	if (event->ends)
		at = av_pb_fixed64(at, EVENT_ENDS_FLOW, event->ends);
	write_packet(record, packet, av_pb_close(content, put_details(at, event)));
	av_unlock(&lock);
}

/* The first site would load the symbol reader, which takes milliseconds, in the first post. */
static void open_file(void)
{
	const char *path = av_settings()->trace;
	AV_SCRATCH(struct av_place, place, 1);

	if (!path)
		return;
	av_tracing = av_trace_file_open(path);
	start_error = av_tracing ? 0 : EINVAL;
	av_site_resolve(av_tracing ? av_site_of_program() : NULL, place);
}

int av_trace_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_file);
	return start_error;
}

void av_trace_forget(void)
{
	if (!av_tracing)
		return;
	lock = (struct av_lock){0};
	memset(entries, 0, sizeof(entries));
	entry_count = 0;
	av_store(&sequence, 0);
	av_trace_file_forget();
}
