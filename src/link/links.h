/* Puts the device together with the links that the settings ask for. */
#pragma once

#include "device/link.h"

extern const struct av_link av_local_link;

/* Every API opens the device through this. NULL with errno on failure. */
struct av_context *av_open_device(void);
