/* What the network has said about our packets, by ICMP or by refusing to send them. */
#pragma once

#include "wire/gid.h"

struct av_complaint {
	int error; /* 0 if there is none; EPERM stands for every kind of firewall */
	bool by_icmp;
};

/* Any lock may be held. */
void av_complaint_note(const union ibv_gid *dest, struct av_complaint complaint);
/* The latest about this address, unless it is older than since. */
struct av_complaint av_complaint_about(const union ibv_gid *dest, uint64_t since);

/* Empties the error queue of a socket. */
void av_complaints_collect(int fd);
void av_complaints_forget(void);
