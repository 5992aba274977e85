/*
 * A status query: each process of the fabric describes its objects, for `anyverbs ps`, `anyverbs
 * top` and the port counters. A process does nothing for this until it is asked, and then only on
 * its engine.
 */
#pragma once

#include "diag/watch/qp_counters.h"
#include "diag/watch/resources.h"

/* These cross between processes, so a change needs a new AV_FABRIC_VERSION. */
struct av_status_qp {
	uint32_t number, type, state, port, pd, dest_qp, dest_port, send_cq, recv_cq, srq;
	uint32_t sends, send_capacity, receives, receive_capacity;
	uint32_t last_cause, device;
	uint8_t dest_gid[16];
	struct av_totals totals;
};

struct av_status_cq {
	uint32_t number, entries, capacity, armed, overrun;
};

struct av_status_region {
	uint32_t lkey, rkey, pd, access;
	uint64_t address, length, mapped_bytes;
	uint64_t reason; /* enum av_reason */
};

enum av_status_detail {
	AV_STATUS_TOTALS,
	AV_STATUS_OBJECTS,
	AV_STATUS_RESOURCES
};

struct av_status_head {
	struct av_totals totals;
	uint64_t tolerances[AV_TOLERANCE_COUNT]; /* uses */
	uint32_t memory_mode;                    /* enum av_memory_mode */
	uint32_t qp_count, cq_count, region_count;
	uint32_t device_count, as_mlx5;
};

struct av_status_process {
	av_member_id member;
	int pid;
	char name[16];
	bool answered; /* if not, it is stopped or busy, and the rest is zero */
	bool has_verbs, has_scif;
	struct av_status_head head;
	/* NULL unless objects were asked for. */
	const struct av_status_qp *qps;
	const struct av_status_cq *cqs;
	const struct av_status_region *regions;
	const struct av_resource *resources; /* or these */
	size_t resource_count;
	void *storage;
};

struct av_status_query {
	uint64_t time;
	size_t count;
	struct av_status_process *processes; /* by pid, without the caller */
};

/* Joins the fabric, and waits at most that long for answers. Returns 0, or an errno. */
int av_status_query_take(struct av_status_query *query, bool with_objects, uint64_t timeout);
int av_status_query_resources(struct av_status_query *query, uint64_t timeout);
void av_status_query_free(struct av_status_query *query);
/* Has every process, this one too, bring the port counters up to date. */
void av_status_settle_counters(void);

/* For watch.c. */
void av_status_query_serve(void);
void av_status_query_forget(void);
/* A file that holds a head, and then its QPs, regions and CQs, or its resources; or -1. */
int av_status_describe_self(enum av_status_detail detail);
