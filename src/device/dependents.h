/* The refusal to destroy an object while others depend on it. */
#pragma once

#include "device/device.h"

/*
 * Under av_device_lock. Reports which objects depend on this one, and returns EBUSY. `hidden` is
 * one that the program does not know of, or NULL.
 */
int av_refuse_in_use(const char *call, const char *subject, const struct av_object *object,
		     const struct av_object *hidden);

/* For what is no av_object: says only how many dependents it has, and of what kind. */
int av_refuse_in_use_by(const char *call, const char *subject, unsigned count, const char *kind);
