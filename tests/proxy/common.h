/* What the tests of the proxy share. */
#pragma once

#include <anyverbs_proxy.h>

#include "support/harness.h"

#define LOOPBACK "127.0.0.1"
#define RDMA_PORT 7471
#define MIB (1U << 20)
#define REGION_BYTES (16 * MIB)
#define WRITABLE (AVP_LOCAL_WRITE | AVP_REMOTE_WRITE)
#define DELAYED "ANYVERBS_FAULT=delay=1ms-5ms"

/* A client with a region, and perhaps a connection. */
struct side {
	struct peer *proxy;
	uint16_t proxy_port;
	struct avp_client *client;
	int connection;
	uint8_t *memory;
	uint32_t key;
	struct {
		uint64_t address, key;
	} remote;
};

/* Runs `anyverbs proxy`, which the case must kill. */
struct peer *start_proxy(uint16_t port, const char *env);
struct side open_side(struct peer *proxy, uint16_t proxy_port);
/* Both processes call it; the first listens at the address. */
void connect_sides(struct peer *peer, struct side *side, const char *address);
/* Returns the other end, at the same proxy. */
struct side connect_here(struct side *side, uint16_t rdma_port);

/* Runs in two connected processes, each with a proxy of its own, which has `env`. */
#define PROXY_PAIR(name, env)                                          \
	static void name##_body(struct peer *peer, struct side *side); \
	TEST_PAIR(name)                                                \
	{                                                              \
		run_pair(peer, env, name##_body);                      \
	}                                                              \
	static void name##_body(__attribute__((unused)) struct peer *peer, struct side *side)

void run_pair(struct peer *peer, const char *env,
	      void (*body)(struct peer *peer, struct side *side));

struct avp_sge sge_at(const struct side *side, size_t offset, uint32_t length);
/* From an offset of our region; a WRITE goes to the same offset of the peer's. */
struct avp_request request_for(const struct side *side, uint32_t opcode, size_t offset,
			       uint32_t length);
void post_send(const struct side *side, struct avp_request request);
void post_recv(const struct side *side, uint64_t id, size_t offset, uint32_t length);
struct avp_completion expect(const struct side *side, enum avp_completion_kind kind,
			     enum avp_status status);
/* Posts, and expects the status. */
void send_and_expect(const struct side *side, struct avp_request request, enum avp_status status);
void expect_silence(const struct side *side);
/* A SEND each way, between two sides of one process. */
void expect_working_pair(const struct side *a, const struct side *b);
