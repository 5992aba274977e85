/* The local link: the requester does the work itself, in the target's shared memory. */
#pragma once

#include "device/link.h"

extern const struct av_link av_local_link;
