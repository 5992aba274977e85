/* A SCIF session: transfers to and from the target's window, each followed by a message. */
#include <scif.h>
#include <stdlib.h>
#include <string.h>

#include "soak/buffers.h"
#include "soak/session.h"

#define WINDOW_BYTES (128 << 10)
#define MESSAGE_BYTES 20000
#define MAX_ROUNDS 40

struct link {
	struct session *s;
	scif_epd_t endpoint;
	uint8_t *window, *model; /* the model is of the target's window */
};

static bool succeeded(struct link *link, bool success, const char *call)
{
	if (!success)
		excuse(link->s, call, errno, errno == ETIMEDOUT);
	return success;
}

/* A caller may be looking for a dead worker that had this port before, so it has to name the
 * session. */
static bool accept_caller(struct link *link, scif_epd_t listener)
{
	struct scif_portID caller;
	uint64_t seed;

	while (!is_alone(link->s)) {
		if (!await_briefly(scif_get_fd(listener)) ||
		    scif_accept(listener, &caller, &link->endpoint, 0))
			continue;
		if (scif_recv(link->endpoint, &seed, sizeof(seed), SCIF_RECV_BLOCK) ==
			    sizeof(seed) &&
		    seed == link->s->seed)
			return true;
		assert_ok(scif_close(link->endpoint));
		link->endpoint = -1;
	}
	return false;
}

static bool connect_link(struct link *link)
{
	struct session *s = link->s;
	scif_epd_t endpoint = scif_open();
	int port = scif_bind(endpoint, 0), their_port;

	assert_true(endpoint >= 0 && port > 0);
	if (s->is_target) {
		assert_ok(scif_listen(endpoint, 4));
		bool accepted =
			swap(s, &port, &their_port, sizeof(port)) && accept_caller(link, endpoint);

		if (!accepted)
			leave(s);
		assert_ok(scif_close(endpoint));
		return accepted;
	}
	link->endpoint = endpoint;
	return swap(s, &port, &their_port, sizeof(port)) &&
	       succeeded(link, scif_connect(endpoint, &(struct scif_portID){0, their_port}) > 0,
			 "scif_connect") &&
	       succeeded(link,
			 scif_send(endpoint, &s->seed, sizeof(s->seed), SCIF_SEND_BLOCK) ==
				 sizeof(s->seed),
			 "scif_send");
}

static bool transfer(struct link *link, size_t offset, size_t length, bool writing)
{
	int flags = random_below(2) ? SCIF_RMA_SYNC : 0, mark, result;
	scif_epd_t endpoint = link->endpoint;
	uint8_t *bytes = link->window + offset;

	if (writing)
		memcpy(bytes, link->model + offset, length);
	else
		memset(bytes, 0, length);
	if (random_below(2))
		result = (writing ? scif_writeto : scif_readfrom)(endpoint, (off_t)offset, length,
								  (off_t)offset, flags);
	else
		result = (writing ? scif_vwriteto : scif_vreadfrom)(endpoint, bytes, length,
								    (off_t)offset, flags);
	if (!result && !flags)
		result = scif_fence_mark(endpoint, SCIF_FENCE_INIT_SELF, &mark) ||
			 scif_fence_wait(endpoint, mark);
	if (!succeeded(link, !result, "a SCIF transfer"))
		return false;
	assert_memory_equal(bytes, link->model + offset, length);
	add_count(COUNTER_SCIF, 1);
	return true;
}

static bool run_round(struct link *link, uint64_t seed)
{
	uint8_t message[MESSAGE_BYTES];

	seed_random(seed);
	size_t length = 1 + random_below(WINDOW_BYTES >> random_below(14));
	size_t offset = random_below(WINDOW_BYTES - length + 1);
	int size = 1 + (int)random_below(MESSAGE_BYTES >> random_below(10));
	bool writing = random_below(2);

	if (writing)
		fill_pattern(link->model + offset, length, seed);
	if (!link->s->is_target) {
		fill_pattern(message, size, seed);
		return transfer(link, offset, length, writing) &&
		       succeeded(link,
				 scif_send(link->endpoint, message, size, SCIF_SEND_BLOCK) == size,
				 "scif_send");
	}
	if (!succeeded(link, scif_recv(link->endpoint, message, size, SCIF_RECV_BLOCK) == size,
		       "scif_recv"))
		return false;
	expect_pattern(message, size, seed);
	assert_ok(memcmp(link->window, link->model, WINDOW_BYTES));
	return true;
}

static bool run_rounds(struct link *link)
{
	struct session *s = link->s;
	off_t offset = scif_register(link->endpoint, link->window, WINDOW_BYTES, 0,
				     SCIF_PROT_READ | SCIF_PROT_WRITE, SCIF_MAP_FIXED);
	bool going = succeeded(link, offset == 0, "scif_register") && meet(s);

	for (uint64_t round = 0; going && round < 1 + s->seed % MAX_ROUNDS; round++) {
		next_step(s, "transferring");
		going = run_round(link, s->seed + round) && meet(s);
	}
	return going;
}

void run_scif(struct session *s)
{
	struct buffer window = take_buffer(WINDOW_BYTES, true);
	struct link link = {s, -1, window.bytes, malloc(WINDOW_BYTES)};

	next_step(s, "connecting");
	fill_pattern(link.model, WINDOW_BYTES, s->seed);
	memcpy(link.window, link.model, WINDOW_BYTES);
	s->broken = !connect_link(&link) || !run_rounds(&link);
	next_step(s, "closing");
	leave(s);
	if (link.endpoint >= 0)
		assert_ok(scif_close(link.endpoint));
	free(link.model);
	quarantine(window);
}
