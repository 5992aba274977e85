/* Stands in for /proc, in a program that is linked with --wrap=av_activity_add. */
#pragma once

extern enum scheduling {
	ASLEEP,
	RUNNING,
	WITHOUT_CPU,
	STOPPED,
	HIDDEN
} late_side;
