/* The options of `anyverbs run`, as a process reads them from its ANYVERBS_* variables. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define AV_NO_GROUP ((gid_t)-1)

#define AV_MAX_DEVICES 16

enum av_link_layer {
	AV_LINK_INFINIBAND,
	AV_LINK_ROCE
};

enum av_memory_mode {
	AV_MEMORY_AUTO,
	AV_MEMORY_MAPPED,
	AV_MEMORY_ATTACH,
	AV_MEMORY_COPY
};

/* A string is NULL when its option is absent. */
struct av_settings {
	enum av_link_layer link; /* AV_LINK_ROCE also when net is set */
	enum av_memory_mode memory;
	const char *net, *allow, *fabric, *fault, *chaos, *pcap, *report;
	const char *suppress, *trace;
	unsigned node;
	gid_t group;      /* or AV_NO_GROUP */
	unsigned devices; /* 0 for one device with two ports */
	bool as_mlx5, check, quiet;
	bool invalid; /* a variable did not parse, and a line on stderr has said so */
};

/* Reads the environment on the first call. */
const struct av_settings *av_settings(void);
