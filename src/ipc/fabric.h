/* The directory of processes on this host, and the numbers that they share. There is no daemon. */
#pragma once

#include "os/util.h"

/* Changes with any layout or message that two processes share. */
#define AV_FABRIC_VERSION 1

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

/* These two work without joining. The check makes the directory if it is missing, and returns 0, or
 * an errno after one line on stderr. */
const char *av_fabric_directory(void);
int av_fabric_check_directory(const char *path);

av_member_id av_fabric_self(void);
/* A stopped process is alive. Costs a system call. */
bool av_fabric_alive(av_member_id member);
/* Fills members with the living, and returns how many. */
size_t av_fabric_members(av_member_id members[AV_MAX_MEMBERS]);
/* Also answers for the dead, until their place is reused. */
bool av_fabric_describe(av_member_id member, int *pid, char name[16]);

/*
 * A table that all members share, zero when new and cleared with the fabric. Its users must cope
 * with a death at any instruction. Each call maps it anew, until exit or fork. NULL with errno.
 * One whose name begins with "kept-" lasts as long as the directory, even across versions.
 */
void *av_fabric_map_table(const char *name, size_t size);

/*
 * Queue numbers have 24 bits and come in blocks, which are reused as late as possible. Block 0 and
 * the last block are never handed out. av_block_claim returns 0 when none is left.
 */
uint32_t av_block_claim(void);
void av_block_release(uint32_t block);
/* The last member that claimed the block, which may since have released it or died; else 0. */
av_member_id av_block_owner(uint32_t block);
