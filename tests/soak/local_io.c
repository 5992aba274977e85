/* A second thread keeps the kernel busy with a heap block, while the first registers parts of it.
 */
#include "soak/local_io.h"

#include <fcntl.h>
#include <liburing.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/board.h"
#include "support/endpoint.h"

#define BLOCK ((size_t)64 << 10)
#define FILE_BLOCKS 4
#define ALIGNMENT 4096
#define TIMEOUT_SECONDS 120

enum kind {
	DIRECT,
	AIO,
	RING,
	FIXED,
	FUTEX,
	KINDS
};

/* The regions fall anywhere in this, and so share pages with its members and with the heap. */
struct round {
	uint8_t before[1000];
	sem_t ping, pong;
	uint8_t space[BLOCK + ALIGNMENT];
	uint8_t after[BLOCK];
};

struct reader {
	enum kind kind;
	struct round *round;
	uint8_t *buffer;
	aio_context_t context;
	struct io_uring ring;
	_Atomic bool stopping;
};

static struct ibv_pd *pd;
static int file;

static void prepare(void)
{
	uint8_t *block = map_pages(BLOCK);

	pd = ibv_alloc_pd(open_device());
	file = open(".", O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);
	if (file < 0)
		fail_with("cannot open a file for direct I/O: %m");
	for (int i = 0; i < FILE_BLOCKS; i++)
		assert_int_equal(write(file, memset(block, 1 + i, BLOCK), BLOCK), BLOCK);
}

static long read_by_aio(const struct reader *reader, off_t offset)
{
	struct iocb request = {.aio_lio_opcode = IOCB_CMD_PREAD,
			       .aio_fildes = (uint32_t)file,
			       .aio_buf = (uintptr_t)reader->buffer,
			       .aio_nbytes = BLOCK,
			       .aio_offset = offset};
	struct io_event event;
	long count;

	assert_int_equal(syscall(SYS_io_submit, reader->context, 1, &(struct iocb *){&request}), 1);
	do /* the supervisor's SIGSTOP ends the wait */
		count = syscall(SYS_io_getevents, reader->context, 1, 1, &event, NULL);
	while (count < 0 && errno == EINTR);
	return count == 1 ? event.res : -1;
}

static long read_by_ring(struct reader *reader, off_t offset)
{
	struct io_uring_sqe *request = io_uring_get_sqe(&reader->ring);
	struct io_uring_cqe *completion;
	int error;

	if (reader->kind == FIXED)
		io_uring_prep_read_fixed(request, file, reader->buffer, BLOCK, offset, 0);
	else
		io_uring_prep_read(request, file, reader->buffer, BLOCK, offset);
	assert_int_equal(io_uring_submit(&reader->ring), 1);
	do
		error = io_uring_wait_cqe(&reader->ring, &completion);
	while (error == -EINTR);
	assert_ok(error);

	long result = completion->res;

	io_uring_cqe_seen(&reader->ring, completion);
	return result;
}

static void await(sem_t *semaphore)
{
	if (sem_timedwait(semaphore, &(struct timespec){time(NULL) + TIMEOUT_SECONDS, 0}))
		fail_with("a wake-up was lost: %m");
}

static void *keep_reading(void *argument)
{
	struct reader *reader = argument;
	enum kind kind = reader->kind;

	assert_ok(kind == AIO && syscall(SYS_io_setup, 1, &reader->context));
	assert_ok((kind == RING || kind == FIXED) && io_uring_queue_init(1, &reader->ring, 0));
	assert_ok(kind == FIXED &&
		  io_uring_register_buffers(&reader->ring, &(struct iovec){reader->buffer, BLOCK},
					    1));
	for (int block = 0; !reader->stopping; block = (block + 1) % FILE_BLOCKS) {
		off_t offset = block * (off_t)BLOCK;

		assert_int_equal(kind == DIRECT ? pread(file, reader->buffer, BLOCK, offset)
				 : kind == AIO  ? read_by_aio(reader, offset)
						: read_by_ring(reader, offset),
				 BLOCK);
		expect_filled(reader->buffer, BLOCK, (uint8_t)(1 + block));
		add_count(COUNTER_READS, 1);
	}
	assert_ok(kind == AIO && syscall(SYS_io_destroy, reader->context));
	if (kind == RING || kind == FIXED)
		io_uring_queue_exit(&reader->ring);
	return NULL;
}

static void *keep_answering(void *argument)
{
	struct reader *reader = argument;

	for (await(&reader->round->ping); !reader->stopping; await(&reader->round->ping))
		assert_ok(sem_post(&reader->round->pong));
	return NULL;
}

static void fork_and_look(const struct round *round)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(round->before[0] != 1 || round->after[BLOCK - 1] != 2);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

/* Forks, or else registers or deregisters a region. */
static void disturb(struct round *round, struct ibv_mr **mr)
{
	size_t start = random_below(2) ? 0 : random_below(sizeof(*round));

	if (!random_below(8)) {
		fork_and_look(round);
	} else if (*mr) {
		assert_ok(ibv_dereg_mr(*mr));
		*mr = NULL;
	} else {
		*mr = register_memory(pd, (uint8_t *)round + start,
				      1 + random_below(sizeof(*round) - start), FULL_ACCESS);
	}
}

void run_local_io(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct round *round = malloc(sizeof(*round));
	struct reader reader = {.kind = random_below(KINDS), .round = round};
	struct ibv_mr *regions[2] = {NULL, NULL};
	pthread_t thread;

	pthread_once(&once, prepare);
	assert_non_null(round);
	reader.buffer = round->space + -(uintptr_t)round->space % ALIGNMENT;
	round->before[0] = 1;
	round->after[BLOCK - 1] = 2;
	assert_ok(sem_init(&round->ping, 1, 0) || sem_init(&round->pong, 1, 0));
	disturb(round, &regions[0]);
	assert_ok(pthread_create(&thread, NULL,
				 reader.kind == FUTEX ? keep_answering : keep_reading, &reader));
	for (int step = 0; step < 8; step++) {
		disturb(round, &regions[random_below(2)]);
		if (reader.kind != FUTEX)
			continue;
		assert_ok(sem_post(&round->ping));
		await(&round->pong);
		add_count(COUNTER_WAKE_UPS, 1);
	}
	reader.stopping = true;
	assert_ok(sem_post(&round->ping) || pthread_join(thread, NULL));
	for (int i = 0; i < 2; i++)
		assert_ok(regions[i] && ibv_dereg_mr(regions[i]));
	free(round);
}
