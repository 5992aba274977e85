/* The checks and reports that several calls share. */
#include "scif/errors.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "memory/maps.h"
#include "memory/region/range.h"

/* Not av_report_call, which takes EOPNOTSUPP for a probe: SCIF has none. */
int explain(enum av_severity severity, const char *call, const char *subject,
	    const struct av_cause *cause)
{
	int error = av_outcome(cause).error;
	char what[80];

	snprintf(what, sizeof(what), "%s failed with %s", call, strerrorname_np(error));
	av_report(&(struct av_report){severity, cause, what, subject, .site = av_call_site});
	return error;
}

int refuse_for_shortage(const char *call, int error)
{
	refuse(call, SCIF_SHORTAGE, (uint64_t)error);
	return error == EMFILE || error == ENFILE ? error : ENOMEM;
}

int check_buffer(const char *call, const void *buffer, size_t length, bool writable)
{
	uint64_t start = (uintptr_t)buffer, bad_address = start;

	/* Where mappings are indexed, asking about them beats touching more than a page. */
	if ((length <= av_page_size() || !av_maps_are_indexed()) &&
	    av_can_touch((struct av_range){start, start + length}, writable))
		return 0;
	if (!av_memory_check(start, length, writable, &bad_address))
		return 0;
	return refuse_argument(call, writable ? "writable" : "readable", SCIF_BAD_MEMORY, start,
			       length, bad_address);
}

int check_pages(const char *call, const char *name, uint64_t start, uint64_t length)
{
	if (!length)
		return refuse_argument(call, "len", SCIF_ZERO, 0);
	if (start % av_page_size())
		return refuse_argument(call, name, SCIF_MISALIGNED, start, av_page_size());
	if (length % av_page_size())
		return refuse_argument(call, "len", SCIF_MISALIGNED, length, av_page_size());
	return 0;
}

int check_offset_range(const char *call, off_t offset, uint64_t length)
{
	if (offset < 0 || length - 1 > (uint64_t)(INT64_MAX - offset))
		return refuse(call, SCIF_OFFSET_RANGE, (uint64_t)offset, length);
	return 0;
}

int result_of(int error)
{
	if (error)
		errno = error;
	return error ? -1 : 0;
}
