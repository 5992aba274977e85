/* The agents that programs have registered for management datagrams, in the whole fabric. */
#pragma once

#include "ipc/fabric.h"
#include "topology/ports.h"

/* Never 0. It is the first half of the transaction id of each request that the agent sends. */
typedef uint32_t av_agent_id;

/* Which requests an agent serves. With no method it gets only responses. */
struct av_agent_service {
	av_port_id port;
	uint8_t class, version;
	uint32_t oui; /* 0 unless the class has one */
	uint64_t methods[2];
};

/* Returns 0, EINVAL if another agent serves one of the methods, or ENOMEM. */
int av_agent_register(const struct av_agent_service *service, av_agent_id *id);
void av_agent_unregister(av_agent_id id);

/* Both give 0 for none. */
av_agent_id av_agent_serving(const struct av_agent_service *request);
av_member_id av_agent_owner(av_agent_id id);
