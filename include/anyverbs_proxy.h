/*
 * RDMA for a process that has only SCIF: the client of `anyverbs proxy`. docs/proxy.md is the
 * manual.
 *
 * A call that fails returns -1 or NULL, with errno. ECONNRESET means that the proxy has gone. One
 * client serves one thread at a time.
 */
#ifndef ANYVERBS_PROXY_H
#define ANYVERBS_PROXY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The proxy's SCIF port, unless it is given another. */
#define AVP_PORT 1068

#define AVP_MAX_SGE 4
#define AVP_MAX_MESSAGE (1U << 30)
/* Of one connection: the sends, and likewise the receives, whose completions are not yet polled. */
#define AVP_QUEUE_DEPTH 512
/* Of one client. */
#define AVP_MAX_CONNECTIONS 1024
#define AVP_MAX_LISTENERS 64
#define AVP_MAX_REGIONS 65536

/* The values of the next three are those of verbs. */
enum avp_access {
	AVP_LOCAL_WRITE = 1,
	AVP_REMOTE_WRITE = 2
};

enum avp_opcode {
	AVP_WRITE,
	AVP_WRITE_WITH_IMM,
	AVP_SEND,
	AVP_SEND_WITH_IMM
};

enum avp_status {
	AVP_SUCCESS = 0,
	AVP_LOC_LEN_ERR = 1,
	AVP_LOC_QP_OP_ERR = 2,
	AVP_LOC_PROT_ERR = 4,
	AVP_WR_FLUSH_ERR = 5,
	AVP_REM_INV_REQ_ERR = 9,
	AVP_REM_ACCESS_ERR = 10,
	AVP_REM_OP_ERR = 11,
	AVP_RETRY_EXC_ERR = 12,
	AVP_GENERAL_ERR = 21
};

struct avp_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t key;
};

/* A receive uses only the first three members. */
struct avp_request {
	uint64_t id;
	struct avp_sge sges[AVP_MAX_SGE];
	uint32_t sge_count;
	uint32_t opcode; /* enum avp_opcode */
	uint64_t remote_addr;
	uint32_t rkey;
	uint32_t imm_data; /* passed on as it is */
};

enum avp_completion_kind {
	AVP_SENT,        /* a request of avp_post_send; its data is in the peer's memory */
	AVP_RECEIVED,    /* a receive */
	AVP_DISCONNECTED /* once for a connection, after the requests that it had; no id */
};

struct avp_completion {
	uint64_t id;
	int32_t connection;
	uint32_t kind;   /* enum avp_completion_kind */
	uint32_t status; /* enum avp_status */
	uint32_t opcode; /* what was sent, also for a receive */
	uint32_t length; /* of the whole message */
	uint32_t imm_data;
};

struct avp_client;

/* Connects to the proxy on a SCIF node. */
struct avp_client *avp_open(uint16_t node, uint16_t port);
/* Ends the client's connections, listeners and regions. */
void avp_close(struct avp_client *client);

/* The key serves in SGEs, and with AVP_REMOTE_WRITE as a peer's rkey. */
int avp_register(struct avp_client *client, void *addr, size_t length, unsigned access,
		 uint32_t *key);
int avp_deregister(struct avp_client *client, uint32_t key);

/* Addresses are numeric IPv4 or IPv6, as the proxy's host sees them; ports are rdma_cm's. */
int avp_listen(struct avp_client *client, const char *address, uint16_t port);
/* Both return a connection. A negative timeout never expires; any other ends in EAGAIN. */
int avp_accept(struct avp_client *client, int timeout_ms);
int avp_connect(struct avp_client *client, const char *address, uint16_t port);
/* Also for a connection that has failed. Its completions that are not yet polled are dropped. */
int avp_disconnect(struct avp_client *client, int connection);

/* ENOMEM when the queue is full. Every request completes, in the order of its queue. */
int avp_post_send(struct avp_client *client, int connection, const struct avp_request *request);
int avp_post_recv(struct avp_client *client, int connection, const struct avp_request *request);

/* Returns how many completions it took, or 0 after the timeout. */
int avp_poll(struct avp_client *client, struct avp_completion *completions, int count,
	     int timeout_ms);
/* Becomes readable when there is news, provided that avp_poll has just returned 0. */
int avp_fd(const struct avp_client *client);

const char *avp_status_text(uint32_t status);

#ifdef __cplusplus
}
#endif

#endif
