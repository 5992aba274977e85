/* Memory for sessions. What has been given up is watched for a while, for writes that land late. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buffer {
	uint8_t *bytes;
	size_t size;
	void *block; /* from malloc; NULL for whole pages */
};

struct buffer take_buffer(size_t size, bool whole_pages);
/* The device has no right to it any more. It is filled, and checked when its turn comes to be
 * freed. */
void quarantine(struct buffer buffer);
void empty_quarantine(void);
