/* Names and lines for addresses in this process. For site.c alone. */
#pragma once

#include "diag/site.h"

#define AV_MAX_INLINED 6

/*
 * The frames at a return address, innermost first: several where calls were inlined. Unless
 * in_libraries is set, an address in a library gives a frame without names, which costs little.
 */
unsigned av_symbols_find(const void *return_address, bool in_libraries,
			 struct av_stack_frame frames[AV_MAX_INLINED]);
