/* Puts the device together with the links that the settings ask for. */
#pragma once

#include "device/link.h"

/* Returns 0 or an errno. */
int av_start_device(void);
/* Every API opens the device through this. NULL with errno on failure. */
struct av_context *av_open_device(struct av_device *device);
