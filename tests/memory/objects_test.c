/* Memory that is shared already: peers map the same object, and nothing moves. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"

#define LENGTH (256 * KIB)

static void *map_shared(int file, int flags)
{
	void *pages = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED | flags, file, 0);

	assert_true(pages != MAP_FAILED);
	return pages;
}

static int sized(int file)
{
	assert_ok(ftruncate(file, LENGTH));
	return file;
}

static int make_file(void)
{
	return sized(open(scratch_directory(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
}

/* A stopped target has no engine, and an atomic cannot go by CMA. */
static void add_while_we_are_stopped(struct peer *target)
{
	struct endpoint *e = connect_to(target);
	uint64_t address = hear_number(target), key = hear_number(target);

	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	kill(target->pid, SIGSTOP);
	perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = address,
		.rkey = (uint32_t)key, .compare_add = 5);
	kill(target->pid, SIGCONT);
	barrier(target);
}

static void expect_mapped_in_place(uint8_t *pages)
{
	struct rig rig = start_rig(NULL);
	struct ibv_mr *mr = share(rig, pages + 8, LENGTH - 16);

	assert_int_equal(adopted_bytes(pages, LENGTH), 0);
	assert_int_equal(remote_write(rig, mr, .seed = 1).attach_calls, 0);
	expect_reachable(rig, mr);

	struct peer *adder = spawn(add_while_we_are_stopped);
	struct endpoint *e = connect_to(adder);
	uint64_t *word = mr->addr;

	*word = 1;
	tell_number(adder, (uintptr_t)word);
	tell_number(adder, register_memory(e->pd, word, 8, FULL_ACCESS)->rkey);
	barrier(adder);
	assert_int_equal(*word, 6);
}

TEST(memfd__is_mapped_after_its_descriptor_is_closed, .seconds = 30)
{
	int file = sized(memfd_create("pool", MFD_CLOEXEC));
	void *pages = map_shared(file, 0), *twin = map_shared(file, 0);

	close(file);
	expect_mapped_in_place(pages);
	assert_memory_equal(pages, twin, LENGTH);
}

TEST(anonymous_shared_memory__is_mapped_and_stays_shared_with_a_child, .seconds = 30)
{
	uint8_t *pages = map_shared(-1, MAP_ANONYMOUS);

	expect_mapped_in_place(pages);

	pid_t child = fork();

	if (!child)
		_exit(!(pages[0] = 9));
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_int_equal(pages[0], 9);
}

TEST(sysv_segment__is_mapped_after_its_removal, .seconds = 30)
{
	int id = shmget(IPC_PRIVATE, LENGTH, 0600);
	void *pages = shmat(id, NULL, 0);

	assert_ok(shmctl(id, IPC_RMID, NULL));
	expect_mapped_in_place(pages);
}

TEST(file__that_was_mapped_unseen_is_found_by_its_descriptor, .seconds = 30)
{
	long pages =
		syscall(SYS_mmap, NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED, make_file(), 0);

	expect_mapped_in_place((uint8_t *)pages); /* NOLINT(performance-no-int-to-ptr) */
}

static bool maps_the_pool(const struct peer *requester)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/maps", requester->pid);

	char *maps = read_text(path);
	bool found = strstr(maps, "memfd:pool");

	free(maps);
	return found;
}

TEST(memfd__of_a_process_that_proc_hides_is_sent_to_the_peer)
{
	struct rig rig = start_rig(NULL);
	struct ibv_mr *mr = share(rig, map_shared(sized(memfd_create("pool", 0)), 0), LENGTH);

	assert_ok(prctl(PR_SET_DUMPABLE, 0));
	expect_reachable(rig, mr);
	wait_until(maps_the_pool(rig.requester));
	expect_reachable(rig, mr);
	assert_ok(prctl(PR_SET_DUMPABLE, 1));
}

static bool is_locked_for_others(int file)
{
	struct flock any = {.l_type = F_WRLCK};

	assert_ok(fcntl(file, F_OFD_GETLK, &any));
	return any.l_type != F_UNLCK;
}

TEST(file__keeps_the_programs_posix_locks)
{
	struct rig rig = start_rig(NULL);
	int file = make_file();

	assert_ok(fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}));

	struct ibv_mr *mr = share(rig, map_shared(file, 0), LENGTH);

	remote_write(rig, mr, .seed = 1);
	assert_ok(munmap(mr->addr, LENGTH));
	expect_pattern(remote_read(rig, mr, mr->addr, LENGTH), LENGTH, 1);
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_locked_for_others(file));
}

TEST(file__that_is_truncated_kills_nobody)
{
	struct rig rig = start_rig(NULL);
	int file = make_file();
	struct ibv_mr *mr = share(rig, map_shared(file, 0), LENGTH);

	expect_reachable(rig, mr);
	assert_ok(ftruncate(file, 0));
	give_order(rig, ORDER(mr));
	assert_int_equal(await_outcome(rig).status, IBV_WC_REM_ACCESS_ERR);
}

TEST(hugetlbfs__is_mapped, .seconds = 60)
{
	size_t length = 2 * MIB;
	int file = memfd_create("pool", MFD_CLOEXEC | MFD_HUGETLB);
	uint8_t *named = ftruncate(file, (off_t)length)
				 ? MAP_FAILED
				 : mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	assert_true(named != MAP_FAILED);
	expect_mapped_in_place(named);
	expect_mapped_in_place(mmap(NULL, length, PROT_READ | PROT_WRITE,
				    MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0));
}
