/*
 * The client library. Whenever it waits, for room to send as much as for a reply, it also takes in
 * what the proxy says, so neither can block the other.
 */
#include <arpa/inet.h>
#include <stdlib.h>

#include "os/clock.h"
#include "os/util.h"
#include "scif/proxy/protocol.h"
#include "scif/proxy/queue.h"

struct avp_client {
	scif_epd_t epd;
	struct queue incoming, outgoing;
	struct queue completions, accepted, replies;
	/* Bytes of completions that came before the last reply; a later one may reuse a number. */
	size_t before_reply;
	struct connection {
		bool open;
		unsigned posted[2]; /* by AVP_SENT and AVP_RECEIVED */
	} connections[AVP_MAX_CONNECTIONS];
	struct window {
		off_t offset;
		size_t length;
	} windows[AVP_MAX_REGIONS];
};

static int fail(int error)
{
	errno = error;
	return -1;
}

static bool sort_notice(struct avp_client *client, const struct notice *notice)
{
	if (notice->kind == COMPLETION)
		return queue_push(&client->completions, &notice->completion,
				  sizeof(notice->completion));
	if (notice->kind == REPLY)
		client->before_reply = queue_size(&client->completions);
	return queue_push(notice->kind == REPLY ? &client->replies : &client->accepted, notice,
			  sizeof(*notice));
}

/* Returns how many bytes came, or -1. */
static int take_notices(struct avp_client *client)
{
	int moved = queue_receive(&client->incoming, client->epd);
	struct notice notice;

	while (queue_pop(&client->incoming, &notice, sizeof(notice)))
		if (!sort_notice(client, &notice))
			return -1;
	return moved;
}

static int await_event(const struct avp_client *client, short events, long timeout_ms)
{
	return scif_poll(&(struct scif_pollepd){client->epd, events, 0}, 1, timeout_ms);
}

/* Until the queue holds something. Returns 1, 0 after the timeout, or -1. */
static int await_record(struct avp_client *client, const struct queue *queue, int timeout_ms)
{
	uint64_t deadline = av_now() + (uint64_t)timeout_ms * AV_MILLISECOND;

	while (!queue_size(queue)) {
		int moved = take_notices(client);
		uint64_t now = av_now();

		if (moved < 0)
			return -1;
		if (moved)
			continue;
		if (timeout_ms >= 0 && now >= deadline)
			return 0;
		if (await_event(client, SCIF_POLLIN,
				timeout_ms < 0
					? -1
					: (long)((deadline - now - 1) / AV_MILLISECOND + 1)) < 0)
			return -1;
	}
	return 1;
}

static int send_command(struct avp_client *client, const struct command *command)
{
	if (!queue_push(&client->outgoing, command, sizeof(*command)))
		return -1;
	while (queue_send(&client->outgoing, client->epd) >= 0) {
		if (!queue_size(&client->outgoing))
			return 0;
		if (take_notices(client) < 0)
			break;
		await_event(client, SCIF_POLLIN | SCIF_POLLOUT, -1);
	}
	return -1;
}

/* A signal does not end the wait, since the reply would then answer the next command. */
static int ask(struct avp_client *client, const struct command *command, uint32_t *subject)
{
	struct notice reply;

	if (send_command(client, command))
		return -1;
	while (!queue_pop(&client->replies, &reply, sizeof(reply)))
		if (await_record(client, &client->replies, -1) < 0 && errno != EINTR)
			return -1;
	if (subject)
		*subject = reply.subject;
	return reply.error ? fail(reply.error) : 0;
}

struct avp_client *avp_open(uint16_t node, uint16_t port)
{
	struct avp_client *client = calloc(1, sizeof(*client));

	if (!client)
		return NULL;
	client->epd = scif_open();
	if (client->epd != SCIF_OPEN_FAILED &&
	    scif_connect(client->epd, &(struct scif_portID){node, port}) >= 0 &&
	    !ask(client, &(struct command){.kind = HELLO, .subject = PROTOCOL_VERSION}, NULL))
		return client;

	int error = errno;

	avp_close(client);
	errno = error;
	return NULL;
}

void avp_close(struct avp_client *client)
{
	if (!client)
		return;
	if (client->epd != SCIF_OPEN_FAILED)
		scif_close(client->epd);
	queue_free(&client->incoming);
	queue_free(&client->outgoing);
	queue_free(&client->completions);
	queue_free(&client->accepted);
	queue_free(&client->replies);
	free(client);
}

int avp_fd(const struct avp_client *client)
{
	return client->epd;
}

int avp_register(struct avp_client *client, void *addr, size_t length, unsigned access,
		 uint32_t *key)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)addr;
	uint64_t lead = address % page;

	if (!length || length > INT64_MAX || !key)
		return fail(EINVAL);

	struct window window = {.length = av_align_up(lead + length, page)};

	window.offset = scif_register(client->epd, av_pointer(address - lead), window.length, 0,
				      SCIF_PROT_READ | (access ? SCIF_PROT_WRITE : 0), 0);
	if (window.offset == SCIF_REGISTER_FAILED)
		return -1;

	struct command command = {
		REGISTER, .registration = {address, length, window.offset + (off_t)lead, access}};

	if (!ask(client, &command, key)) {
		client->windows[slot_of_key(*key)] = window;
		return 0;
	}

	int error = errno;

	scif_unregister(client->epd, window.offset, window.length);
	return fail(error);
}

int avp_deregister(struct avp_client *client, uint32_t key)
{
	const struct window *window = &client->windows[slot_of_key(key)];

	if (ask(client, &(struct command){.kind = DEREGISTER, .subject = key}, NULL))
		return -1;
	return scif_unregister(client->epd, window->offset, window->length);
}

static int ask_about_address(struct avp_client *client, enum command_kind kind, const char *text,
			     uint16_t port, uint32_t *subject)
{
	struct command command = {kind, .address.ipv6 = {.sin6_port = htons(port)}};
	union address *address = &command.address;

	if (text && inet_pton(AF_INET, text, &address->ipv4.sin_addr) == 1)
		address->any.sa_family = AF_INET;
	else if (text && inet_pton(AF_INET6, text, &address->ipv6.sin6_addr) == 1)
		address->any.sa_family = AF_INET6;
	else
		return fail(EINVAL);
	return ask(client, &command, subject);
}

int avp_listen(struct avp_client *client, const char *address, uint16_t port)
{
	return ask_about_address(client, LISTEN, address, port, NULL);
}

static int open_connection(struct avp_client *client, uint32_t number)
{
	if (number >= AVP_MAX_CONNECTIONS)
		return fail(EPROTO);
	client->connections[number] = (struct connection){.open = true};
	return (int)number;
}

int avp_accept(struct avp_client *client, int timeout_ms)
{
	struct notice notice;

	if (await_record(client, &client->accepted, timeout_ms) < 0)
		return -1;
	return queue_pop(&client->accepted, &notice, sizeof(notice))
		       ? open_connection(client, notice.subject)
		       : fail(EAGAIN);
}

int avp_connect(struct avp_client *client, const char *address, uint16_t port)
{
	uint32_t number;

	return ask_about_address(client, CONNECT, address, port, &number)
		       ? -1
		       : open_connection(client, number);
}

static struct connection *find_connection(struct avp_client *client, int number)
{
	return (unsigned)number < AVP_MAX_CONNECTIONS && client->connections[number].open
		       ? &client->connections[number]
		       : NULL;
}

static int drop_completions(struct avp_client *client, int connection, size_t bytes)
{
	struct queue kept = {0};
	struct avp_completion completion;
	bool complete = true;

	for (size_t seen = 0; queue_pop(&client->completions, &completion, sizeof(completion));
	     seen += sizeof(completion))
		if (completion.connection != connection || seen >= bytes)
			complete &= queue_push(&kept, &completion, sizeof(completion));
	queue_free(&client->completions);
	client->completions = kept;
	return complete ? 0 : -1;
}

int avp_disconnect(struct avp_client *client, int connection)
{
	if (!find_connection(client, connection))
		return fail(EINVAL);
	client->connections[connection].open = false;
	if (ask(client, &(struct command){.kind = DISCONNECT, .subject = (uint32_t)connection},
		NULL))
		return -1;
	return drop_completions(client, connection, client->before_reply);
}

static int post(struct avp_client *client, int number, enum avp_completion_kind queue,
		const struct avp_request *request)
{
	struct connection *connection = find_connection(client, number);

	if (!connection || !request || request->sge_count > AVP_MAX_SGE)
		return fail(EINVAL);
	if (connection->posted[queue] == AVP_QUEUE_DEPTH)
		return fail(ENOMEM);
	connection->posted[queue]++;
	return send_command(client, &(struct command){queue == AVP_SENT ? POST_SEND : POST_RECV,
						      (uint32_t)number, .request = *request});
}

int avp_post_send(struct avp_client *client, int connection, const struct avp_request *request)
{
	return post(client, connection, AVP_SENT, request);
}

int avp_post_recv(struct avp_client *client, int connection, const struct avp_request *request)
{
	return post(client, connection, AVP_RECEIVED, request);
}

int avp_poll(struct avp_client *client, struct avp_completion *completions, int count,
	     int timeout_ms)
{
	int taken = 0;

	if (count < 1 || !completions)
		return fail(EINVAL);
	if (await_record(client, &client->completions, timeout_ms) < 0)
		return -1;
	for (; taken < count &&
	       queue_pop(&client->completions, &completions[taken], sizeof(*completions));
	     taken++) {
		struct connection *connection =
			find_connection(client, completions[taken].connection);

		if (connection && completions[taken].kind <= AVP_RECEIVED)
			connection->posted[completions[taken].kind]--;
	}
	return taken;
}

const char *avp_status_text(uint32_t status)
{
	static const char *const texts[] = {
		[AVP_SUCCESS] = "success",
		[AVP_LOC_LEN_ERR] = "the message is too long",
		[AVP_LOC_QP_OP_ERR] = "no such operation",
		[AVP_LOC_PROT_ERR] =
			"a buffer is outside its region, or the region does not allow this",
		[AVP_WR_FLUSH_ERR] = "the connection had ended",
		[AVP_REM_INV_REQ_ERR] =
			"the peer's receive is too small, or it does not know the operation",
		[AVP_REM_ACCESS_ERR] = "the peer's region does not allow the write",
		[AVP_REM_OP_ERR] = "the peer's receive is not in a writable region",
		[AVP_RETRY_EXC_ERR] = "the peer has gone",
	};

	return status < AV_COUNT(texts) && texts[status] ? texts[status] : "another error of verbs";
}
