/* A list of hosts, which is searched only when a QP is connected. */
#include "link/roce/hosts.h"

#include <stdlib.h>

static struct av_lock lock;
static struct av_host *hosts;

/* The address's entry, or else one that is unused, or else a new one. */
static struct av_host *entry_for(const union ibv_gid *gid,
				 void (*give_turns)(struct av_timer *timer))
{
	struct av_host *unused = NULL;

	for (struct av_host *host = hosts; host; host = host->next) {
		if (host->users && av_gid_equal(&host->gid, gid))
			return host;
		if (!host->users)
			unused = host;
	}
	if (!unused && (unused = calloc(1, sizeof(*unused)))) {
		unused->timer.expired = give_turns;
		unused->next = hosts;
		hosts = unused;
	}
	return unused;
}

struct av_host *av_host_get(const union ibv_gid *gid, uint32_t capacity, uint32_t run,
			    void (*give_turns)(struct av_timer *timer))
{
	av_lock(&lock);
	struct av_host *host = entry_for(gid, give_turns);

	if (host && !host->users++) {
		host->gid = *gid;
		av_host_window_init(&host->window, capacity, run);
	}
	av_unlock(&lock);
	return host;
}

void av_host_put(struct av_host *host)
{
	av_lock(&lock);
	host->users--;
	av_unlock(&lock);
}

/* The entries stay for reuse, because a fork handler may not free memory. */
void av_hosts_forget(void)
{
	lock = (struct av_lock){0};
	for (struct av_host *host = hosts; host; host = host->next) {
		host->users = 0;
		host->window = (struct av_host_window){0};
		host->timer = (struct av_timer){.expired = host->timer.expired};
	}
}
