/*
 * Near misses of keys and addresses. Each guess is made only if undoing the supposed mistake leads
 * to a real key or into a real region. Entries may change while they are read, which can spoil a
 * guess and nothing else.
 */
#include <inttypes.h>

#include "diag/watch/evidence.h"
#include "os/clock.h"

#define CAUSES_PER_ROLE (AV_CAUSE_RKEY_UNKNOWN - AV_CAUSE_LKEY_UNKNOWN)
#define PLACEHOLDER_RKEY 0xff
#define HIGH_HALF (UINT64_C(0xffffffff) << 32)

struct use {
	char *arena;
	enum av_key_role role;
	uint32_t key;
	uint64_t address, length;
};

static bool is_window(const struct av_key_entry *entry)
{
	return entry->kind == AV_KEY_WINDOW_1 || entry->kind == AV_KEY_WINDOW_2;
}

static bool holds(const struct av_key_entry *entry, uint64_t address, uint64_t length)
{
	return address >= entry->start && length <= entry->length &&
	       address - entry->start <= entry->length - length;
}

static const struct av_key_entry *live_entry(char *arena, uint32_t key)
{
	const struct av_key_entry *entry = arena ? av_key_entry(arena, key) : NULL;

	key &= ~AV_KEY_REMOTE_BIT;
	return entry && key && av_acquire(&entry->live_key) == key ? entry : NULL;
}

/* The key as the program that owns it has it. */
static uint32_t issued_key(const struct use *use, const struct av_key_entry *entry)
{
	bool marked = use->role == AV_KEY_REMOTE && !entry->one_key &&
		      av_key_table(use->arena)->distinct_rkeys;

	return av_load(&entry->live_key) | (marked ? AV_KEY_REMOTE_BIT : 0);
}

static const char *key_name(const struct use *use)
{
	return use->role == AV_KEY_REMOTE ? "rkey" : "lkey";
}

/* The newest live region that holds the range. */
static const struct av_key_entry *region_holding(char *arena, uint64_t address, uint64_t length)
{
	const struct av_key_table *table = arena ? av_key_table(arena) : NULL;
	uint32_t used = table ? av_acquire(&table->slots_used) : 0;

	for (uint32_t slot = AV_MIN(used, AV_MAX_KEYS + 1); slot--;) {
		const struct av_key_entry *entry = &table->entries[slot];

		if (av_acquire(&entry->live_key) && entry->kind == AV_KEY_REGION &&
		    entry->length != SIZE_MAX && holds(entry, address, length))
			return entry;
	}
	return NULL;
}

static bool name_right_region(const struct use *use, struct av_evidence *evidence)
{
	const struct av_key_entry *right = region_holding(use->arena, use->address, use->length);

	if (!right)
		return false;
	uint32_t key = issued_key(use, right);

	av_text_add_line(&evidence->text, "The range lies in the region with %s 0x%x.",
			 key_name(use), key);
	if (use->key == (key & 0xffff) || use->key == (key & 0xffffff)) {
		av_text_add(&evidence->text, " The key looks like that one cut to %d bits.",
			    use->key >> 16 ? 24 : 16);
		evidence->fix =
			"keep the key in a uint32_t, and convert it with htonl and ntohl, not htons.";
	} else if (use->key == av_load(&right->live_key) >> 8) {
		av_text_add(&evidence->text,
			    " The value given is that region's handle, which is not a key.");
	}
	return true;
}

static bool explain_dead_key(const struct use *use, struct av_evidence *evidence)
{
	const struct av_key_entry *entry = av_key_entry(use->arena, use->key);
	uint32_t key = use->key & ~AV_KEY_REMOTE_BIT;
	uint32_t live_key = entry ? av_acquire(&entry->live_key) : 0;

	if (live_key && is_window(entry)) {
		if (live_key == key)
			av_text_add_line(
				&evidence->text,
				"It is the key of a memory window, which only peers can use.");
		else
			av_text_add_line(
				&evidence->text,
				"It is another key of a window that is now bound with 0x%x.",
				issued_key(use, entry));
		return true;
	}
	if (!entry || live_key || entry->last_key != key)
		return false;
	if (!entry->died) {
		av_text_add_line(&evidence->text, "It is the key of a window that is not bound.");
		return true;
	}
	av_text_add_line(&evidence->text,
			 "It was the key of %" PRIu64 " bytes at 0x%" PRIx64 ", but that %s ",
			 entry->length, entry->start,
			 is_window(entry) ? "window was invalidated" : "region was deregistered");
	av_text_add_duration(&evidence->text, av_now() - entry->died);
	av_text_add(&evidence->text, " ago.");
	if (use->role == AV_KEY_REMOTE)
		evidence->fix =
			"have the target keep the key until the requester has said that it has finished with it.";
	return true;
}

static void explain_unknown_key(const struct use *use, char *other, struct av_evidence *evidence)
{
	uint32_t swapped = __builtin_bswap32(use->key);

	if (live_entry(use->arena, swapped)) {
		av_text_add_line(&evidence->text,
				 "With its bytes swapped it is 0x%x, which is a valid key there.",
				 swapped);
		evidence->fix =
			"convert the key once on each side: htonl before sending it, and ntohl after receiving it.";
		return;
	}
	if (!use->key)
		av_text_add_line(&evidence->text,
				 "No key is 0, so the field was probably never set.");
	else if (other != use->arena && live_entry(other, use->key))
		av_text_add_line(
			&evidence->text,
			"It is a key of the other end of the connection. A key counts only in the process that registered it.");
	else
		explain_dead_key(use, evidence);
	name_right_region(use, evidence);
}

/* Whether the low half alone leads into the region, with nothing or a sign in the high half. */
static bool is_cut(const struct av_key_entry *entry, uint64_t address, uint64_t length)
{
	uint64_t high = address & HIGH_HALF;

	return entry->start & HIGH_HALF && (!high || high == HIGH_HALF) &&
	       holds(entry, (entry->start & HIGH_HALF) | (uint32_t)address, length);
}

static bool explain_garbled_address(const struct use *use, const struct av_key_entry *entry,
				    struct av_evidence *evidence)
{
	uint64_t address = use->address, swapped = __builtin_bswap64(address);
	struct av_text *text = &evidence->text;

	if (address && entry->start && holds(entry, swapped, 1)) {
		av_text_add_line(text,
				 "With its bytes swapped the address is 0x%" PRIx64
				 ", which is inside the region.",
				 swapped);
		evidence->fix =
			"convert the address once on each side: htobe64 before sending it, and be64toh after receiving it.";
	} else if (address && (is_cut(entry, address, 1) ||
			       (!(address & HIGH_HALF) && is_cut(entry, swapped >> 32, 1)))) {
		av_text_add_line(
			text,
			"The address looks cut to 32 bits: its low half%s matches the region's.",
			is_cut(entry, address, 1) ? "" : ", with its bytes swapped,");
		evidence->fix =
			"keep the address in a uint64_t, and convert it with htobe64 and be64toh, not htonl.";
	} else if (entry->start != entry->address &&
		   holds(entry, address - entry->address + entry->start, 1)) {
		av_text_add_line(
			text,
			"That is the buffer's virtual address, but the region was registered to be addressed from 0x%" PRIx64
			".",
			entry->start);
	} else if (!address) {
		av_text_add_line(text,
				 "The address is 0: it was never set, or was meant as an offset.");
	} else if (address < entry->length && entry->start > entry->length + use->length) {
		av_text_add_line(text,
				 "The address looks like an offset. Add the region's start to it.");
	} else {
		return false;
	}
	return true;
}

static void explain_range(const struct use *use, char *other, struct av_evidence *evidence)
{
	const struct av_key_entry *entry = live_entry(use->arena, use->key);

	if (!entry)
		return;
	uint64_t offset = use->address - entry->start, gap = entry->start - use->address;

	if (offset <= entry->length) {
		uint64_t excess = use->length - (entry->length - offset);

		av_text_add_line(&evidence->text,
				 "The range starts at offset %" PRIu64
				 " and overruns the region's end by %" PRIu64 " byte%s.",
				 offset, excess, av_plural(excess));
	} else if (gap <= use->length) {
		av_text_add_line(&evidence->text,
				 "The range starts %" PRIu64 " byte%s before the region.", gap,
				 av_plural(gap));
	} else if (explain_garbled_address(use, entry, evidence)) {
		return;
	}
	if (!name_right_region(use, evidence) && offset > entry->length && other != use->arena &&
	    region_holding(other, use->address, use->length))
		av_text_add_line(
			&evidence->text,
			"The range lies in a region of the other end of the connection, so the two addresses may be mixed up.");
}

static void compare_with_region(const struct av_cause *cause, char *arena,
				struct av_evidence *evidence)
{
	uint64_t needed = cause->value[2], key = cause->value[3];
	const struct av_key_entry *entry = live_entry(arena, (uint32_t)key);

	if (entry)
		av_text_add_line(&evidence->text, "The region behind rkey 0x%" PRIx64 " %s.", key,
				 needed & ~entry->access ? "lacks that flag too" : "does allow it");
}

static void explain_placeholder(struct av_evidence *evidence)
{
	av_text_add_line(
		&evidence->text,
		"UCX sends 0xff in place of the key for its remote flush, which only its DEVX code creates.");
	evidence->fix =
		"if this is UCX, set UCX_FENCE_MODE=weak, or run with --as mlx5 and leave DEVX on.";
}

void av_key_evidence(const struct av_cause *cause, char *owner, char *other,
		     struct av_evidence *evidence)
{
	unsigned index = cause->code - AV_CAUSE_LKEY_UNKNOWN;
	enum av_cause_code kind = AV_CAUSE_LKEY_UNKNOWN + index % CAUSES_PER_ROLE;
	struct use use = {owner, index / CAUSES_PER_ROLE, (uint32_t)cause->value[0],
			  cause->value[1], cause->value[2]};

	if (cause->code == AV_CAUSE_RKEY_UNKNOWN && use.key == PLACEHOLDER_RKEY) {
		explain_placeholder(evidence);
		return;
	}
	if (!owner)
		return;
	if (cause->code == AV_CAUSE_QP_ACCESS)
		compare_with_region(cause, owner, evidence);
	else if (use.role <= AV_KEY_RECEIVE && kind == AV_CAUSE_LKEY_UNKNOWN)
		explain_unknown_key(&use, other, evidence);
	else if (use.role <= AV_KEY_RECEIVE && kind == AV_CAUSE_LKEY_RANGE)
		explain_range(&use, other, evidence);
}
