/* A worker calls other workers for sessions, serves their calls, and measures itself for audits. */
#include <dirent.h>
#include <execinfo.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "soak/buffers.h"
#include "soak/inbox.h"
#include "soak/local_io.h"

#define CALLERS 3
#define STACK_BYTES (512 << 10)
#define SETTLE_MS 300
#define MAX_FRAMES 32

struct greeting {
	uint64_t seed;
	uint32_t kind, worker, life;
	uint32_t unused;
};

unsigned self;
static uint32_t own_life;
static _Atomic unsigned busy_callers;

static void start_thread(void *(*body)(void *), intptr_t argument)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	assert_ok(pthread_create(&thread, &attributes, body, (void *)argument));
	pthread_attr_destroy(&attributes);
}

static struct sockaddr_un address_of(unsigned worker)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "socket.%u", worker);
	return address;
}

static void run_session(struct session *s)
{
	struct greeting ours = {s->seed, s->kind, self, own_life, 0}, theirs;

	begin_session(s);
	if (swap(s, &ours, &theirs, sizeof(ours))) {
		s->peer = theirs.worker;
		s->peer_life = theirs.life;
		if (s->is_target) {
			s->seed = theirs.seed;
			s->kind = theirs.kind;
		}
		seed_random(s->seed + s->is_target);
		if (s->kind == SESSION_SCIF)
			run_scif(s);
		else if (s->kind == SESSION_MESSAGES || s->kind == SESSION_DATAGRAMS)
			run_messages(s);
		else
			run_chains(s);
		if (!s->is_target)
			add_count(host_of(s->peer) == host_of(self) ? COUNTER_LOCAL : COUNTER_WIRE,
				  1);
		add_count(COUNTER_BROKEN, s->broken);
	}
	end_session(s);
}

static void call(unsigned worker, enum session_kind kind, uint64_t seed)
{
	struct session s = {.kind = kind,
			    .seed = seed,
			    .peer = worker,
			    .socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
	struct sockaddr_un address = address_of(worker);

	assert_true(s.socket >= 0);
	if (connect(s.socket, (struct sockaddr *)&address, sizeof(address)) == 0) {
		run_session(&s);
	} else {
		close(s.socket);
		sleep_ms(5);
	}
}

static void call_someone(void)
{
	static const enum session_kind kinds[] = {
		SESSION_CHAINS,   SESSION_CHAINS,       SESSION_CHAINS,        SESSION_CHAINS,
		SESSION_CHAINS,   SESSION_CHAINS_BY_CM, SESSION_CHAINS_ON_XRC, SESSION_MESSAGES,
		SESSION_MESSAGES, SESSION_DATAGRAMS,    SESSION_SCIF};
	enum session_kind kind = kinds[random_below(sizeof(kinds) / sizeof(*kinds))];
	unsigned worker = random_below(WORKERS);

	if (kind == SESSION_SCIF && host_of(worker) != host_of(self))
		worker ^= 1;
	call(worker, kind, random_number());
}

static void *keep_calling(void *argument)
{
	uint64_t stream = (uint64_t)own_life << 40 | (uint64_t)(self * CALLERS + (intptr_t)argument)
							     << 32;

	for (uint64_t count = 0;; count++) {
		busy_callers++;
		bool resting = board->audit % 2;

		seed_random(stream + count);
		if (!resting && !random_below(8))
			run_local_io();
		else if (!resting)
			call_someone();
		busy_callers--;
		if (resting)
			sleep_ms(BEAT_MS);
	}
	return NULL;
}

static void *serve(void *argument)
{
	run_session(&(struct session){.is_target = true, .socket = (int)(intptr_t)argument});
	return NULL;
}

static void *keep_accepting(void *argument)
{
	for (;;) {
		int socket = accept4((int)(intptr_t)argument, NULL, NULL, SOCK_CLOEXEC);

		if (socket < 0)
			fail_with("accept: %m");
		start_thread(serve, socket);
	}
	return NULL;
}

static void *keep_watching(void *unused)
{
	for (;;) {
		watch_sessions();
		sleep_ms(BEAT_MS);
	}
	return unused;
}

/* Released pages split the heap into many mappings, as many as it has pages at most. Such a run
 * counts once. */
static uint64_t count_mapping_runs(void)
{
	char *maps = read_text("/proc/self/maps"), *rest;
	uint64_t count = 0, run_end = 0;

	for (char *line = strtok_r(maps, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		uint64_t start = strtoull(line, &line, 16), end = strtoull(line + 1, &line, 16);
		bool heap_like = strncmp(line, " rw-p", 5) == 0;

		count += !heap_like || start != run_end;
		run_end = heap_like ? end : 0;
	}
	free(maps);
	return count;
}

/* The pages behind our memfds of this name, whether or not they are mapped. */
static uint64_t memfd_kib(const char *name)
{
	DIR *descriptors = opendir("/proc/self/fd");
	uint64_t blocks = 0;

	assert_non_null(descriptors);
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		char target[64] = "";
		struct stat status;

		if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof(target) - 1) > 0 &&
		    strstr(target, name) &&
		    fstatat(dirfd(descriptors), entry->d_name, &status, 0) == 0)
			blocks += status.st_blocks;
	}
	closedir(descriptors);
	return blocks / 2;
}

/* Resident or not, so that a leak cannot hide in a run of mappings. */
static uint64_t private_kib(void)
{
	char *status = read_text("/proc/self/status");
	uint64_t kib = strtoull(strstr(status, "VmData:") + strlen("VmData:"), NULL, 10);

	free(status);
	return kib;
}

static void await_rest(void)
{
	while (busy_callers || count_sessions())
		sleep_ms(BEAT_MS);
}

static void audit(struct station *station)
{
	await_rest();
	board->idle_survivors++;
	while (board->idle_survivors < SURVIVORS)
		sleep_ms(BEAT_MS);
	await_rest();
	sleep_ms(SETTLE_MS);

	/* Messages to ourselves must find every receive that the dead had claimed. */
	forget_used_receives();
	for (int tries = 0; !every_receive_was_used(); tries++) {
		if (tries == 3)
			fail_with("the shared receive queue has lost a receive");
		call(self, SESSION_MESSAGES, random_number());
	}
	await_rest();
	empty_quarantine();
	sleep_ms(SETTLE_MS);

	struct mallinfo2 heap = mallinfo2();

	station->gauges[DESCRIPTORS] = count_entries("/proc/self/fd");
	station->gauges[MAPPINGS] = count_mapping_runs();
	station->gauges[THREADS] = count_entries("/proc/self/task");
	station->gauges[HEAP_KIB] = (heap.uordblks + heap.hblkhd) / 1024;
	station->gauges[ARENA_KIB] = memfd_kib("/memfd:anyverbs-arena");
	station->gauges[PAGES_KIB] = memfd_kib("/memfd:anyverbs-pages");
	station->gauges[PRIVATE_KIB] = private_kib();
	station->audited = board->audit;
}

static void print_crash(int number)
{
	void *frames[MAX_FRAMES];

	backtrace_symbols_fd(frames, backtrace(frames, MAX_FRAMES), STDERR_FILENO);
	raise(number);
}

static void catch_crashes(void)
{
	const struct sigaction action = {.sa_handler = print_crash, .sa_flags = SA_RESETHAND};
	void *frame;

	backtrace(&frame, 1); /* the first call loads a library */
	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
	sigaction(SIGABRT, &action, NULL);
}

static bool is_due(const struct station *station)
{
	uint32_t number = board->audit;

	return number % 2 && station->audited != number;
}

void work(unsigned worker, uint32_t life)
{
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = address_of(worker);
	struct station *station = &board->stations[worker];

	self = worker;
	own_life = life;
	catch_crashes();
	mallopt(M_ARENA_MAX, 2); /* or their number would look like a leak of mappings */
	start_thread(keep_watching, 0);
	open_inbox();
	start_thread(keep_reading_inbox, 0);
	unlink(address.sun_path);
	assert_ok(bind(listener, (struct sockaddr *)&address, sizeof(address)));
	assert_ok(listen(listener, 4 * CALLERS * WORKERS));
	start_thread(keep_accepting, listener);
	for (int caller = 0; caller < CALLERS; caller++)
		start_thread(keep_calling, caller);
	for (;; sleep_ms(BEAT_MS))
		if (self < SURVIVORS && is_due(station))
			audit(station);
}
