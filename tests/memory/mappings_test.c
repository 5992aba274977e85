/* munmap, mmap, mremap, madvise and malloc, on registered memory. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"
#include "writer.h"

#define LENGTH (256 * KIB)

/* glibc's own, which the sanitizers leave alone, and whose system calls pass the device by. */
void *__libc_malloc(size_t size);
void *__libc_realloc(void *memory, size_t size);
void __libc_free(void *memory);

static void map_at(void *address, size_t length, int fixed)
{
	assert_ptr_equal(mmap(address, length, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | fixed, -1, 0),
			 address);
}

static uint8_t *patterned_pages(size_t length, uint64_t seed)
{
	uint8_t *pages = map_pages(length);

	fill_pattern(pages, length, seed);
	return pages;
}

static void release_beside_a_thread(struct ibv_mr *mr)
{
	struct writer writer;

	start_writer(&writer, map_pages(page_size()), page_size());
	assert_ok(ibv_dereg_mr(mr));
	stop_writer(&writer);
}

TEST(munmap__leaves_the_region_its_old_pages, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	size_t before = pages_file_bytes();
	uint8_t *pages = patterned_pages(LENGTH, 1);
	struct ibv_mr *mr = share(rig, pages, LENGTH);

	assert_ok(munmap(pages, LENGTH));

	const uint8_t *fetched = remote_read(rig, mr, pages, LENGTH);

	map_at(pages, LENGTH, MAP_FIXED_NOREPLACE);
	expect_pattern(fetched, LENGTH, 1);
	memset(pages, 5, LENGTH);
	remote_write(rig, mr, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8);

	struct ibv_mr *fresh = share(rig, pages, LENGTH);

	remote_write(rig, mr, .seed = 2);
	expect_pattern(remote_read(rig, mr, pages, LENGTH), LENGTH, 2);
	expect_filled(pages, LENGTH, 5);
	assert_ok(ibv_dereg_mr(mr));
	expect_reachable(rig, fresh);
	assert_ok(ibv_dereg_mr(fresh));
	assert_int_equal(pages_file_bytes(), before);
}

TEST(munmap__of_the_middle_leaves_the_rest_working, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = map_pages(3 * LENGTH), *expected = patterned_pages(3 * LENGTH, 1);
	struct ibv_mr *mr = share(rig, pages, 3 * LENGTH);

	expect_reachable(rig, mr);
	map_at(pages + LENGTH, LENGTH, MAP_FIXED);
	remote_write(rig, mr, .seed = 1);
	memset(expected + LENGTH, 0, LENGTH);
	assert_memory_equal(pages, expected, 3 * LENGTH);
	assert_ok(ibv_dereg_mr(mr));
	assert_memory_equal(pages, expected, 3 * LENGTH);
}

TEST(munmap__of_our_own_buffers_does_not_crash_a_transfer, .each = EACH_MEMORY)
{
	struct endpoint *a = open_endpoint(), *b = open_endpoint();

	connect_locally(a, b);
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_ok(munmap(a->buffer, a->setup.size));
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = a->setup.size);
	perform(a, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD);
	post_receive(a);
	perform(b, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_completion(a->recv_cq, IBV_WC_SUCCESS);
}

TEST(mmap__that_fails_keeps_the_contents)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = patterned_pages(LENGTH, 1);

	share(rig, pages, LENGTH);
	assert_errno(mmap(pages, LENGTH, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED,
		     EBADF);
	assert_errno(munmap(pages + 1, LENGTH), EINVAL);
	expect_pattern(pages, LENGTH, 1);
}

TEST(mremap__moves_the_contents_and_leaves_the_region_behind, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = patterned_pages(3 * LENGTH, 1), *to = map_pages(4 * LENGTH);
	struct ibv_mr *mr = share(rig, pages + LENGTH, LENGTH);

	remote_read(rig, mr, mr->addr, LENGTH);
	assert_ptr_equal(mremap(pages, 3 * LENGTH, 4 * LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, to),
			 to);
	map_at(pages, 3 * LENGTH, MAP_FIXED);
	remote_write(rig, mr, .seed = 2);
	assert_ok(ibv_dereg_mr(mr));
	expect_pattern(to, 3 * LENGTH, 1);
	expect_filled(to + 3 * LENGTH, LENGTH, 0);
	expect_filled(pages, 3 * LENGTH, 0);
}

TEST(mremap__in_place_keeps_the_region, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = patterned_pages(3 * LENGTH, 1);
	struct ibv_mr *mr = share(rig, pages, LENGTH);

	assert_ptr_equal(mremap(pages, 3 * LENGTH, 2 * LENGTH, 0), pages);
	assert_ptr_equal(mremap(pages, 2 * LENGTH, 3 * LENGTH, MREMAP_MAYMOVE), pages);
	expect_pattern(pages, 2 * LENGTH, 1);
	expect_filled(pages + 2 * LENGTH, LENGTH, 0);
	expect_reachable(rig, mr);
}

TEST(mremap__works_on_what_release_has_left_in_pieces)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = patterned_pages(3 * LENGTH, 1);

	release_beside_a_thread(share(rig, pages + LENGTH, LENGTH));
	pages = mremap(pages, 3 * LENGTH, 40 * LENGTH, MREMAP_MAYMOVE);
	assert_true(pages != MAP_FAILED);
	expect_pattern(pages, 3 * LENGTH, 1);
}

/* A chunk above glibc's highest threshold has a mapping to itself. Returns its first page. */
#define CHUNK (33 * MIB)

static uint8_t *page_of(void *address)
{
	return (uint8_t *)address - (uintptr_t)address % page_size();
}

TEST(realloc__grows_an_adopted_chunk_into_nobody_elses_pages)
{
	struct rig rig = start_rig(NULL);
	uint8_t *chunk = __libc_malloc(CHUNK), *other = patterned_pages(LENGTH, 2);

	fill_pattern(chunk, LENGTH, 1);

	/* Rounded to pages, as a registration cache does, so that glibc's mremap finds one piece.
	 */
	struct ibv_mr *mr = share(rig, page_of(chunk), CHUNK + page_size());
	struct ibv_mr *other_mr = share(rig, other, LENGTH);

	chunk = __libc_realloc(chunk, 2 * CHUNK);
	assert_true(adopted_bytes(chunk + CHUNK, CHUNK));
	memset(chunk + CHUNK, 3, 2 * LENGTH);
	chunk[2 * CHUNK - 1] = 4;
	assert_ok(ibv_dereg_mr(mr));
	wait_until(!adopted_bytes(chunk, 2 * CHUNK));
	expect_pattern(chunk, LENGTH, 1);
	expect_filled(chunk + CHUNK, 2 * LENGTH, 3);
	assert_int_equal(chunk[2 * CHUNK - 1], 4);
	expect_pattern(other, LENGTH, 2);
	expect_reachable(rig, other_mr);
}

TEST(realloc__copes_with_a_chunk_that_is_adopted_in_part)
{
	struct rig rig = start_rig(NULL);
	uint8_t *chunk = __libc_malloc(CHUNK);
	struct ibv_mr *mr = share(rig, chunk, LENGTH);

	remote_write(rig, mr, .seed = 1);
	chunk = __libc_realloc(chunk, 2 * CHUNK);
	assert_ok(ibv_dereg_mr(mr));
	expect_pattern(chunk, LENGTH, 1);
}

/* What a registration cache does when it has not noticed a free(). */
TEST(free__unseen_and_the_address_used_again, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	size_t before = pages_file_bytes();
	uint8_t *chunk = __libc_malloc(CHUNK);
	struct ibv_mr *stale = share(rig, chunk, LENGTH), *also_stale = share(rig, chunk, MIB);

	expect_reachable(rig, also_stale);
	__libc_free(chunk);
	assert_ptr_equal(__libc_malloc(CHUNK), chunk);
	fill_pattern(chunk, MIB, 1);
	assert_ok(ibv_dereg_mr(also_stale));
	expect_pattern(chunk, MIB, 1);

	struct ibv_mr *fresh = share(rig, chunk, LENGTH);

	expect_pattern(remote_read(rig, fresh, chunk, LENGTH), LENGTH, 1);
	assert_ok(ibv_dereg_mr(stale));
	expect_reachable(rig, fresh);
	assert_ok(ibv_dereg_mr(fresh));
	assert_int_equal(pages_file_bytes(), before);
}

TEST(free__unseen_leaves_a_peer_the_old_pages_or_an_error, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *chunk = __libc_malloc(CHUNK);
	struct ibv_mr *mr = share(rig, chunk, 100);
	bool adopted = adopted_bytes(chunk, 100);

	expect_reachable(rig, mr);
	__libc_free(chunk);
	give_order(rig, ORDER(mr));
	assert_int_equal(await_outcome(rig).status,
			 adopted ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
}

TEST(madvise__dontneed_gives_zeros_and_leaves_the_region_its_old_pages, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = map_pages(2 * LENGTH);
	struct ibv_mr *mr = share(rig, pages, 2 * LENGTH);

	remote_write(rig, mr, .seed = 1);
	assert_ok(madvise(pages + LENGTH, LENGTH, MADV_DONTNEED));
	expect_pattern(pages, LENGTH, 1);
	expect_filled(pages + LENGTH, LENGTH, 0);
	assert_ok(madvise(pages, LENGTH, MADV_FREE));
	expect_pattern(remote_read(rig, mr, pages, 2 * LENGTH), 2 * LENGTH, 1);
	remote_write(rig, mr, .seed = 2);
	expect_pattern(pages, LENGTH, 2);
	expect_filled(pages + LENGTH, LENGTH, 0);
}

TEST(madvise__keeps_its_meaning_after_release)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = patterned_pages(3 * LENGTH, 1);

	release_beside_a_thread(share(rig, pages, 3 * LENGTH));
	assert_ok(madvise(pages, LENGTH, MADV_WIPEONFORK));
	assert_ok(madvise(pages + LENGTH, LENGTH, MADV_DONTNEED));
	assert_ok(madvise(pages + 2 * LENGTH, LENGTH, MADV_FREE));
	expect_pattern(pages, LENGTH, 1);
	expect_filled(pages + LENGTH, LENGTH, 0);
}

TEST(pages_file__does_not_fill_up_behind_released_pages)
{
	struct rig rig = start_rig(NULL);
	struct ibv_mr *lasting = share(rig, patterned_pages(LENGTH, 1), LENGTH);

	for (int round = 0; round < 16; round++) {
		uint8_t *pages = map_pages(4 * MIB);

		release_beside_a_thread(share(rig, pages, 4 * MIB));
		assert_ok(madvise(pages, 4 * MIB, MADV_DONTNEED));
		memset(pages, 1, 4 * MIB);
		assert_ok(munmap(pages, 4 * MIB));
		assert_int_equal(pages_file_bytes(), LENGTH);
	}
	expect_pattern(lasting->addr, LENGTH, 1);
}

static bool is_writable(void *page)
{
	return getcwd(page, page_size());
}

TEST(mprotect__does_not_stop_a_peer, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = map_pages(LENGTH);
	struct ibv_mr *mr = share(rig, pages + 16, LENGTH / 2);

	assert_ok(mprotect(pages, LENGTH, PROT_NONE));
	remote_write(rig, mr, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8);
	assert_int_equal(*(uint64_t *)remote_read(rig, mr, mr->addr, 8), 1);
	remote_write(rig, mr, .seed = 1);
	assert_ok(mprotect(pages, LENGTH, PROT_READ));
	expect_pattern(mr->addr, mr->length, 1);
}

TEST(mprotect__does_not_stop_a_request_of_ours, .each = EACH_MEMORY)
{
	struct endpoint *a = open_endpoint(), *b = open_endpoint();
	size_t size = a->setup.size;

	connect_locally(a, b);
	fill_pattern(b->buffer, size, 1);
	assert_ok(mprotect(a->buffer, size, PROT_NONE));
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = size);
	memset(b->buffer, 0, size);
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = size);
	expect_pattern(b->buffer, size, 1);
	assert_ok(mprotect(a->buffer, size, PROT_READ));
	expect_pattern(a->buffer, size, 1);
}

TEST(mprotect__outlasts_release)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = patterned_pages(3 * LENGTH, 1);
	struct ibv_mr *mr = share(rig, pages, 3 * LENGTH);

	assert_ok(mprotect(pages, LENGTH, PROT_READ));
	assert_ok(mprotect(pages + LENGTH, LENGTH, PROT_NONE));
	assert_ok(ibv_dereg_mr(mr));
	assert_false(is_writable(pages));
	assert_false(is_writable(pages + LENGTH));
	assert_ok(mprotect(pages, 2 * LENGTH, PROT_READ));
	expect_pattern(pages, 3 * LENGTH, 1);
	assert_true(is_writable(pages + 2 * LENGTH));
}

static void send_datagram(struct peer *receiver)
{
	struct endpoint *e = connect_to(receiver, .type = IBV_QPT_UD);

	barrier(receiver);
	barrier(receiver);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	barrier(receiver);
}

/* An adapter would put it in the old pages. Our engine places it when the sender exits. */
TEST(free__unseen_of_a_posted_receive_does_not_crash_the_engine)
{
	struct peer *sender = spawn(send_datagram);
	struct endpoint *e = connect_to(sender, .type = IBV_QPT_UD);
	uint8_t *chunk = __libc_malloc(CHUNK);

	post_receive(e, .local = chunk + MIB, .length = 1000,
		     .lkey = register_memory(e->pd, chunk + MIB, 1000, FULL_ACCESS)->lkey);
	barrier(sender);
	__libc_free(chunk);
	/* Or the next mapping would fill the gap. */
	syscall(SYS_mmap, page_of(chunk), CHUNK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		-1, 0);
	barrier(sender);
	barrier(sender);
	sleep_ms(200);
	assert_ok(ibv_destroy_qp(e->qp));
}
