/* Cases that run with and without each call that the device would like to make. */
#pragma once

#include "support/harness.h"

enum sandbox {
	OPEN,
	NO_USERFAULTFD, /* as under Docker's default profile */
	NO_PTRACE,
	NO_ATTACH,
	FATAL /* a filter kills for any of those */
};

#define IN_SANDBOX(name, suffix, kind)    \
	TEST(name##suffix, .seconds = 60) \
	{                                 \
		enter_sandbox(kind);      \
		name();                   \
	}

#define SANDBOXED_TEST(name)                                   \
	static void name(void);                                \
	IN_SANDBOX(name, _, OPEN)                              \
	IN_SANDBOX(name, _without_userfaultfd, NO_USERFAULTFD) \
	IN_SANDBOX(name, _without_ptrace, NO_PTRACE)           \
	IN_SANDBOX(name, _without_attach, NO_ATTACH)           \
	IN_SANDBOX(name, _under_a_fatal_filter, FATAL)         \
	static void name(void)

void enter_sandbox(enum sandbox kind);
/* What the present sandbox, and this machine, let the device do. */
bool can_hold_threads(void);
bool can_test_pins(void);

/* Registers the range, checks that it was adopted if that is possible, and deregisters it. */
void move_beside_threads(void *start, size_t length);
/* The same without the check, for a process that may have pinned pages. */
void try_to_move(void *start, size_t length);
struct ibv_mr *register_here(void *start, size_t length);

/* Returns once a thread has set *id, and sleeps in a system call. */
void await_sleep(const _Atomic pid_t *id);
void fork_and_exit(void);
