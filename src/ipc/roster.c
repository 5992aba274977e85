/*
 * The roster: one shared file that lists the members and the owners of number blocks.
 *
 * Locks on its bytes say who lives. They belong to an open file that only a mapping keeps open, so
 * they last exactly as long as the process image: closing descriptors does not drop them, no forked
 * child inherits them, and they mean the same in every PID namespace. Where locks belong to
 * the process instead (os/file_lock.h), the file stays open, and no descriptor of it is closed.
 * It also stays open on overlayfs and FUSE.
 *
 *   PRESENCE_BYTE     shared by all members; whoever gets it alone clears what a dead fabric left
 *   PLACE_BYTES + n   held by the occupant of place n
 *   LIFE_BYTES + id   held by that member, from the moment that it accepts connections
 */
#include "ipc/roster.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/directory.h"
#include "ipc/location.h"
#include "os/clock.h"
#include "os/cluster.h"
#include "os/descriptor.h"
#include "os/file_lock.h"
#include "os/lock.h"
#include "os/say.h"

enum {
	PRESENCE_BYTE = 0,
	PLACE_BYTES = 2,
	LIFE_BYTES = 2 * AV_MAX_MEMBERS,
	TIMEOUT_SECONDS = 10,
	LIVING_PER_SWEEP = 4,
	LARGEST_RESERVED_TABLE = 1 << 20,
};

#define FUSE_MAGIC 0x65735546
#define RELEASED (UINT32_C(1) << 31)
#define LIVES_PER_PLACE (RELEASED / AV_MAX_MEMBERS - 1)

struct place {
	_Atomic av_member_id id;
	_Atomic av_member_id swept; /* equals id once that member is known to be dead */
	_Atomic int pid;
	_Atomic unsigned host;
	_Atomic char name[16];
};

struct roster {
	_Atomic uint32_t version; /* first in every version; 0 until the file is ready */
	uint32_t first_block;
	_Atomic uint32_t next_place, next_block, next_sweep;
	struct place places[AV_MAX_MEMBERS];
	_Atomic uint32_t blocks[AV_NUMBER_BLOCKS]; /* the owner, with RELEASED */
};

static struct roster *roster;
static av_member_id self;
static int holder_fd = -1;         /* holds our locks; as a rule open only while joining */
static _Atomic int asking_fd = -1; /* holds none, and so sees ours too */

static bool is_contention(int error)
{
	return error == EAGAIN || error == EACCES;
}

/* Reserving the space turns a full file system into an error here, not a SIGBUS later. */
static int reserve(int fd, size_t size)
{
	struct stat status;

	if (size <= LARGEST_RESERVED_TABLE && fallocate(fd, 0, 0, (off_t)size) && errno == ENOSPC)
		return ENOSPC;
	if (fstat(fd, &status) || ((size_t)status.st_size < size && ftruncate(fd, (off_t)size)))
		return errno;
	return 0;
}

static uint32_t random_block(void)
{
	uint32_t random = (uint32_t)av_now();

	syscall(SYS_getrandom, &random, sizeof(random), GRND_NONBLOCK);
	return 1 + random % (AV_NUMBER_BLOCKS - 2);
}

static int found_fabric(int fd)
{
	uint32_t version = AV_FABRIC_VERSION, block = random_block();

	if (ftruncate(fd, 0))
		return errno;
	av_directory_clear();

	int error = reserve(fd, sizeof(*roster));

	if (!error && pwrite(fd, &block, sizeof(block), offsetof(struct roster, first_block)) < 0)
		error = errno;
	if (!error && pwrite(fd, &version, sizeof(version), 0) < 0)
		error = errno;
	return error;
}

/* Returns 0, EAGAIN while another process founds or removes this fabric, or another errno. */
static int try_presence(int fd, uint32_t *version)
{
	struct stat status;
	bool alone = av_lock_byte(fd, F_WRLCK, PRESENCE_BYTE);

	if (!alone && !av_lock_byte(fd, F_RDLCK, PRESENCE_BYTE))
		return is_contention(errno) ? EAGAIN : errno;
	if (fstat(fd, &status) || !status.st_nlink)
		return EAGAIN;
	if (alone) {
		int error = found_fabric(fd);

		if (error)
			return error;
		av_lock_byte(fd, F_RDLCK, PRESENCE_BYTE);
	}
	return pread(fd, version, sizeof(*version), 0) == sizeof(*version) && *version ? 0 : EAGAIN;
}

static int take_presence(void)
{
	uint64_t deadline = av_now() + TIMEOUT_SECONDS * AV_SECOND;
	uint32_t version = 0;
	unsigned round = 0;
	int error;

	do {
		av_descriptor_drop(&holder_fd, AV_FD_ROSTER);
		av_back_off(&round);
		error = av_location_settle();
		if (error)
			return error;
		holder_fd =
			av_descriptor_claim(av_directory_open(AV_ROSTER_FILE, true), AV_FD_ROSTER);
		error = holder_fd < 0 ? errno : try_presence(holder_fd, &version);
	} while ((error == EAGAIN || error == ENOENT) && av_now() < deadline);

	const char *directory = av_fabric_directory();

	if (error) {
		av_say(AV_ERROR, "cannot join the fabric in %s: %s", directory,
		       error == EAGAIN ? "a stopped process is still setting it up"
				       : strerror(error));
	} else if (version != AV_FABRIC_VERSION) {
		av_say(AV_ERROR,
		       "the fabric in %s is in use by another version of anyverbs (layout %x, ours is %x); choose another with --fabric",
		       directory, version, AV_FABRIC_VERSION);
		error = EPROTO;
	}
	return error;
}

static bool is_dead(int roster_fd)
{
	struct stat status;

	return av_lock_byte(roster_fd, F_WRLCK, PRESENCE_BYTE) && !fstat(roster_fd, &status) &&
	       status.st_nlink;
}

static void sweep(struct place *place)
{
	av_member_id id = place->id;

	if (id != place->swept) {
		av_directory_unbind(id);
		place->swept = id;
	}
}

/*
 * Holding a place for a moment proves that its occupant is dead, not just still joining. The kernel
 * walks all locks for each try, so in a large fabric each newcomer does only a part.
 */
static void sweep_dead_members(void)
{
	uint32_t index = roster->next_sweep, living = 0;

	for (uint32_t step = 0; step < AV_MAX_MEMBERS && living < LIVING_PER_SWEEP; step++) {
		index = (index + 1) % AV_MAX_MEMBERS;

		struct place *place = &roster->places[index];

		if (place->id == place->swept)
			continue;
		if (av_lock_byte(holder_fd, F_WRLCK, PLACE_BYTES + index)) {
			sweep(place);
			av_lock_byte(holder_fd, F_UNLCK, PLACE_BYTES + index);
		} else {
			living++;
		}
	}
	roster->next_sweep = index;
}

static bool take_place(void)
{
	for (uint32_t tries = 0; tries < 2 * AV_MAX_MEMBERS; tries++) {
		uint32_t index = roster->next_place++ % AV_MAX_MEMBERS;
		struct place *place = &roster->places[index];
		char name[sizeof(place->name)] = {0};

		if (!av_lock_byte(holder_fd, F_WRLCK, PLACE_BYTES + index))
			continue;
		sweep(place);
		self = (place->id / AV_MAX_MEMBERS % LIVES_PER_PLACE + 1) * AV_MAX_MEMBERS + index;
		place->id = self;
		place->pid = getpid();
		place->host = av_cluster()->host;
		(void)snprintf(name, sizeof(name), "%s", program_invocation_short_name);
		for (size_t i = 0; i < sizeof(name); i++)
			av_store(&place->name[i], name[i]);
		return true;
	}
	return false;
}

static int open_for_asking(void)
{
	return av_descriptor_claim(av_directory_open(AV_ROSTER_FILE, false), AV_FD_ROSTER);
}

int av_roster_enter(void)
{
	int error = take_presence();
	const char *directory = av_fabric_directory();

	if (error)
		return error;
	roster = av_map_shared(holder_fd, sizeof(*roster));
	if (roster)
		asking_fd = open_for_asking();
	if (asking_fd < 0) {
		error = errno;
		av_say(AV_ERROR, "cannot join the fabric in %s: %s", directory, strerror(error));
		return error;
	}
	sweep_dead_members();
	av_directory_remove_siblings(is_dead);
	if (take_place())
		return 0;
	av_say(AV_ERROR,
	       "the fabric in %s already has %d processes, which is the limit; start another with --fabric",
	       directory, AV_MAX_MEMBERS);
	return EUSERS;
}

/* These file systems map the file that lies beneath, and let go of the one that was opened. */
static bool mapping_keeps_open(int fd)
{
	struct statfs system;

	return !fstatfs(fd, &system) && system.f_type != OVERLAYFS_SUPER_MAGIC &&
	       system.f_type != FUSE_MAGIC;
}

int av_roster_announce(void)
{
	if (!av_lock_byte(holder_fd, F_WRLCK, (off_t)LIFE_BYTES + self))
		return errno;
	if (!av_locks_belong_to_process() && mapping_keeps_open(holder_fd))
		av_descriptor_drop(&holder_fd, AV_FD_ROSTER);
	return 0;
}

void av_roster_forget(void)
{
	int fd = atomic_exchange(&asking_fd, -1);

	av_descriptor_drop(&fd, AV_FD_ROSTER);
	av_descriptor_drop(&holder_fd, AV_FD_ROSTER);
	roster = NULL;
	self = 0;
	av_location_release();
}

void av_roster_leave(void)
{
	av_unmap_shared(roster, sizeof(*roster));
	av_roster_forget();
}

av_member_id av_fabric_self(void)
{
	return self;
}

bool av_fabric_alive(av_member_id member)
{
	if (!member || !roster)
		return false;

	const struct place *place = &roster->places[member % AV_MAX_MEMBERS];

	if (place->id != member || place->swept == member)
		return false;

	if (member == self && av_locks_belong_to_process())
		return true;

	int fd = asking_fd;

	if (!av_descriptor_is_ours(fd, AV_FD_ROSTER))
		asking_fd = fd = open_for_asking();
	/* If the test fails, count it as alive: a dead member's numbers go to others. */
	return av_byte_is_locked(fd, (off_t)LIFE_BYTES + member) != 0;
}

size_t av_fabric_members(av_member_id members[AV_MAX_MEMBERS])
{
	size_t count = 0;

	for (uint32_t index = 0; roster && index < AV_MAX_MEMBERS; index++) {
		av_member_id id = roster->places[index].id;

		if (av_fabric_alive(id))
			members[count++] = id;
	}
	return count;
}

bool av_fabric_describe(av_member_id member, int *pid, char name[16])
{
	if (!member || !roster)
		return false;

	const struct place *place = &roster->places[member % AV_MAX_MEMBERS];

	*pid = place->pid;
	for (size_t i = 0; i < sizeof(place->name); i++)
		name[i] = place->name[i];
	name[sizeof(place->name) - 1] = '\0';
	return place->id == member;
}

unsigned av_fabric_host(av_member_id member)
{
	return roster ? roster->places[member % AV_MAX_MEMBERS].host % AV_MAX_HOSTS : 0;
}

int av_fabric_open_table(const char *name)
{
	char file[NAME_MAX];

	(void)snprintf(file, sizeof(file), AV_TABLE_PREFIX "%s", name);
	return av_directory_open(file, true);
}

void *av_fabric_map_table(const char *name, size_t size)
{
	int fd = av_fabric_open_table(name);

	if (fd < 0)
		return NULL;
	errno = reserve(fd, size);

	void *table = errno ? NULL : av_map_shared(fd, size);

	av_close(fd);
	return table;
}

static bool is_claimable(uint32_t block)
{
	return block && block < AV_NUMBER_BLOCKS - 1;
}

uint32_t av_block_claim(void)
{
	av_member_id living = self;
	uint32_t start = roster->first_block + roster->next_block++;

	for (uint32_t step = 0; step < AV_NUMBER_BLOCKS; step++) {
		uint32_t block = (start + step) % AV_NUMBER_BLOCKS;
		uint32_t owner = roster->blocks[block];

		if (!is_claimable(block) || owner == living || owner == self)
			continue;
		if (!(owner & RELEASED) && av_fabric_alive(owner)) {
			living = owner;
		} else if (atomic_compare_exchange_strong(&roster->blocks[block], &owner, self)) {
			roster->next_block += step;
			return block;
		}
	}
	return 0;
}

uint32_t av_block_first(void)
{
	return roster ? roster->first_block : 0;
}

void av_block_release(uint32_t block)
{
	uint32_t owner = self;

	if (roster && is_claimable(block))
		atomic_compare_exchange_strong(&roster->blocks[block], &owner, self | RELEASED);
}

av_member_id av_block_owner(uint32_t block)
{
	return roster && is_claimable(block) ? av_acquire(&roster->blocks[block]) & ~RELEASED : 0;
}
