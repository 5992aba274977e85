/*
 * SEND, WRITE and READ by hand. After the setup there is no library call: the program writes WQEs,
 * rings the doorbell and reads CQEs.
 *
 *   cc doorbell.c setup.c $(pkg-config --cflags --libs anyverbs-devx) -o doorbell
 *   anyverbs run --as mlx5 ./doorbell
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "setup.h"

enum {
	TEXT_BYTES = 32,
	SEGMENT_BYTES = 16,
	SEND_DOORBELL = 0x800, /* in the UAR page */
	TIMEOUT_SECONDS = 10,
};

static struct {
	char source[TEXT_BYTES], received[TEXT_BYTES], written[TEXT_BYTES], read[TEXT_BYTES];
} memory = {.source = "rung by hand"};

/* A receive needs only the record. The release store keeps it behind the WQE. */
static void post_receive(struct queue *queue, char *into)
{
	mlx5dv_set_data_seg(&queue->rings->receives[queue->received++ % DEPTH], TEXT_BYTES,
			    queue->key, (uintptr_t)into);
	__atomic_store_n(&queue->qp_record[MLX5_RCV_DBR], htobe32(queue->received & 0xffff),
			 __ATOMIC_RELEASE);
}

/* remote is NULL for a SEND. Each of these WQEs fits in one 64-byte block. */
static void post_send(struct queue *queue, uint8_t opcode, char *local, char *remote)
{
	uint8_t *wqe = queue->rings->sends[queue->sent % DEPTH], *end = wqe + SEGMENT_BYTES;
	uint64_t doorbell;

	if (remote) {
		*(struct mlx5_wqe_raddr_seg *)end = (struct mlx5_wqe_raddr_seg){
			.raddr = htobe64((uintptr_t)remote), .rkey = htobe32(queue->key)};
		end += SEGMENT_BYTES;
	}
	mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)end, TEXT_BYTES, queue->key,
			    (uintptr_t)local);
	end += SEGMENT_BYTES;
	mlx5dv_set_ctrl_seg((struct mlx5_wqe_ctrl_seg *)wqe, (uint16_t)queue->sent++, opcode, 0,
			    queue->qp_number, MLX5_WQE_CTRL_CQ_UPDATE,
			    (uint8_t)((end - wqe) / SEGMENT_BYTES), 0, 0);

	/* First the WQE, then the record, then the UAR. */
	memcpy(&doorbell, wqe, sizeof(doorbell));
	__atomic_store_n(&queue->qp_record[MLX5_SND_DBR], htobe32(queue->sent & 0xffff),
			 __ATOMIC_RELEASE);
	__atomic_store_n((uint64_t *)(queue->uar + SEND_DOORBELL), doorbell, __ATOMIC_SEQ_CST);
}

/* A CQE is ours once its owner bit says which lap of the ring we are on. */
static void await_completion(struct queue *queue)
{
	const struct mlx5_err_cqe *cqe = (struct mlx5_err_cqe *)&queue->cqes[queue->polled % DEPTH];
	time_t deadline = time(NULL) + TIMEOUT_SECONDS;
	uint8_t op_own;

	do {
		if (time(NULL) > deadline)
			errx(1, "no completion");
		op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);
	} while (op_own >> 4 == MLX5_CQE_INVALID ||
		 (op_own & MLX5_CQE_OWNER_MASK) != queue->polled / DEPTH % 2);

	if (op_own >> 4 == MLX5_CQE_REQ_ERR || op_own >> 4 == MLX5_CQE_RESP_ERR)
		errx(1, "WQE %u failed with syndrome %#x", be16toh(cqe->wqe_counter),
		     cqe->syndrome);
	__atomic_store_n(queue->cq_record, htobe32(++queue->polled & 0xffffff), __ATOMIC_RELEASE);
}

static void show(const char *operation, const char *text)
{
	if (strcmp(text, memory.source) != 0)
		errx(1, "%s moved the wrong bytes", operation);
	printf("%-5s \"%s\"\n", operation, text);
}

int main(void)
{
	struct queue queue = open_queue(&memory, sizeof(memory));

	post_receive(&queue, memory.received);
	post_send(&queue, MLX5_OPCODE_SEND, memory.source, NULL);
	await_completion(&queue); /* one for each side */
	await_completion(&queue);
	show("SEND", memory.received);

	post_send(&queue, MLX5_OPCODE_RDMA_WRITE, memory.source, memory.written);
	await_completion(&queue); /* the target gets none */
	show("WRITE", memory.written);

	post_send(&queue, MLX5_OPCODE_RDMA_READ, memory.read, memory.written);
	await_completion(&queue);
	show("READ", memory.read);

	close_queue(&queue);
	return 0;
}
