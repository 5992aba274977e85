/* Netlink's headers and attributes. */
#include "api/netlink/message.h"

#include <errno.h>
#include <string.h>

#include "topology/links.h"

const void *av_netlink_find(const struct av_exchange *exchange, uint16_t type, size_t size)
{
	const char *message = (const char *)exchange->request;
	size_t length = exchange->request->nlmsg_len;

	for (size_t at = NLMSG_HDRLEN; at + NLA_HDRLEN <= length;) {
		const struct nlattr *attribute = (const void *)(message + at);

		if (attribute->nla_len < NLA_HDRLEN || attribute->nla_len > length - at)
			return NULL;
		if ((attribute->nla_type & NLA_TYPE_MASK) == type)
			return attribute->nla_len >= NLA_HDRLEN + size ? attribute + 1 : NULL;
		at += NLA_ALIGN(attribute->nla_len);
	}
	return NULL;
}

bool av_netlink_find_u32(const struct av_exchange *exchange, uint16_t type, uint32_t *value)
{
	const uint32_t *found = av_netlink_find(exchange, type, sizeof(*found));

	if (found)
		*value = *found;
	return found;
}

static void append(struct av_exchange *exchange, const void *bytes, size_t size)
{
	size_t padded = NLA_ALIGN(size);

	if (padded > sizeof(exchange->reply) - exchange->length) {
		exchange->out_of_memory = true;
		return;
	}
	memcpy(memset(exchange->reply + exchange->length, 0, padded), bytes, size);
	exchange->length += padded;
}

static void begin(struct av_exchange *exchange, uint16_t type, uint16_t flags)
{
	struct nlmsghdr header = {0, type, flags, exchange->request->nlmsg_seq, exchange->port_id};

	exchange->length = 0;
	append(exchange, &header, sizeof(header));
}

void av_reply_begin(struct av_exchange *exchange, const struct av_device *device)
{
	begin(exchange, exchange->request->nlmsg_type, exchange->dump ? NLM_F_MULTI : 0);
	if (!device)
		return;
	av_reply_u32(exchange, RDMA_NLDEV_ATTR_DEV_INDEX, (uint32_t)av_device_kernel_index(device));
	av_reply_text(exchange, RDMA_NLDEV_ATTR_DEV_NAME, device->name);
}

void av_reply_bytes(struct av_exchange *exchange, uint16_t type, const void *value, size_t size)
{
	append(exchange, &(struct nlattr){(uint16_t)(NLA_HDRLEN + size), type}, NLA_HDRLEN);
	append(exchange, value, size);
}

void av_reply_u8(struct av_exchange *exchange, uint16_t type, uint8_t value)
{
	av_reply_bytes(exchange, type, &value, sizeof(value));
}

void av_reply_u32(struct av_exchange *exchange, uint16_t type, uint32_t value)
{
	av_reply_bytes(exchange, type, &value, sizeof(value));
}

void av_reply_u64(struct av_exchange *exchange, uint16_t type, uint64_t value)
{
	av_reply_bytes(exchange, type, &value, sizeof(value));
}

void av_reply_text(struct av_exchange *exchange, uint16_t type, const char *text)
{
	av_reply_bytes(exchange, type, text, strlen(text) + 1);
}

size_t av_reply_nest(struct av_exchange *exchange, uint16_t type)
{
	size_t nest = exchange->length;

	av_reply_bytes(exchange, type, "", 0);
	return nest;
}

void av_reply_end_nest(struct av_exchange *exchange, size_t nest)
{
	if (nest < exchange->length)
		((struct nlattr *)(exchange->reply + nest))->nla_len =
			(uint16_t)(exchange->length - nest);
}

void av_reply_send(struct av_exchange *exchange)
{
	struct av_file_message *message = av_file_message_make(exchange->length);

	exchange->out_of_memory |= !message;
	if (!message)
		return;
	((struct nlmsghdr *)exchange->reply)->nlmsg_len = (uint32_t)exchange->length;
	memcpy(message->bytes, exchange->reply, exchange->length);
	pthread_mutex_lock(&av_files_lock);
	av_file_deliver(exchange->file, message);
	pthread_mutex_unlock(&av_files_lock);
}

void av_reply_finish(struct av_exchange *exchange, int error)
{
	struct nlmsgerr outcome = {-(error
					     ?: exchange->out_of_memory ? ENOMEM
									: 0),
				   *exchange->request};

	if (exchange->dump && !outcome.error) {
		begin(exchange, NLMSG_DONE, NLM_F_MULTI);
		append(exchange, &outcome.error, sizeof(outcome.error));
	} else if (outcome.error || exchange->request->nlmsg_flags & NLM_F_ACK) {
		begin(exchange, NLMSG_ERROR, NLM_F_CAPPED);
		append(exchange, &outcome, sizeof(outcome));
	} else {
		return;
	}
	av_reply_send(exchange);
}
