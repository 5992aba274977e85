/*
 * A peer's use of a region whose memory has gone. On one host the requester serves itself, so the
 * owner publishes its losses, and the requester marks the one that it meets. The owner reports it,
 * since only the owner can name the call that took the memory.
 */
#include "diag/watch/check/losses.h"

#include "device/request.h"
#include "diag/watch/check/state.h"
#include "diag/watch/evidence.h"
#include "os/clock.h"

#define LOOK_INTERVAL (100 * AV_MILLISECOND)

static void look(struct av_timer *expired);

static struct av_loss_table *own;
static struct av_timer timer = {.expired = look};
static unsigned published;
static struct withdrawn {
	const char *act;
	const void *site;
} withdrawals[AV_LOSSES];

static size_t index_of(char *arena, const struct av_key_entry *entry)
{
	return (size_t)(entry - av_key_table(arena)->entries) % AV_LOSSES;
}

void av_losses_start(void)
{
	own = av_arena_alloc(sizeof(*own));
}

void av_losses_publish(uint32_t key, uint64_t start, uint64_t end,
		       const struct av_withdrawal *withdrawal)
{
	const struct av_key_entry *entry = av_key_entry(av_arena, key);

	if (!own || !entry)
		return;

	size_t index = index_of(av_arena, entry);
	struct av_loss *loss = &own->losses[index];

	if (av_load(&loss->used))
		return;
	published += !atomic_exchange(&loss->key, 0);
	av_store(&loss->start, start);
	av_store(&loss->end, end);
	av_release(&loss->key, key);
	withdrawals[index] = (struct withdrawn){withdrawal->act, withdrawal->site};
	av_release(&av_arena_header(av_arena)->root[AV_ROOT_LOSSES], av_arena_offset(own));
}

void av_losses_watch(void)
{
	av_timer_arm(&timer, av_now() + LOOK_INTERVAL);
}

void av_losses_withdraw(uint32_t key)
{
	const struct av_key_entry *entry = published ? av_key_entry(av_arena, key) : NULL;
	struct av_loss *loss = entry ? &own->losses[index_of(av_arena, entry)] : NULL;

	if (loss && av_load(&loss->key) == key) {
		av_store(&loss->key, 0);
		published--;
	}
}

void av_check_remote_use(char *arena, const struct av_key_use *use, av_member_id member)
{
	struct av_loss_table *table = av_arena_root(arena, AV_ROOT_LOSSES, sizeof(*table));
	const struct av_key_entry *entry = table ? av_key_entry(arena, use->key) : NULL;

	if (likely(!entry) || !use->length)
		return;

	uint64_t address = entry->address + (use->start - entry->start);
	uint32_t key =
		entry->kind == AV_KEY_REGION ? use->key & ~AV_KEY_REMOTE_BIT : entry->region_key;
	const struct av_key_entry *region = av_key_entry(arena, key);
	struct av_loss *loss = region ? &table->losses[index_of(arena, region)] : NULL;

	if (!loss || av_acquire(&loss->key) != key || address >= av_load(&loss->end) ||
	    address + use->length <= av_load(&loss->start) || av_load(&loss->used))
		return;
	av_store(&loss->use_address, address);
	av_store(&loss->use_length, (uint32_t)use->length);
	av_store(&loss->use_access, use->access);
	av_store(&loss->use_qp, use->qp_number);
	av_store(&loss->use_member, member);
	av_release(&loss->used, key);
	av_release(&table->any_used, true);
}

/* Not afterwards: by then the owner may have seen the data, and unmapped its buffer rightly. */
void av_check_starting(struct av_qp *qp, const struct av_wqe *wqe)
{
	const struct ibv_send_wr *wr = &wqe->wr;

	if (!av_opcode_in(wr->opcode, AV_WRITES | AV_FETCHES) || wqe->deferred_error.code ||
	    av_load(&qp->state) != IBV_QPS_RTS)
		return;

	bool is_atomic = av_opcode_in(wr->opcode, AV_ATOMICS);
	av_member_id member = qp->route.dest_port
				      ? av_block_owner((qp->attr.dest_qp_num & AV_NUMBER_MASK) /
						       AV_NUMBERS_PER_BLOCK)
				      : 0;
	struct av_peer *peer = member ? av_peer_get(member) : NULL;
	struct av_key_use use = {
		.key = is_atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey,
		.qp_number = qp->ibv.qp_num,
		.access = is_atomic                        ? IBV_ACCESS_REMOTE_ATOMIC
			  : wr->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
							   : IBV_ACCESS_REMOTE_WRITE,
		.start = is_atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr,
		.length = wqe->length};

	if (!peer)
		return;
	if (av_acquire(&peer->state) == AV_PEER_UP)
		av_check_remote_use(peer->arena, &use, av_fabric_self());
	av_peer_put(peer);
}

static void report(struct av_loss *loss, uint32_t key, struct withdrawn withdrawal)
{
	uint32_t access = av_load(&loss->use_access);
	AV_TEXT(what, 128);
	AV_TEXT(evidence, 192);

	av_text_add(&what, "%s while a peer still used it", withdrawal.act);
	av_text_add(&evidence, "%s from ",
		    access & IBV_ACCESS_REMOTE_ATOMIC ? "An atomic"
		    : access & IBV_ACCESS_REMOTE_READ ? "An RDMA READ"
						      : "An RDMA WRITE");
	av_text_add_qp(&evidence, av_load(&loss->use_qp), av_load(&loss->use_member));
	av_text_add(&evidence, " reached them afterwards.");
	av_report(&(struct av_report){.severity = AV_ERROR,
				      .cause = &(struct av_cause){AV_CAUSE_STALE_REGION,
								  {key, av_load(&loss->use_address),
								   av_load(&loss->use_length)}},
				      .what = what.data,
				      .evidence = evidence.data,
				      .site = withdrawal.site,
				      .finding = true});
}

void av_losses_report(void)
{
	if (!own || !atomic_exchange(&own->any_used, false))
		return;
	for (size_t i = 0; i < AV_LOSSES; i++) {
		uint32_t key = av_acquire(&own->losses[i].used);

		if (!key)
			continue;
		av_check_lock();
		struct withdrawn withdrawal = withdrawals[i];

		av_losses_withdraw(key);
		av_check_unlock();
		if (withdrawal.act)
			report(&own->losses[i], key, withdrawal);
		av_release(&own->losses[i].used, 0);
	}
}

static void look(struct av_timer *expired AV_UNUSED)
{
	pthread_mutex_lock(&av_device_lock);
	av_losses_report();
	pthread_mutex_unlock(&av_device_lock);
	av_check_lock();
	bool again = published;

	av_check_unlock();
	if (again)
		av_losses_watch();
}

void av_losses_forget(void)
{
	own = NULL;
	published = 0;
	timer = (struct av_timer){.expired = look};
}
