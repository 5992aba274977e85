/* The objects that every verbs program needs before it can move a byte. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define PORT 1
#define QKEY 0x1234

/* The memory that each side registers. */
struct memory {
	uint64_t counter; /* an atomic's target must be aligned to 8 bytes */
	char text[64];
	struct {
		struct ibv_grh header; /* a UD receive always begins with these 40 bytes */
		char text[64];
	} datagram;
};

/*
 * One end of a connection. Two programs would tell each other their address, QP number, buffer
 * address and rkey, over a socket or through librdmacm. Here each side reads the other's structure.
 */
struct side {
	struct ibv_context *context;
	struct ibv_pd *pd; /* a QP can use only the keys of its own protection domain */
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah_attr address; /* how others reach this side */
	enum ibv_mtu mtu;
	struct memory memory;
};

/* Each of these ends the program with a message if it fails. */
void check(bool succeeded, const char *call); /* for calls that set errno */
void check_verb(int error, const char *call); /* for those that return it */

void open_side(struct side *side, enum ibv_qp_type type, uint8_t gid_index);
void connect_rc(struct side *side, const struct side *peer);
void start_ud(struct side *side);
void close_side(struct side *side);

void post_receive(struct side *side, void *buffer, uint32_t length);
void post_request(struct side *side, struct ibv_send_wr *wr);
struct ibv_wc await_completion(struct side *side, enum ibv_wc_status expected);
