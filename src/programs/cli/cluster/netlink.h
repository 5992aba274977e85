/* Requests to the kernel's routing netlink, one at a time. */
#pragma once

#include <linux/rtnetlink.h>
#include <stddef.h>
#include <stdint.h>

/* Has room for the longest that network.c makes. */
struct av_route_request {
	struct nlmsghdr header;
	char body[512];
};

void av_route_begin(struct av_route_request *request, uint16_t type, const void *head, size_t size);
/* Later attributes lie inside the result, if av_route_end_nest is called on it after them. */
struct rtattr *av_route_put(struct av_route_request *request, uint16_t type, const void *value,
			    size_t size);
void av_route_put_number(struct av_route_request *request, uint16_t type, uint32_t value);
void av_route_put_text(struct av_route_request *request, uint16_t type, const char *text);
void av_route_end_nest(struct av_route_request *request, struct rtattr *nest);

/* A socket for the present network namespace, which it keeps. -1 with errno. */
int av_route_open(void);
/* Waits for the answer. Returns 0, or -1 with errno. */
int av_route_call(int fd, struct av_route_request *request, uint16_t flags);
