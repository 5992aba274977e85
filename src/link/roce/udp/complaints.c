/* A small table of the latest complaint about each address; the oldest makes room. */
#include "link/roce/udp/complaints.h"

#include <errno.h>
#include <time.h>

#include <linux/errqueue.h>
#include <netinet/ip_icmp.h>

#include "link/roce/udp/udp.h"
#include "os/clock.h"
#include "os/lock.h"

#define ADDRESSES 64

static struct av_lock lock;
static struct entry {
	union ibv_gid dest;
	struct av_complaint complaint;
	uint64_t time;
} entries[ADDRESSES];

/* The address's entry, or else the oldest. */
static struct entry *entry_for(const union ibv_gid *dest)
{
	struct entry *oldest = entries;

	for (struct entry *entry = entries; entry < entries + ADDRESSES; entry++) {
		if (av_gid_equal(&entry->dest, dest))
			return entry;
		if (entry->time < oldest->time)
			oldest = entry;
	}
	return oldest;
}

void av_complaint_note(const union ibv_gid *dest, struct av_complaint complaint)
{
	av_lock(&lock);
	struct entry *entry = entry_for(dest);

	if (complaint.error || av_gid_equal(&entry->dest, dest))
		*entry = (struct entry){*dest, complaint, av_now()};
	av_unlock(&lock);
}

struct av_complaint av_complaint_about(const union ibv_gid *dest, uint64_t since)
{
	av_lock(&lock);
	struct entry entry = *entry_for(dest);

	av_unlock(&lock);
	if (av_gid_equal(&entry.dest, dest) && entry.time >= since)
		return entry.complaint;
	return (struct av_complaint){0};
}

static int error_of(const struct sock_extended_err *report)
{
	if (report->ee_origin == SO_EE_ORIGIN_ICMP && report->ee_type == ICMP_DEST_UNREACH &&
	    (report->ee_code == ICMP_NET_ANO || report->ee_code == ICMP_HOST_ANO ||
	     report->ee_code == ICMP_PKT_FILTERED))
		return EPERM;
	return report->ee_errno == EACCES ? EPERM : (int)report->ee_errno;
}

void av_complaints_collect(int fd)
{
	struct av_udp_slot slot;
	struct msghdr message;
	union ibv_gid dest;

	for (unsigned i = 0; i < ADDRESSES; i++) {
		av_udp_prepare(&message, &slot, NULL, 0);
		if (recvmsg(fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0)
			break;
		struct cmsghdr *item = CMSG_FIRSTHDR(&message);

		if (!item || !message.msg_namelen || !av_gid_from_address(&slot.from.any, &dest))
			continue;
		const struct sock_extended_err *report = (const void *)CMSG_DATA(item);

		av_complaint_note(&dest,
				  (struct av_complaint){error_of(report),
							report->ee_origin != SO_EE_ORIGIN_LOCAL});
	}
	/* An error that found no room in the queue would keep the socket ready for good. */
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
}

void av_complaints_forget(void)
{
	lock = (struct av_lock){0};
	memset(entries, 0, sizeof(entries));
}
