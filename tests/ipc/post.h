/* A service that counts what the fabric tells it, and checks that messages come in order. */
#pragma once

#include "ipc/peer.h"
#include "support/harness.h"

struct post {
	_Atomic unsigned messages, ups, gones, forgets;
	_Atomic unsigned messages_when_gone;
	_Atomic int last_fd;
};

extern struct post post;

void join_fabric(void);
/* Both sides call it. Joins, and returns the other's id. */
av_member_id introduce(struct peer *other);
struct av_peer *reach_member(av_member_id member);
/* Messages to one member are numbered from 0. */
int send_message(struct av_peer *to, uint32_t number, size_t length);
/* A body for spawn: introduces itself, then does nothing. */
void idle_member(struct peer *parent);
/* The processor time that this process uses while its caller sleeps. */
uint64_t cpu_ms_during_sleep(unsigned milliseconds);
