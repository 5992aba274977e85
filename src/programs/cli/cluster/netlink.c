#include "programs/cli/cluster/netlink.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

static void *extend(struct av_route_request *request, size_t size)
{
	char *end = (char *)request + request->header.nlmsg_len;

	request->header.nlmsg_len += NLMSG_ALIGN(size);
	return end;
}

void av_route_begin(struct av_route_request *request, uint16_t type, const void *head, size_t size)
{
	*request = (struct av_route_request){
		.header = {.nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = type}};
	memcpy(extend(request, size), head, size);
}

struct rtattr *av_route_put(struct av_route_request *request, uint16_t type, const void *value,
			    size_t size)
{
	struct rtattr *attribute = extend(request, RTA_LENGTH(size));

	*attribute = (struct rtattr){(uint16_t)RTA_LENGTH(size), type};
	if (size)
		memcpy(RTA_DATA(attribute), value, size);
	return attribute;
}

void av_route_put_number(struct av_route_request *request, uint16_t type, uint32_t value)
{
	av_route_put(request, type, &value, sizeof(value));
}

void av_route_put_text(struct av_route_request *request, uint16_t type, const char *text)
{
	av_route_put(request, type, text, strlen(text) + 1);
}

void av_route_end_nest(struct av_route_request *request, struct rtattr *nest)
{
	nest->rta_len = (uint16_t)((char *)request + request->header.nlmsg_len - (char *)nest);
}

int av_route_open(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
}

int av_route_call(int fd, struct av_route_request *request, uint16_t flags)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr result;
	} answer;

	request->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	if (send(fd, request, request->header.nlmsg_len, 0) < 0 ||
	    recv(fd, &answer, sizeof(answer), 0) < 0)
		return -1;
	errno = -answer.result.error;
	return errno ? -1 : 0;
}
