/*
 * Only /proc/self/smaps tells, and reading it walks all page tables. So we remember where the
 * program has given such advice, and ask only there.
 */
#include "memory/region/advice.h"

#include "memory/maps.h"

static struct av_range advised[32];

void av_note_advice(struct av_range pages)
{
	struct av_range *nearest = advised;
	uint64_t least_gap = UINT64_MAX;

	for (struct av_range *known = advised; known < advised + AV_COUNT(advised); known++) {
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

unsigned av_advice_on(struct av_range pages)
{
	static const char *const names[] = {" dc", " wf", " dd"};

	for (size_t i = 0; i < AV_COUNT(advised); i++)
		if (av_ranges_overlap(advised[i], pages))
			return av_mapping_flags(pages.start, names, AV_COUNT(names));
	return 0;
}

void av_repeat_advice(struct av_range pages, unsigned advice)
{
	if (advice & AV_DONT_FORK)
		av_kernel_advise(pages, MADV_DONTFORK);
	if (advice & AV_WIPE_ON_FORK)
		av_kernel_advise(pages, MADV_WIPEONFORK);
	if (advice & AV_DONT_DUMP)
		av_kernel_advise(pages, MADV_DONTDUMP);
}
