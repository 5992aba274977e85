/*
 * The kernel takes the remote vector in order and stops at the first fault, so nothing is copied
 * unless the target's canary is there. It reads the vector from our slot, where a revoker can take
 * the canary away.
 */
#include "memory/access/cma.h"

#include <errno.h>

#include "memory/access/copy.h"
#include "memory/access/sections.h"
#include "memory/access/views.h"
#include "os/seccomp.h"
#include "os/settings.h"
#include "os/valgrind.h"

enum {
	CANARY,
	BODY,
	FINAL_WORD
};

bool av_cma_reaches(struct av_peer *target)
{
	const struct av_memory_table *table = av_memory_table(target->arena);
	struct av_peer_memory *memory = av_peer_memory(target);

	if (target == av_self || !target->pid || !table || !table->allows_cma || !memory ||
	    av_settings()->memory == AV_MEMORY_COPY)
		return false;
	if (av_load(&memory->cma) == AV_CMA_UNTRIED)
		av_store(&memory->cma, av_call_is_safe(AV_CALL_CMA) ? AV_CMA_OPEN : AV_CMA_REFUSED);
	return av_load(&memory->cma) == AV_CMA_OPEN && !av_call_is_fatal(AV_CALL_CMA);
}

static enum av_copy_result refused(struct av_peer *target)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(target);

	if (memory)
		av_store(&memory->cma, AV_CMA_REFUSED);
	av_raise_epoch(target);
	return AV_COPY_AGAIN;
}

enum av_copy_result av_cma_copy(struct av_hazard *slot, struct av_peer *target, uint64_t address,
				void *ours, size_t length, unsigned how)
{
	const struct av_memory_table *table = av_memory_table(target->arena);
	long call = how & AV_COPY_WRITE ? SYS_process_vm_writev : SYS_process_vm_readv;
	bool word_apart = how & AV_COPY_WRITE && how & AV_COPY_ORDERED && length;
	size_t final_word = word_apart ? av_final_word(address, length) : 0;
	size_t body = length - final_word;
	char canary = 0;
	struct iovec local[] = {{&canary, 1}, {ours, length}};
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
	if (done == (long)length + 1)
		return AV_COPY_DONE;
	if (!done || !__atomic_load_n(&slot->remote[CANARY].iov_base, __ATOMIC_RELAXED))
		return AV_COPY_AGAIN;
	if (done < 0)
		return errno == ENOMEM ? AV_COPY_AGAIN : refused(target);
	return AV_COPY_FAULT;
}
