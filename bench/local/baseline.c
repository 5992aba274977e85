/*
 * Two pretend devices that show what perftest's own loop costs. Preloaded ahead of anyverbs, they
 * leave it the set-up and replace the data path of one QP. Neither checks anything. The first only
 * completes what is posted; with BASELINE_COPIES, a WRITE also copies into the peer's memory.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/util.h"

#undef ibv_reg_mr

#define MAX_COMPLETIONS 4096

static uint64_t completions[MAX_COMPLETIONS];
static unsigned posted, polled;

/* From an address of the peer to where we have mapped it. */
static uint64_t peer_offset;
static bool peer_mapped;

static void must(bool ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(EXIT_FAILURE);
	}
}

/* A region's rkey names its file, which holds its pages and then their address. */
static int open_region(uint32_t rkey, int flags)
{
	char name[32];

	snprintf(name, sizeof(name), "/anyverbs-baseline-%u", rkey);
	int fd = shm_open(name, O_RDWR | flags, 0600);
	must(fd >= 0, name);
	if (!(flags & O_CREAT))
		shm_unlink(name);
	return fd;
}

static void share(struct ibv_mr *mr)
{
	uint64_t page = getpagesize(), start = (uintptr_t)mr->addr & ~(page - 1);
	ssize_t size = av_align_up((uintptr_t)mr->addr + mr->length, page) - start;

	mr->rkey = getpid();
	int fd = open_region(mr->rkey, O_CREAT | O_TRUNC);
	must(write(fd, av_pointer(start), size) == size, "write");
	must(write(fd, &start, sizeof(start)) == sizeof(start), "write");
	must(mmap(av_pointer(start), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) !=
		     MAP_FAILED,
	     "mmap");
	close(fd);
}

static AV_COLD void map_peer(uint32_t rkey)
{
	int fd = open_region(rkey, 0);
	uint64_t start;
	off_t size = lseek(fd, -(off_t)sizeof(start), SEEK_END);

	must(read(fd, &start, sizeof(start)) == sizeof(start), "read");
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
	must(pages != MAP_FAILED, "mmap");
	close(fd);
	peer_offset = (uintptr_t)pages - start;
	peer_mapped = true;
}

static void copy(const struct ibv_send_wr *wr)
{
	if (unlikely(!peer_mapped))
		map_peer(wr->wr.rdma.rkey);
	void *to = av_pointer(wr->wr.rdma.remote_addr + peer_offset);
	const void *from = av_pointer(wr->sg_list->addr);

	/* One store, where memcpy would make two and lose the line to the poller in between. */
	if (wr->sg_list->length == sizeof(uint64_t))
		memcpy(to, from, sizeof(uint64_t));
	else
		memcpy(to, from, wr->sg_list->length);
}

static int post_send(AV_UNUSED struct ibv_qp *qp, struct ibv_send_wr *wr,
		     AV_UNUSED struct ibv_send_wr **bad)
{
	for (; wr; wr = wr->next) {
		if (BASELINE_COPIES)
			copy(wr);
		if (wr->send_flags & IBV_SEND_SIGNALED)
			completions[posted++ % MAX_COMPLETIONS] = wr->wr_id;
	}
	return 0;
}

static int poll_cq(AV_UNUSED struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	int count = 0;

	for (; count < room && polled != posted; count++) {
		wc[count].wr_id = completions[polled++ % MAX_COMPLETIONS];
		wc[count].status = IBV_WC_SUCCESS;
	}
	return count;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned access)
{
	__typeof__(ibv_reg_mr_iova2) *real = dlsym(RTLD_NEXT, __func__);
	struct ibv_mr *mr = real(pd, addr, length, iova, access);

	pd->context->ops.post_send = post_send;
	pd->context->ops.poll_cq = poll_cq;
	if (mr && BASELINE_COPIES)
		share(mr);
	return mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}
