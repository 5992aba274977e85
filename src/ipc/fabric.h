/* The directory of processes on this host, and the numbers that they share. There is no daemon. */
#pragma once

#include <sys/types.h>

#include "os/util.h"

#define AV_MAX_MEMBERS 4096
#define AV_NUMBERS_PER_BLOCK 256
#define AV_NUMBER_BLOCKS 65536

/* One life of one process. Never 0; modulo AV_MAX_MEMBERS it is unique among the living. */
typedef uint32_t av_member_id;

/*
 * Joins on the first call in a process, and again in a forked child; starts the engine. Returns 0,
 * or an errno after one line on stderr. The rest of ipc/ needs a successful join.
 */
int av_fabric_join(void);
/* Whether we joined, and the program has since closed our descriptors. */
bool av_fabric_lost(void);

/* Where the fabric is. These work without joining. */

/* Carries the credential by which a program that is no longer root finds root's fabric. */
#define AV_KEY_VARIABLE "ANYVERBS_FABRIC_KEY"

/* The fabric's directory, for messages. Its files may lie deeper. */
const char *av_fabric_directory(void);
/* These three make a directory if it is missing, and return 0, or an errno after one line on
 * stderr.
 */
int av_fabric_prepare(void);
/* One that only the present user can write to. */
int av_private_directory(char *path, size_t size);
int av_check_private_directory(const char *path);
/* The value for AV_KEY_VARIABLE; false if the fabric has no key, or cannot be made. */
bool av_fabric_credential(char *text, size_t size);
/* Before root is dropped: keeps the fabric, --report and --pcap within reach, also across exec. */
void av_fabric_keep_access(void);

/*
 * For a socket that any user can reach. These two read no settings. The token shows that we have
 * the key, but does not give it away; it is 0 without one.
 */
uint64_t av_fabric_token(void);
bool av_fabric_knows_user(uid_t user);
/* Tells fabrics apart, whatever their paths. Needs a join. Returns 0 or an errno. */
int av_fabric_identify(uint64_t *device, uint64_t *inode);

av_member_id av_fabric_self(void);
/* A stopped process is alive. Costs a system call. */
bool av_fabric_alive(av_member_id member);
/* Fills members with the living, and returns how many. */
size_t av_fabric_members(av_member_id members[AV_MAX_MEMBERS]);
/* Also answers for the dead, until their place is reused. */
bool av_fabric_describe(av_member_id member, int *pid, char name[16]);
/* Its host in a cluster, whose hosts share one fabric. */
unsigned av_fabric_host(av_member_id member);

/*
 * A table that all members share, zero when new and cleared with the fabric. Its users must cope
 * with a death at any instruction. Each call maps it anew, until exit or fork. NULL with errno.
 * One whose name begins with "kept-" lasts as long as the directory, even across versions.
 */
void *av_fabric_map_table(const char *name, size_t size);
/* A new descriptor of such a table, for its locks. -1 with errno. */
int av_fabric_open_table(const char *name);
/* Copies a part of one, or gives zeros if nobody has made it. Needs no join, and keeps errno. */
void av_fabric_read_table(const char *name, size_t offset, void *to, size_t size);

/*
 * Queue numbers have 24 bits and come in blocks, which are reused as late as possible. Block 0 and
 * the last block are never handed out. av_block_claim returns 0 when none is left.
 *
 * All fabrics have the same LIDs and GIDs. So each starts at a random block, or else the number of
 * a QP in another fabric would lead to one of ours.
 */
uint32_t av_block_claim(void);
/* The block at which this fabric started. */
uint32_t av_block_first(void);
void av_block_release(uint32_t block);
/* The last member that claimed the block, which may since have released it or died; else 0. */
av_member_id av_block_owner(uint32_t block);
