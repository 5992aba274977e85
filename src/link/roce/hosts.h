/* The other hosts that this process has reliable QPs to, each with the window that they share. */
#pragma once

#include "link/roce/rc/host_window.h"
#include "os/engine.h"
#include "wire/gid.h"

/* Entries are reused and never freed, so a pointer stays safe after its QP has been unlocked. */
struct av_host {
	struct av_host_window window;
	struct av_timer timer; /* gives out turns, where the caller cannot take a QP's lock */
	union ibv_gid gid;
	unsigned users;
	struct av_host *next;
};

/* Any lock may be held. NULL if memory is short. See av_host_window_init for the numbers. */
struct av_host *av_host_get(const union ibv_gid *gid, uint32_t capacity, uint32_t run,
			    void (*give_turns)(struct av_timer *timer));
void av_host_put(struct av_host *host);
void av_hosts_forget(void);
