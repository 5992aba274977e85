/*
 * Usage: on_rpma serve FILE, or on_rpma append
 *
 * A log in a mapped file, kept as librpma's users keep one in persistent memory: write a record,
 * flush it, and publish it by an atomic write of the log's length. Both ends then check the log.
 */
#include <err.h>
#include <fcntl.h>
#include <librpma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ADDRESS "127.0.0.1"
#define PORT "7204"

enum {
	RECORDS = 200,
	RECORD_BYTES = 5000
};

struct log {
	uint64_t length;
	unsigned char records[RECORDS][RECORD_BYTES];
};

#define must(call) check_result(call, #call)

static void check_result(int result, const char *call)
{
	if (result)
		errx(1, "%s: %s", call, rpma_err_2str(result));
}

static unsigned char byte_at(size_t record, size_t offset)
{
	return (unsigned char)(record * 7 + offset % 251);
}

static void check_log(const struct log *log)
{
	if (log->length != RECORDS)
		errx(1, "the log has %lu records", (unsigned long)log->length);
	for (size_t record = 0; record < RECORDS; record++)
		for (size_t offset = 0; offset < RECORD_BYTES; offset++)
			if (log->records[record][offset] != byte_at(record, offset))
				errx(1, "record %zu is wrong at byte %zu", record, offset);
}

static struct rpma_peer *open_peer(enum rpma_util_ibv_context_type type)
{
	struct ibv_context *context;
	struct rpma_peer *peer;

	must(rpma_utils_get_ibv_context(ADDRESS, type, &context));
	must(rpma_peer_new(context, &peer));
	return peer;
}

static void await_event(struct rpma_conn *connection, enum rpma_conn_event wanted)
{
	enum rpma_conn_event event;

	must(rpma_conn_next_event(connection, &event));
	if (event != wanted)
		errx(1, "unexpected event: %s", rpma_utils_conn_event_2str(event));
}

static void await_completion(struct rpma_conn *connection)
{
	struct rpma_cq *cq;
	struct ibv_wc wc;
	int result;

	must(rpma_conn_get_cq(connection, &cq));
	while ((result = rpma_cq_get_wc(cq, 1, &wc, NULL)) == RPMA_E_NO_COMPLETION)
		must(rpma_cq_wait(cq));
	must(result);
	if (wc.status)
		errx(1, "a request failed with status %d", wc.status);
}

static struct log *map_log(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);

	if (fd < 0 || ftruncate(fd, sizeof(struct log)))
		err(1, "%s", path);

	struct log *log = mmap(NULL, sizeof(*log), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (log == MAP_FAILED)
		err(1, "%s", path);
	close(fd);
	return log;
}

static void serve(const char *path)
{
	struct rpma_peer *peer = open_peer(RPMA_UTIL_IBV_CONTEXT_LOCAL);
	struct log *log = map_log(path);
	struct rpma_conn_req *request;
	struct rpma_conn *connection;
	struct rpma_mr_local *region;
	struct rpma_ep *listener;
	char descriptor[64];
	size_t size;

	must(rpma_mr_reg(peer, log, sizeof(*log),
			 RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_WRITE_DST |
				 RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY,
			 &region));
	must(rpma_mr_get_descriptor_size(region, &size));
	must(rpma_mr_get_descriptor(region, descriptor));
	must(rpma_ep_listen(peer, ADDRESS, PORT, &listener));
	must(rpma_ep_next_conn_req(listener, NULL, &request));
	must(rpma_conn_req_connect(&request,
				   &(struct rpma_conn_private_data){descriptor, (uint8_t)size},
				   &connection));
	await_event(connection, RPMA_CONN_ESTABLISHED);
	await_event(connection, RPMA_CONN_CLOSED);
	check_log(log);
	must(rpma_conn_disconnect(connection));
	must(rpma_conn_delete(&connection));
	must(rpma_ep_shutdown(&listener));
	must(rpma_mr_dereg(&region));
	must(rpma_peer_delete(&peer));
}

static void append_record(struct rpma_conn *connection, struct rpma_mr_remote *remote,
			  struct rpma_mr_local *local, struct log *copy)
{
	size_t record = copy->length++;
	size_t at = offsetof(struct log, records) + record * RECORD_BYTES;

	for (size_t offset = 0; offset < RECORD_BYTES; offset++)
		copy->records[record][offset] = byte_at(record, offset);
	must(rpma_write(connection, remote, at, local, at, RECORD_BYTES, RPMA_F_COMPLETION_ON_ERROR,
			NULL));
	must(rpma_flush(connection, remote, at, RECORD_BYTES, RPMA_FLUSH_TYPE_VISIBILITY,
			RPMA_F_COMPLETION_ON_ERROR, NULL));
	must(rpma_atomic_write(connection, remote, 0, (const char *)&copy->length,
			       RPMA_F_COMPLETION_ALWAYS, NULL));
	await_completion(connection);
}

static void append(void)
{
	static struct log copy;
	struct rpma_peer *peer = open_peer(RPMA_UTIL_IBV_CONTEXT_REMOTE);
	struct rpma_conn_private_data descriptor;
	struct rpma_conn_req *request;
	struct rpma_conn *connection;
	struct rpma_mr_remote *remote;
	struct rpma_mr_local *local;

	must(rpma_mr_reg(peer, &copy, sizeof(copy),
			 RPMA_MR_USAGE_WRITE_SRC | RPMA_MR_USAGE_READ_DST, &local));
	must(rpma_conn_req_new(peer, ADDRESS, PORT, NULL, &request));
	must(rpma_conn_req_connect(&request, NULL, &connection));
	await_event(connection, RPMA_CONN_ESTABLISHED);
	must(rpma_conn_get_private_data(connection, &descriptor));
	must(rpma_mr_remote_from_descriptor(descriptor.ptr, descriptor.len, &remote));
	while (copy.length < RECORDS)
		append_record(connection, remote, local, &copy);
	memset(&copy, 0, sizeof(copy));
	must(rpma_read(connection, local, 0, remote, 0, sizeof(copy), RPMA_F_COMPLETION_ALWAYS,
		       NULL));
	await_completion(connection);
	check_log(&copy);
	must(rpma_conn_disconnect(connection));
	await_event(connection, RPMA_CONN_CLOSED);
	must(rpma_conn_delete(&connection));
	must(rpma_mr_remote_delete(&remote));
	must(rpma_mr_dereg(&local));
	must(rpma_peer_delete(&peer));
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], "serve") == 0)
		serve(argv[2]);
	else if (argc == 2 && strcmp(argv[1], "append") == 0)
		append();
	else
		errx(2, "usage: on_rpma serve FILE, or on_rpma append");
	return 0;
}
