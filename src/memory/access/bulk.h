/* Copies of some kilobytes and more, where memmove can be beaten. */
#pragma once

#include <stddef.h>

#define AV_BULK_BYTES 2048

/* As memmove, for at least AV_BULK_BYTES. A later releasing store comes after all of it. */
void av_copy_bulk(void *to, const void *from, size_t length);
