/*
 * Only /proc/self/smaps tells, and reading it walks all page tables. So we remember where the
 * program has given such advice, and ask only there.
 */
#include "memory/region/advice.h"

#include "memory/maps.h"

#define ABOUT_HUGE_PAGES (AV_HUGE_PAGES | AV_NO_HUGE_PAGES)

/* In the order of enum av_advice. */
static const struct {
	int sets, clears;
} arguments[] = {
	{MADV_DONTFORK, MADV_DOFORK},     {MADV_WIPEONFORK, MADV_KEEPONFORK},
	{MADV_DONTDUMP, MADV_DODUMP},     {MADV_HUGEPAGE, MADV_NOHUGEPAGE},
	{MADV_NOHUGEPAGE, MADV_HUGEPAGE},
};
static const char *const names[] = {" dc", " wf", " dd", " hg", " nh"};

/* Advice about huge pages is apart, because it means nothing to a short range. */
static struct av_range advised[2][32];

bool av_decode_advice(int argument, unsigned *set, unsigned *cleared)
{
	*set = *cleared = 0;
	for (unsigned i = 0; i < AV_COUNT(arguments); i++) {
		*set |= argument == arguments[i].sets ? 1U << i : 0;
		*cleared |= argument == arguments[i].clears ? 1U << i : 0;
	}
	return *set || *cleared;
}

void av_note_advice(struct av_range pages, unsigned advice)
{
	struct av_range *list = advised[(advice & ABOUT_HUGE_PAGES) != 0], *nearest = list;
	uint64_t least_gap = UINT64_MAX;

	for (struct av_range *known = list; known < list + AV_COUNT(*advised); known++) {
		struct av_range common = av_range_common(*known, pages);
		uint64_t gap = av_range_empty(common) ? common.start - common.end : 0;

		if (least_gap && av_range_empty(*known)) {
			*known = pages;
			return;
		}
		if (gap < least_gap) {
			least_gap = gap;
			nearest = known;
		}
	}
	*nearest = (struct av_range){AV_MIN(nearest->start, pages.start),
				     AV_MAX(nearest->end, pages.end)};
}

static bool was_advised(struct av_range pages, bool about_huge_pages)
{
	for (size_t i = 0; i < AV_COUNT(*advised); i++)
		if (av_ranges_overlap(advised[about_huge_pages][i], pages))
			return true;
	return false;
}

bool av_may_have_huge_advice(struct av_range pages)
{
	return was_advised(pages, true);
}

unsigned av_advice_on(struct av_range pages)
{
	bool worth_asking = was_advised(pages, false) ||
			    (av_range_length(pages) >= AV_HUGE_PAGE && was_advised(pages, true));

	return worth_asking ? av_mapping_flags(pages.start, names, AV_COUNT(names)) : 0;
}

void av_repeat_advice(struct av_range pages, unsigned advice)
{
	for (unsigned i = 0; i < AV_COUNT(arguments); i++)
		if (advice & 1U << i)
			av_raw_call(SYS_madvise, pages.start, av_range_length(pages),
				    arguments[i].sets);
}
