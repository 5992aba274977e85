/*
 * A transfer over two NICs that survives the loss of either.
 *
 *   failover                      receives
 *   failover ADDRESS1 ADDRESS2    sends, to the receiver's two NICs
 *
 * The sender cuts its data into chunks, and gives one to each working NIC at a time. An RDMA WRITE
 * can safely be repeated, so a chunk whose WRITE fails is simply written again over the other NIC.
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PORT "7471"
#define RAILS 2
#define CHUNKS 256
#define CHUNK_WORDS 16384
/* The transfer is slowed to a few seconds, which leaves time to pull a cable. */
#define PAUSE_US 10000
/* Eight tries of 4.096 us * 2^14 each, so a dead link shows after half a second. */
#define ACK_TIMEOUT 14

/* Where the receiver's buffer is. Each NIC has its own key for it. */
struct target {
	uint64_t address;
	uint32_t rkey;
};

/* A connection over one NIC at each end. */
struct rail {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct target target;
	bool failed;
};

static uint32_t data[CHUNKS][CHUNK_WORDS];
static struct rail rails[RAILS];

static void must(bool done, const char *what)
{
	if (!done)
		err(1, "%s", what);
}

static const char *name_of(const struct rail *rail)
{
	return ibv_get_device_name(rail->id->verbs->device);
}

/* rdma_cm picks the NIC by the address. Without one, the result listens on all. */
static struct rdma_cm_id *create_endpoint(const char *address)
{
	struct rdma_addrinfo hints = {.ai_flags = address ? 0 : RAI_PASSIVE,
				      .ai_family = AF_INET,
				      .ai_port_space = RDMA_PS_TCP},
			     *found;
	struct ibv_qp_init_attr queues = {.cap = {1, 1, 1, 1}, .sq_sig_all = 1};
	struct rdma_cm_id *id;

	must(!rdma_getaddrinfo(address, PORT, &hints, &found), "rdma_getaddrinfo");
	must(!rdma_create_ep(&id, found, NULL, &queues), "rdma_create_ep");
	rdma_freeaddrinfo(found);
	return id;
}

static void accept_rail(struct rdma_cm_id *listener, struct rail *rail)
{
	must(!rdma_get_request(listener, &rail->id), "rdma_get_request");
	must((rail->mr = rdma_reg_write(rail->id, data, sizeof(data))), "rdma_reg_write");
	must(!rdma_post_recvv(rail->id, NULL, NULL, 0), "rdma_post_recvv");
	rail->target = (struct target){(uintptr_t)data, rail->mr->rkey};

	struct rdma_conn_param offer = {.private_data = &rail->target,
					.private_data_len = sizeof(rail->target)};

	must(!rdma_accept(rail->id, &offer), "rdma_accept");
}

static int receive(void)
{
	struct rdma_cm_id *listener = create_endpoint(NULL);
	struct ibv_wc wc;

	must(!rdma_listen(listener, RAILS), "rdma_listen");
	for (int i = 0; i < RAILS; i++)
		accept_rail(listener, &rails[i]);
	/* The sender ends with an empty message, over whichever NIC still works. */
	for (int i = 0; ibv_poll_cq(rails[i].id->recv_cq, 1, &wc) < 1 || wc.status; i = !i)
		usleep(PAUSE_US);
	for (uint32_t i = 0; i < CHUNKS * CHUNK_WORDS; i++)
		if (data[i / CHUNK_WORDS][i % CHUNK_WORDS] != i)
			errx(1, "word %u is wrong", i);
	printf("received all %d chunks intact\n", CHUNKS);
	return 0;
}

static void connect_rail(struct rail *rail, const char *address)
{
	uint8_t timeout = ACK_TIMEOUT;

	rail->id = create_endpoint(address);
	must((rail->mr = rdma_reg_msgs(rail->id, data, sizeof(data))), "rdma_reg_msgs");
	must(!rdma_set_option(rail->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			      sizeof(timeout)),
	     "rdma_set_option");
	must(!rdma_connect(rail->id, NULL), "rdma_connect");
	memcpy(&rail->target, rail->id->event->param.conn.private_data, sizeof(rail->target));
}

static void post_chunk(struct rail *rail, int chunk)
{
	must(!rdma_post_write(rail->id, NULL, data[chunk], sizeof(*data), rail->mr, 0,
			      rail->target.address + chunk * sizeof(*data), rail->target.rkey),
	     "rdma_post_write");
}

/* After an error the QP is of no more use, so the rail is given up. */
static bool has_succeeded(struct rail *rail)
{
	struct ibv_wc wc;

	must(rdma_get_send_comp(rail->id, &wc) == 1, "rdma_get_send_comp");
	if (wc.status == IBV_WC_SUCCESS)
		return true;
	printf("%s failed: %s\n", name_of(rail), ibv_wc_status_str(wc.status));
	rail->failed = true;
	if (rails[0].failed && rails[1].failed)
		errx(1, "no NIC is left");
	return false;
}

static void send_chunks(void)
{
	int waiting[CHUNKS], count = CHUNKS, in_flight[RAILS];

	for (int i = 0; i < CHUNKS; i++)
		waiting[i] = i;
	while (count) {
		for (int i = 0; i < RAILS; i++) {
			in_flight[i] = count && !rails[i].failed ? waiting[--count] : -1;
			if (in_flight[i] >= 0)
				post_chunk(&rails[i], in_flight[i]);
		}
		for (int i = 0; i < RAILS; i++)
			if (in_flight[i] >= 0 && !has_succeeded(&rails[i]))
				waiting[count++] = in_flight[i];
		usleep(PAUSE_US);
	}
}

static bool send_end(struct rail *rail)
{
	if (rail->failed)
		return false;
	must(!rdma_post_sendv(rail->id, NULL, NULL, 0, 0), "rdma_post_sendv");
	return has_succeeded(rail);
}

static int send_to(char **addresses)
{
	for (uint32_t i = 0; i < CHUNKS * CHUNK_WORDS; i++)
		data[i / CHUNK_WORDS][i % CHUNK_WORDS] = i;
	for (int i = 0; i < RAILS; i++)
		connect_rail(&rails[i], addresses[i]);
	printf("sending over %s and %s\n", name_of(&rails[0]), name_of(&rails[1]));
	send_chunks();
	return send_end(&rails[0]) || send_end(&rails[1]) ? 0 : 1;
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc != 1 && argc != 1 + RAILS)
		errx(2, "usage: failover [ADDRESS1 ADDRESS2]");
	return argc == 1 ? receive() : send_to(argv + 1);
}
