/* The RoCEv2 link, which reaches every address that is not this host's. */
#pragma once

#include "device/link.h"

extern const struct av_link av_roce_link;
