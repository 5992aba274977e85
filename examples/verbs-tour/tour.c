/* Each operation once, from side a to side b. setup.c makes and connects the two. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "setup.h"

static struct ibv_sge entry(const struct side *side, const void *buffer, size_t length)
{
	return (struct ibv_sge){(uintptr_t)buffer, (uint32_t)length, side->mr->lkey};
}

/* Puts the text into the side's registered memory. */
static struct ibv_sge text_entry(struct side *side, const char *text)
{
	int length = snprintf(side->memory.text, sizeof(side->memory.text), "%s", text);

	return entry(side, side->memory.text, length + 1);
}

static void perform(struct side *side, struct ibv_send_wr wr)
{
	post_request(side, &wr);
	await_completion(side, IBV_WC_SUCCESS);
}

/* The receiver chooses where a SEND lands, by posting a receive first. Both sides get a completion.
 */
static void show_send(struct side *a, struct side *b)
{
	struct ibv_sge sge = text_entry(a, "hello");

	post_receive(b, b->memory.text, sizeof(b->memory.text));
	perform(a, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1});
	struct ibv_wc wc = await_completion(b, IBV_WC_SUCCESS);

	printf("SEND                  b received \"%s\", %u bytes\n", b->memory.text, wc.byte_len);
}

/* Inline data is copied as it is posted, so it needs no key. The entries make one message. */
static void show_inline_send(struct side *a, struct side *b)
{
	struct ibv_sge pieces[] = {{.addr = (uintptr_t) "two ", .length = 4},
				   {.addr = (uintptr_t) "pieces", .length = 7}};

	post_receive(b, b->memory.text, sizeof(b->memory.text));
	perform(a, (struct ibv_send_wr){.opcode = IBV_WR_SEND,
					.sg_list = pieces,
					.num_sge = 2,
					.send_flags = IBV_SEND_INLINE});
	await_completion(b, IBV_WC_SUCCESS);
	printf("SEND, inline          b received \"%s\"\n", b->memory.text);
}

/* An immediate value arrives in the completion, so this message needs no buffer at either end. */
static void show_send_with_immediate(struct side *a, struct side *b)
{
	post_receive(b, NULL, 0);
	perform(a, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(7)});
	printf("SEND with immediate   b received the value %u\n",
	       ntohl(await_completion(b, IBV_WC_SUCCESS).imm_data));
}

/* The sender chooses where a WRITE lands. The target posts nothing, and is told nothing. */
static void show_write(struct side *a, struct side *b)
{
	struct ibv_sge sge = text_entry(a, "unannounced");

	perform(a, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE,
					.sg_list = &sge,
					.num_sge = 1,
					.wr.rdma = {(uintptr_t)b->memory.text, b->mr->rkey}});
	printf("WRITE                 b's memory holds \"%s\"\n", b->memory.text);
}

/* This WRITE also uses up a receive, whose completion tells the target that the bytes are there. */
static void show_write_with_immediate(struct side *a, struct side *b)
{
	struct ibv_sge sge = text_entry(a, "announced");

	post_receive(b, NULL, 0);
	perform(a, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
					.sg_list = &sge,
					.num_sge = 1,
					.imm_data = htonl(8),
					.wr.rdma = {(uintptr_t)b->memory.text, b->mr->rkey}});
	struct ibv_wc wc = await_completion(b, IBV_WC_SUCCESS);

	printf("WRITE with immediate  b's memory holds \"%s\", and b received the value %u\n",
	       b->memory.text, ntohl(wc.imm_data));
}

static void read_text(struct side *a, const struct side *b, uint32_t rkey)
{
	struct ibv_sge sge = entry(a, a->memory.text, sizeof(a->memory.text));

	post_request(a, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ,
					      .sg_list = &sge,
					      .num_sge = 1,
					      .wr.rdma = {(uintptr_t)b->memory.text, rkey}});
}

static void show_read(struct side *a, struct side *b)
{
	text_entry(b, "help yourself");
	read_text(a, b, b->mr->rkey);
	await_completion(a, IBV_WC_SUCCESS);
	printf("READ                  a fetched \"%s\"\n", a->memory.text);
}

/* An atomic changes 8 remote bytes, and stores their old value in the local buffer. */
static void show_atomics(struct side *a, struct side *b)
{
	struct ibv_sge sge = entry(a, &a->memory.counter, sizeof(a->memory.counter));
	struct ibv_send_wr wr = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
				 .sg_list = &sge,
				 .num_sge = 1,
				 .wr.atomic = {.remote_addr = (uintptr_t)&b->memory.counter,
					       .compare_add = 2,
					       .rkey = b->mr->rkey}};

	b->memory.counter = 40;
	perform(a, wr);
	printf("FETCH AND ADD         b's counter was %" PRIu64 " and is %" PRIu64 "\n",
	       a->memory.counter, b->memory.counter);

	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	wr.wr.atomic.compare_add = 42;
	wr.wr.atomic.swap = 99;
	perform(a, wr);
	printf("COMPARE AND SWAP      b's counter was %" PRIu64 " and is %" PRIu64 "\n",
	       a->memory.counter, b->memory.counter);
}

/* A window lends part of a region under a key of its own. Returns that key. */
static uint32_t lend_text(struct side *b, struct ibv_mw *window, uint32_t last_key)
{
	uint32_t key = ibv_inc_rkey(last_key);

	perform(b, (struct ibv_send_wr){
			   .opcode = IBV_WR_BIND_MW,
			   .bind_mw = {window,
				       key,
				       {b->mr, (uintptr_t)b->memory.text, sizeof(b->memory.text),
					IBV_ACCESS_REMOTE_READ}}});
	return key;
}

/* Either side can end the loan, with one request. Returns a key that is dead. */
static uint32_t show_window(struct side *a, struct side *b)
{
	struct ibv_mw *window = ibv_alloc_mw(b->pd, IBV_MW_TYPE_2);

	check(window, "ibv_alloc_mw");
	text_entry(b, "on loan");
	uint32_t key = lend_text(b, window, window->rkey);

	read_text(a, b, key);
	await_completion(a, IBV_WC_SUCCESS);
	printf("BIND                  a fetched \"%s\" through b's window\n", a->memory.text);

	post_receive(b, NULL, 0);
	perform(a, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key});
	printf("SEND with invalidate  a gave %s key back\n",
	       await_completion(b, IBV_WC_SUCCESS).invalidated_rkey == key ? "the window's"
									   : "another");

	key = lend_text(b, window, key);
	perform(b, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key});
	printf("LOCAL INVALIDATE      b lent the window again, and took it back\n");
	check_verb(ibv_dealloc_mw(window), "ibv_dealloc_mw");
	return key;
}

/* One failure ends an RC connection. All later requests are flushed, however sound they are. */
static void show_failure(struct side *a, struct side *b, uint32_t dead_key)
{
	read_text(a, b, dead_key);
	printf("READ, dead key        %s\n",
	       ibv_wc_status_str(await_completion(a, IBV_WC_REM_ACCESS_ERR).status));
	read_text(a, b, b->mr->rkey);
	printf("READ, good key        %s\n",
	       ibv_wc_status_str(await_completion(a, IBV_WC_WR_FLUSH_ERR).status));
}

/* Each datagram names its destination. Its completion says that it has left, not that it arrived.
 */
static struct ibv_wc send_datagram(struct side *from, struct side *to, struct ibv_ah *ah,
				   uint32_t qp_number, const char *text)
{
	struct ibv_sge sge = text_entry(from, text);

	check(ah, "making an address handle");
	post_receive(to, &to->memory.datagram, sizeof(to->memory.datagram));
	perform(from, (struct ibv_send_wr){.opcode = IBV_WR_SEND,
					   .sg_list = &sge,
					   .num_sge = 1,
					   .wr.ud = {ah, qp_number, QKEY}});
	check_verb(ibv_destroy_ah(ah), "ibv_destroy_ah");
	return await_completion(to, IBV_WC_SUCCESS);
}

static void show_datagrams(struct side *a, struct side *b)
{
	struct ibv_wc wc =
		send_datagram(a, b, ibv_create_ah(a->pd, &b->address), b->qp->qp_num, "ping");

	printf("UD SEND               b received \"%s\", %u bytes with the header\n",
	       b->memory.datagram.text, wc.byte_len);
	/* The completion and the header say who sent it. */
	send_datagram(b, a, ibv_create_ah_from_wc(b->pd, &wc, &b->memory.datagram.header, PORT),
		      wc.src_qp, "pong");
	printf("UD reply              a received \"%s\"\n", a->memory.datagram.text);
}

static uint8_t parse_gid_index(int argc, char **argv)
{
	char *end = NULL;
	long index = argc == 2 ? strtol(argv[1], &end, 10) : 0;

	if (argc > 2 || (end && (end == argv[1] || *end)) || index < 0 || index > UINT8_MAX) {
		fprintf(stderr, "Usage: verbs-tour [GID INDEX]\n");
		exit(2);
	}
	return (uint8_t)index;
}

int main(int argc, char **argv)
{
	uint8_t gid_index = parse_gid_index(argc, argv);
	struct side a, b;

	setvbuf(stdout, NULL, _IOLBF, 0);
	open_side(&a, IBV_QPT_RC, gid_index);
	open_side(&b, IBV_QPT_RC, gid_index);
	connect_rc(&a, &b);
	connect_rc(&b, &a);
	show_send(&a, &b);
	show_inline_send(&a, &b);
	show_send_with_immediate(&a, &b);
	show_write(&a, &b);
	show_write_with_immediate(&a, &b);
	show_read(&a, &b);
	show_atomics(&a, &b);
	show_failure(&a, &b, show_window(&a, &b));
	close_side(&a);
	close_side(&b);

	open_side(&a, IBV_QPT_UD, gid_index);
	open_side(&b, IBV_QPT_UD, gid_index);
	start_ud(&a);
	start_ud(&b);
	show_datagrams(&a, &b);
	close_side(&a);
	close_side(&b);
	return 0;
}
