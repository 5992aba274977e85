/* The attach way: process_vm_writev and process_vm_readv, made revocable. */
#include <errno.h>

#include "memory/access/copy.h"
#include "memory/access/reach.h"
#include "memory/access/sections.h"
#include "memory/access/views.h"
#include "memory/adopt/guard.h"
#include "os/valgrind.h"

enum {
	CANARY,
	BODY,
	FINAL_WORD
};

static enum av_cma_result refused(struct av_peer *target)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(target);

	if (memory)
		av_store(&memory->refuses_attach, true);
	av_raise_epoch(target);
	return AV_CMA_AGAIN;
}

/*
 * The kernel takes the remote vector in order and stops at the first fault, so nothing is copied
 * unless the canary is there. It reads the vector from our slot, where a revoker can take the
 * canary away.
 */
static enum av_cma_result attach(long call, struct av_hazard *slot, struct av_peer *target,
				 uint64_t address, struct iovec bytes, size_t final_word)
{
	const struct av_memory_table *table = av_memory_table(target->arena);
	uint32_t guards = atomic_load(&av_guard_count);
	size_t body = bytes.iov_len - final_word;
	char canary = 0;
	struct iovec local[] = {{&canary, 1}, bytes};
	long done = 0;

	if (!table)
		return refused(target);
	slot->remote[BODY] = (struct iovec){av_pointer(address), body};
	slot->remote[FINAL_WORD] = (struct iovec){av_pointer(address + body), final_word};
	__atomic_store_n(&slot->remote[CANARY].iov_len, 1, __ATOMIC_RELAXED);
	__atomic_store_n(&slot->remote[CANARY].iov_base, av_pointer(table->canary),
			 __ATOMIC_SEQ_CST);
	av_valgrind_mute(true);
	if (atomic_load(&slot->cut) != av_load(&slot->section))
		done = syscall(call, (long)target->pid, local, AV_COUNT(local), slot->remote,
			       AV_COUNT(slot->remote), 0L);
	av_valgrind_mute(false);
	__atomic_store_n(&slot->remote[CANARY].iov_len, 0, __ATOMIC_RELEASE);
	if (done == (long)bytes.iov_len + 1)
		return AV_CMA_DONE;
	if (!done || !__atomic_load_n(&slot->remote[CANARY].iov_base, __ATOMIC_RELAXED))
		return AV_CMA_AGAIN;
	if (done < 0)
		return errno == ENOMEM ? AV_CMA_AGAIN : refused(target);
	if (guards % 2 || guards != atomic_load(&av_guard_count))
		return AV_CMA_AGAIN;
	return AV_CMA_FAULT;
}

enum av_cma_result av_cma_write(struct av_hazard *slot, struct av_peer *target, uint64_t address,
				const void *from, size_t length, bool ordered)
{
	size_t final_word = ordered && length ? av_final_word(address, length) : 0;

	return attach(SYS_process_vm_writev, slot, target, address,
		      (struct iovec){(void *)from, length}, final_word);
}

enum av_cma_result av_cma_read(struct av_hazard *slot, struct av_peer *target, uint64_t address,
			       void *to, size_t length)
{
	return attach(SYS_process_vm_readv, slot, target, address, (struct iovec){to, length}, 0);
}
