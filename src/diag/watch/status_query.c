/* Asking the processes of the fabric to describe themselves, and answering them. */
#include "diag/watch/status_query.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diag/counters.h"
#include "ipc/peer.h"
#include "os/clock.h"
#include "os/descriptor.h"

#define COUNTER_TIMEOUT (250 * AV_MILLISECOND)

/* A reply repeats its query, and carries a descriptor. */
struct status_message {
	uint32_t serial, index;
	uint8_t detail, is_reply;
};

static int largest_first(const void *left, const void *right)
{
	const struct av_status_region *a = left, *b = right;

	if (a->length != b->length)
		return a->length > b->length ? -1 : 1;
	return (a->lkey > b->lkey) - (a->lkey < b->lkey);
}

/* One status query at a time. Under answers_lock, the engine files answers into it. */
static struct av_lock query_lock, answers_lock;
static struct av_status_query *open_query;
static uint32_t serial;

static bool read_answer(struct av_status_process *process, int fd, enum av_status_detail detail)
{
	bool with_objects = detail == AV_STATUS_OBJECTS;
	struct av_status_head head;
	struct stat status;

	if (fstat(fd, &status) || pread(fd, &head, sizeof(head), 0) != sizeof(head))
		return false;
	size_t qps = head.qp_count * sizeof(*process->qps),
	       regions = head.region_count * sizeof(*process->regions);
	size_t size = with_objects ? qps + regions + head.cq_count * sizeof(*process->cqs) : 0;

	if (detail == AV_STATUS_RESOURCES)
		size = (size_t)status.st_size - sizeof(head);

	char *body = (size_t)status.st_size == sizeof(head) + size ? malloc(size + 1) : NULL;

	if (!body || pread(fd, body, size, sizeof(head)) != (ssize_t)size) {
		free(body);
		return false;
	}
	process->head = head;
	process->storage = body;
	if (with_objects) {
		process->qps = (const void *)body;
		qsort(body + qps, head.region_count, sizeof(*process->regions), largest_first);
		process->regions = (const void *)(body + qps);
		process->cqs = (const void *)(body + qps + regions);
	} else if (detail == AV_STATUS_RESOURCES) {
		process->resources = (const void *)body;
		process->resource_count = size / sizeof(*process->resources);
	}
	return true;
}

static void file_answer(const struct av_peer *from, const struct status_message *message, int fd)
{
	av_lock(&answers_lock);
	if (open_query && message->serial == serial && message->index < open_query->count) {
		struct av_status_process *process = &open_query->processes[message->index];

		if (process->member == from->id && !process->answered)
			process->answered = read_answer(process, fd, message->detail);
	}
	av_unlock(&answers_lock);
}

static void on_message(struct av_peer *from, const void *data, size_t length, int fd)
{
	if (length == sizeof(struct status_message)) {
		struct status_message message = *(const struct status_message *)data;

		if (message.is_reply) {
			file_answer(from, &message, fd);
		} else {
			int answer = av_status_describe_self(message.detail);

			message.is_reply = true;
			av_peer_send(from, AV_SERVICE_INSPECT, &message, sizeof(message), answer);
			av_close(answer);
		}
	}
	av_close(fd);
}

void av_status_query_serve(void)
{
	static const struct av_service_ops ops = {.message = on_message};

	av_peer_serve(AV_SERVICE_INSPECT, &ops);
}

void av_status_query_forget(void)
{
	query_lock = answers_lock = (struct av_lock){0};
	open_query = NULL;
}

static bool is_up(const struct av_peer *peer)
{
	return peer && av_acquire(&peer->state) == AV_PEER_UP;
}

/* Only a process that has started the device can answer. */
static bool is_settled(struct av_status_process *process, const struct av_peer *peer)
{
	if (!peer || av_acquire(&peer->state) == AV_PEER_GONE)
		return true;
	if (!is_up(peer))
		return false;
	av_lock(&answers_lock);
	process->has_verbs = av_directory(peer->arena);
	process->has_scif = av_arena_root(peer->arena, AV_ROOT_SCIF, 1);
	bool settled = process->answered |= !process->has_verbs;

	av_unlock(&answers_lock);
	return settled;
}

static void set_open_query(struct av_status_query *query)
{
	av_lock(&answers_lock);
	open_query = query;
	serial++;
	av_unlock(&answers_lock);
}

static void ask(struct av_status_query *query, struct av_peer **peers, enum av_status_detail detail,
		uint64_t deadline)
{
	av_lock(&query_lock);
	set_open_query(query);
	for (uint32_t i = 0; i < query->count; i++) {
		struct status_message message = {0};

		message.serial = serial;
		message.index = i;
		message.detail = detail;
		peers[i] = av_peer_get(query->processes[i].member);
		if (peers[i])
			av_peer_send(peers[i], AV_SERVICE_INSPECT, &message, sizeof(message), -1);
	}
	for (size_t i = 0; i < query->count; i++)
		for (unsigned round = 0;
		     !is_settled(&query->processes[i], peers[i]) && av_now() < deadline;)
			av_back_off(&round);
	set_open_query(NULL);
	av_unlock(&query_lock);
}

static int by_pid(const void *a, const void *b)
{
	return ((const struct av_status_process *)a)->pid -
	       ((const struct av_status_process *)b)->pid;
}

/* Leaves out those that have died, and those that only look on, as we do. */
static void keep_users(struct av_status_query *query, struct av_peer **peers)
{
	size_t kept = 0;

	for (size_t i = 0; i < query->count; i++) {
		const struct av_status_process *process = &query->processes[i];

		if (process->answered ? process->has_verbs || process->has_scif
				      : av_fabric_alive(process->member))
			query->processes[kept++] = *process;
		else
			free(process->storage);
		if (peers[i])
			av_peer_put(peers[i]);
	}
	query->count = kept;
	qsort(query->processes, kept, sizeof(*query->processes), by_pid);
}

static int take(struct av_status_query *query, enum av_status_detail detail, uint64_t timeout)
{
	*query = (struct av_status_query){0};
	av_status_query_serve();
	int error = av_fabric_join();

	if (error)
		return error;
	av_member_id *members = malloc(AV_MAX_MEMBERS * sizeof(*members));
	size_t count = members ? av_fabric_members(members) : 0;
	struct av_peer **peers = calloc(count + 1, sizeof(*peers));

	query->processes = calloc(count + 1, sizeof(*query->processes));
	error = members && peers && query->processes ? 0 : ENOMEM;
	for (size_t i = 0; !error && i < count; i++) {
		struct av_status_process *process = &query->processes[query->count];

		process->member = members[i];
		query->count += members[i] != av_fabric_self() &&
				av_fabric_describe(members[i], &process->pid, process->name);
	}
	if (!error) {
		query->time = av_now();
		ask(query, peers, detail, query->time + timeout);
		keep_users(query, peers);
	}
	free(members);
	free((void *)peers);
	return error;
}

int av_status_query_take(struct av_status_query *query, bool with_objects, uint64_t timeout)
{
	return take(query, with_objects ? AV_STATUS_OBJECTS : AV_STATUS_TOTALS, timeout);
}

int av_status_query_resources(struct av_status_query *query, uint64_t timeout)
{
	return take(query, AV_STATUS_RESOURCES, timeout);
}

void av_status_query_free(struct av_status_query *query)
{
	for (size_t i = 0; i < query->count; i++)
		free(query->processes[i].storage);
	free(query->processes);
	*query = (struct av_status_query){0};
}

void av_status_settle_counters(void)
{
	struct av_status_query query;

	if (!av_status_query_take(&query, false, COUNTER_TIMEOUT)) {
		av_counters_start();
		pthread_mutex_lock(&av_device_lock);
		av_qp_counters_settle_all();
		pthread_mutex_unlock(&av_device_lock);
	}
	av_status_query_free(&query);
}
