/* Windows, and mappings of them. */
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

static off_t pages(size_t count)
{
	return (off_t)(count * PAGE);
}

TEST_PAIR(register__bad_arguments)
{
	scif_epd_t epd = connect_pair(peer);
	char *memory = map_pages(2 * PAGE);

	assert_explained(scif_register(epd, memory + 1, PAGE, 0, READ_WRITE, 0), EINVAL,
			 "scif-misaligned");
	assert_fails(scif_register(epd, memory, PAGE + 1, 0, READ_WRITE, 0), EINVAL);
	assert_fails(scif_register(epd, memory, 0, 0, READ_WRITE, 0), EINVAL);
	assert_fails(scif_register(epd, memory, PAGE, 0, 4, 0), EINVAL);
	assert_fails(scif_register(epd, memory, PAGE, 0, READ_WRITE, SCIF_MAP_KERNEL), EINVAL);
	assert_fails(register_at(epd, memory, PAGE, 1, READ_WRITE), EINVAL);
	assert_fails(register_at(epd, memory, PAGE, -pages(1), READ_WRITE), EINVAL);
	assert_fails(register_at(epd, memory, 2 * PAGE, INT64_MAX - pages(1) + 1, READ_WRITE),
		     EINVAL);
	assert_ok(mprotect(memory, PAGE, PROT_READ));
	assert_ok(mprotect(memory + PAGE, PAGE, PROT_NONE));
	assert_fails(scif_register(epd, memory, PAGE, 0, READ_WRITE, 0), EFAULT);
	assert_fails(scif_register(epd, memory, 2 * PAGE, 0, SCIF_PROT_READ, 0), EFAULT);
	assert_fails(scif_register(epd, NULL, PAGE, 0, SCIF_PROT_READ, 0), EFAULT);
	assert_true(scif_register(epd, memory, PAGE, 0, SCIF_PROT_READ, 0) > 0);
	expect_stderr(NULL, "[scif-zero]");
	expect_stderr(NULL, "[scif-offset-range]");
}

TEST_PAIR(register__fixed_offsets_and_unregister)
{
	scif_epd_t epd = connect_pair(peer);
	char *memory = map_pages(2 * PAGE);

	assert_int_equal(register_at(epd, memory, PAGE, 0, READ_WRITE), 0);
	assert_int_equal(register_at(epd, memory, 2 * PAGE, pages(2), READ_WRITE), pages(2));
	assert_explained(register_at(epd, memory, 2 * PAGE, pages(1), READ_WRITE), EADDRINUSE,
			 "scif-overlap");
	assert_fails(scif_unregister(epd, 1, PAGE), EINVAL);
	assert_fails(scif_unregister(epd, 0, 1), EINVAL);
	assert_fails(scif_unregister(epd, 0, 0), EINVAL);
	assert_explained(scif_unregister(epd, 0, 3 * PAGE), EINVAL, "scif-cuts-window");
	assert_explained(scif_unregister(epd, pages(8), PAGE), ENXIO, "scif-no-window");
	barrier(peer);
	assert_ok(scif_writeto(epd, 0, 1, pages(3), 0));
	barrier(peer);
	assert_ok(scif_unregister(epd, 0, 8 * PAGE));
	barrier(peer);
	assert_fails(scif_vwriteto(epd, "x", 1, 0, 0), ENXIO);
	assert_fails(scif_vwriteto(epd, "x", 1, pages(2), 0), ENXIO);
	barrier(peer);
	assert_int_equal(register_at(epd, memory, 2 * PAGE, pages(1), READ_WRITE), pages(1));
}

TEST_PAIR(register__random_windows_agree_with_a_model)
{
	enum {
		PLACES = 48
	};
	scif_epd_t epd = connect_pair(peer);
	uint8_t *memory = map_pages(PLACES * PAGE), open[PLACES + 8] = {0}, theirs[PLACES + 8];

	seed_random(random_number() + is_first(peer));
	for (int round = 0; round < 100; round++) {
		for (int change = 0; change < 4; change++) {
			size_t place = random_below(PLACES);

			if (open[place])
				assert_ok(scif_unregister(epd, pages(place), PAGE));
			else
				assert_int_equal(register_at(epd, memory + place * PAGE, PAGE,
							     pages(place), READ_WRITE),
						 pages(place));
			open[place] = !open[place];
		}
		exchange(peer, open, theirs, sizeof(open));

		size_t first = random_below(PLACES), count = 1 + random_below(3);
		bool whole = !memchr(theirs + first, 0, count);

		assert_int_equal(
			scif_vreadfrom(epd, map_pages(count * PAGE), count * PAGE, pages(first), 0),
			whole ? 0 : -1);
		barrier(peer);
	}
}

/* No descriptor leads to such memory, and only root may follow /proc/self/map_files. */
static void *map_shared_unseen(size_t length)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (void *)syscall(SYS_mmap, NULL, length, PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_ANONYMOUS, -1, 0L);
}

TEST_PAIR(register__any_memory_will_do, .each = EACH_MEMORY)
{
	static char in_data[3 << 16];
	char on_stack[3 << 16];
	char *shared =
		mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	char *kinds[] = {in_data, on_stack, shared, map_shared_unseen(2 * PAGE)};
	scif_epd_t epd = connect_pair(peer);

	for (size_t i = 0; i < 4; i++) {
		char *page = kinds[i] + PAGE - (uintptr_t)kinds[i] % PAGE;

		assert_int_equal(register_at(epd, page, PAGE, 0, READ_WRITE), 0);
		barrier(peer);
		assert_ok(scif_vwriteto(epd, "hello", 6, 100, SCIF_RMA_SYNC));
		if (i == 2)
			assert_ok(scif_munmap(scif_mmap(NULL, PAGE, SCIF_PROT_READ, 0, epd, 0),
					      PAGE));
		if (i == 3 && geteuid())
			assert_explained(scif_mmap(NULL, PAGE, SCIF_PROT_READ, 0, epd, 0),
					 EOPNOTSUPP, "scif-unshared");
		barrier(peer);
		assert_string_equal(page + 100, "hello");
		assert_ok(scif_unregister(epd, 0, PAGE));
	}
}

TEST_PAIR(window__keeps_its_pages_when_the_address_is_reused, .each = EACH_MEMORY)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);
	char bytes[8];

	memcpy(w.memory, "old", 4);
	assert_ok(munmap(w.memory, PAGE));
	assert_ptr_equal(mmap(w.memory, PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 w.memory);
	barrier(peer);
	assert_ok(scif_writeto(w.epd, w.mine, 4, w.theirs + 4, SCIF_RMA_SYNC));
	assert_ok(scif_vreadfrom(w.epd, bytes, 8, w.theirs, SCIF_RMA_SYNC));
	assert_memory_equal(bytes, "old\0old", 8);
	barrier(peer);
	expect_filled(w.memory, PAGE, 0);
}

TEST_PAIR(mmap__shares_adjacent_windows, .each = EACH_MEMORY)
{
	scif_epd_t epd = connect_pair(peer);
	uint8_t *memory = map_pages(2 * PAGE), *place = map_pages(2 * PAGE);

	memory[0] = 7;
	assert_int_equal(register_at(epd, memory, PAGE, pages(1), READ_WRITE), pages(1));
	assert_int_equal(register_at(epd, memory + PAGE, PAGE, 0, READ_WRITE), 0);
	barrier(peer);
	assert_ptr_equal(scif_mmap(place, 2 * PAGE, READ_WRITE, SCIF_MAP_FIXED, epd, 0), place);
	assert_int_equal(place[PAGE], 7);
	place[5] = 9;
	barrier(peer);
	assert_int_equal(memory[PAGE + 5], 9);
	assert_fails(scif_munmap(place + 1, PAGE), EINVAL);
	assert_ok(scif_munmap(place, 2 * PAGE));
	assert_fails(msync(place, PAGE, MS_ASYNC), ENOMEM);
}

TEST_PAIR(mmap__bad_arguments)
{
	struct windows w = open_windows(peer, PAGE, SCIF_PROT_READ);

	assert_fails(scif_mmap(NULL, 0, SCIF_PROT_READ, 0, w.epd, w.theirs), EINVAL);
	assert_fails(scif_mmap(NULL, PAGE, SCIF_PROT_READ, 0, w.epd, w.theirs + 1), EINVAL);
	assert_fails(scif_mmap(NULL, PAGE, 8, 0, w.epd, w.theirs), EINVAL);
	assert_fails(scif_mmap(w.memory + 1, PAGE, SCIF_PROT_READ, SCIF_MAP_FIXED, w.epd, w.theirs),
		     EINVAL);
	assert_fails(scif_mmap(NULL, PAGE, SCIF_PROT_READ, 0, w.epd, 0), ENXIO);
	assert_fails(scif_mmap(NULL, 2 * PAGE, SCIF_PROT_READ, 0, w.epd, w.theirs), ENXIO);
	assert_fails(scif_mmap(NULL, PAGE, READ_WRITE, 0, w.epd, w.theirs), EACCES);
	assert_ptr_not_equal(scif_mmap(NULL, PAGE, SCIF_PROT_READ, 0, w.epd, w.theirs), MAP_FAILED);
}

TEST_PAIR(mmap__keeps_a_closed_window_and_its_offsets)
{
	struct windows w = open_windows(peer, 3 * PAGE, READ_WRITE);
	uint8_t *mapped = scif_mmap(NULL, 3 * PAGE, READ_WRITE, 0, w.epd, w.theirs);

	barrier(peer);
	assert_ok(scif_unregister(w.epd, w.mine, 3 * PAGE));
	barrier(peer);
	assert_fails(scif_vwriteto(w.epd, "x", 1, w.theirs, 0), ENXIO);
	mapped[0] = 1;
	assert_ok(scif_munmap(mapped + PAGE, PAGE));
	assert_ok(scif_munmap(mapped, PAGE));
	barrier(peer);
	assert_int_equal(w.memory[0], 1);
	assert_explained(register_at(w.epd, w.memory, PAGE, w.mine, READ_WRITE), EADDRINUSE,
			 "scif-lingers");
	barrier(peer);
	assert_ok(scif_munmap(mapped + 2 * PAGE, PAGE));
	barrier(peer);
	assert_int_equal(register_at(w.epd, w.memory, PAGE, w.mine, READ_WRITE), w.mine);
}

TEST_PAIR(mmap__outlives_the_connection_and_the_peer)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);
	uint8_t *mapped = scif_mmap(NULL, PAGE, READ_WRITE, 0, w.epd, w.theirs);

	barrier(peer);
	assert_ok(scif_close(w.epd));
	barrier(peer);
	mapped[0] = 1;
	barrier(peer);
	assert_int_equal(w.memory[0], 1);
	barrier(peer);
	if (!is_first(peer))
		idle_until_joined(peer);
	kill_peer(peer);
	assert_int_equal(mapped[0], 1);
	assert_ok(scif_munmap(mapped, PAGE));
}

TEST_PAIR(windows__are_on_the_other_side)
{
	scif_epd_t epd = connect_pair(peer);
	char byte = 0;

	assert_int_equal(
		is_first(peer) ? register_at(epd, map_pages(PAGE), PAGE, 0, READ_WRITE) : 0, 0);
	barrier(peer);
	if (is_first(peer))
		assert_explained(scif_vwriteto(epd, &byte, 1, 0, 0), ENXIO, "scif-wrong-side");
}

TEST_PAIR(windows__are_too_many, .env = "ANYVERBS_MEMORY=copy")
{
	scif_epd_t epd = connect_pair(peer);
	void *page = map_pages(PAGE);

	if (!is_first(peer))
		return;
	for (size_t i = 0; i < 65536; i++)
		assert_int_equal(register_at(epd, page, PAGE, pages(i), READ_WRITE), pages(i));
	assert_explained(scif_register(epd, page, PAGE, 0, READ_WRITE, 0), ENOMEM,
			 "scif-window-count");
}

TEST_PAIR(window__has_lost_its_memory, .env = "ANYVERBS_MEMORY=copy")
{
	scif_epd_t epd = connect_pair(peer);
	void *page = map_shared_unseen(PAGE);
	char byte = 0;

	assert_int_equal(register_at(epd, page, PAGE, 0, READ_WRITE), 0);
	assert_ok(syscall(SYS_mprotect, page, PAGE, PROT_NONE));
	barrier(peer);
	assert_explained(scif_vwriteto(epd, &byte, 1, 0, 0), ENXIO, "scif-window-unmapped");
}
