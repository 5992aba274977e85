/* Memory that the program takes away, by deregistering, freeing or unmapping it. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/site.h"
#include "diag/watch/check/heap.h"
#include "diag/watch/check/state.h"

/* A region's object.watch. */
struct region {
	struct av_interval range;
	uint32_t key;
	bool peers_may_write;
	uint64_t lost_start, lost_end; /* the latest run that was unmapped */
};

struct loss {
	uint64_t start, end;
	uint32_t key;
};

static struct av_interval *regions;
static bool any_lost, heap_watched;

static uint32_t plain_key(uint32_t key)
{
	return key & ~AV_KEY_REMOTE_BIT;
}

void av_regions_add(struct av_mr *mr)
{
	bool pinned = !(mr->access & IBV_ACCESS_ON_DEMAND) && mr->ibv.length != SIZE_MAX;
	struct region *region = pinned ? calloc(1, sizeof(*region)) : NULL;

	if (!region)
		return;
	region->key = mr->key;
	region->peers_may_write = mr->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |
						IBV_ACCESS_MW_BIND);
	region->range.start = (uintptr_t)mr->ibv.addr;
	region->range.end = region->range.start + mr->ibv.length;
	mr->object.watch = region;
	av_check_lock();
	av_interval_insert(&regions, &region->range);
	av_check_unlock();
}

static void withdraw(const struct av_withdrawal *withdrawal, struct av_finding *finding)
{
	av_sends_withdraw(withdrawal, finding);
	av_fetches_withdraw(withdrawal);
	av_receives_withdraw(withdrawal, finding);
}

void av_regions_remove(struct av_mr *mr, bool leaked)
{
	struct region *region = mr->object.watch;
	struct av_finding finding = {0};

	av_losses_report();
	av_check_lock();
	av_losses_withdraw(mr->key);
	withdraw(&(struct av_withdrawal){(uintptr_t)mr->ibv.addr,
					 (uintptr_t)mr->ibv.addr + mr->ibv.length, mr->key,
					 "a region was deregistered", av_call_site},
		 &finding);
	if (region)
		av_interval_remove(&regions, &region->range);
	mr->object.watch = NULL;
	if (leaked)
		finding.cause.code = AV_NO_CAUSE;
	av_check_conclude(&finding);
	free(region);
}

static bool has_lost(struct av_interval *range, void *argument)
{
	const struct region *region = av_container(range, struct region, range);
	const struct loss *use = argument;

	return region->key == use->key && region->lost_start < use->end &&
	       use->start < region->lost_end;
}

uint64_t av_regions_locate(const struct ibv_sge *sge, struct av_finding *finding)
{
	const struct av_key_entry *entry = av_key_entry(av_arena, sge->lkey);

	if (!entry || !sge->length || !plain_key(sge->lkey) ||
	    av_acquire(&entry->live_key) != plain_key(sge->lkey) || entry->kind != AV_KEY_REGION ||
	    entry->access & IBV_ACCESS_ON_DEMAND || entry->length == SIZE_MAX)
		return 0;
	uint64_t offset = sge->addr - entry->start;
	struct loss use = {entry->address + offset, entry->address + offset + sge->length,
			   plain_key(sge->lkey)};

	if (offset > entry->length || sge->length > entry->length - offset)
		return 0;
	if (likely(!any_lost) || !av_interval_find(regions, use.start, use.end, has_lost, &use))
		return use.start;
	av_refuse(&finding->cause, STALE_REGION, sge->lkey, sge->addr, sge->length);
	finding->is_bug = true;
	return 0;
}

static bool lets_peers_write(struct av_interval *range, void *argument AV_UNUSED)
{
	return av_container(range, struct region, range)->peers_may_write;
}

bool av_regions_let_peers_write(uint64_t address, uint64_t length)
{
	return av_interval_find(regions, address, address + length, lets_peers_write, NULL);
}

static bool is_mapped(uint64_t address, uint64_t length)
{
	uint64_t first = address - address % (uint64_t)getpagesize();
	int saved_errno = errno;
	bool mapped = !syscall(SYS_msync, first, address + length - first, MS_ASYNC);

	errno = saved_errno;
	return mapped;
}

/* Unless free tells us, it may have given a block back to the kernel unseen. */
bool av_regions_may_read(uint64_t address, uint64_t length)
{
	return heap_watched || is_mapped(address, length);
}

static bool mark_lost(struct av_interval *range, void *argument)
{
	struct region *region = av_container(range, struct region, range);
	const struct av_withdrawal *loss = argument;
	bool joins = region->lost_end >= loss->start && loss->end >= region->lost_start;

	region->lost_start = joins ? AV_MIN(region->lost_start, loss->start) : loss->start;
	region->lost_end = joins ? AV_MAX(region->lost_end, loss->end) : loss->end;
	av_losses_publish(region->key, region->lost_start, region->lost_end, loss);
	any_lost = true;
	return false;
}

/* Whether the range overlaps a region. */
static bool take_away(const struct av_withdrawal *withdrawal, bool by_free,
		      struct av_finding *finding)
{
	av_check_lock();
	bool registered = av_interval_find(regions, withdrawal->start, withdrawal->end, NULL, NULL);

	heap_watched |= by_free;
	if (registered)
		withdraw(withdrawal, finding);
	av_check_unlock();
	return registered;
}

/*
 * A block that stays in the heap keeps its pages: a cached registration of it is still good, but a
 * message would land in whatever is allocated there next. Unmapped pages are the other way round.
 */
static void lock_and_judge(const struct av_withdrawal *withdrawal, bool unmapped,
			   struct av_finding *finding)
{
	struct av_withdrawal loss = *withdrawal;

	if (unmapped) {
		loss.site = loss.site ? av_site_keep(loss.site) : av_site_of_program();
		av_losses_watch();
	}
	av_check_lock();
	if (unmapped) {
		av_interval_find(regions, loss.start, loss.end, mark_lost, &loss);
		finding->is_bug &= !finding->of_receive;
	}
}

void av_check_free(void *block, size_t length, void (*release)(void *block), const void *site)
{
	const struct av_withdrawal withdrawal = {(uintptr_t)block, (uintptr_t)block + length, 0,
						 "memory was freed", site};
	struct av_finding finding = {0};
	bool registered = take_away(&withdrawal, true, &finding);

	release(block);
	if (!registered)
		return;
	lock_and_judge(&withdrawal, !is_mapped(withdrawal.start, length), &finding);
	av_check_conclude(&finding);
}

static void unmapping(uint64_t address, uint64_t length)
{
	const struct av_withdrawal withdrawal = {address, address + length, 0,
						 "memory was unmapped", NULL};
	struct av_finding finding = {0};

	if (!av_check_watches_heap() || !take_away(&withdrawal, false, &finding))
		return;
	lock_and_judge(&withdrawal, true, &finding);
	av_check_conclude_elsewhere(&finding);
}

void av_regions_start(void)
{
	av_losses_start();
	av_on_unmap(unmapping);
}

void av_regions_forget(void)
{
	regions = NULL;
	any_lost = false;
}
