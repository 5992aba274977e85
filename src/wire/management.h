/* The header of a management datagram, and the classes that tools for InfiniBand use. */
#pragma once

#include "wire/bytes.h"
#include "wire/mad.h"

enum av_mad_offset {
	AV_MAD_BASE_VERSION = 0,
	AV_MAD_CLASS = 1,
	AV_MAD_CLASS_VERSION = 2,
	AV_MAD_METHOD = 3,
	AV_MAD_STATUS = 4,
	AV_MAD_TRANSACTION = 8, /* its first four bytes name the agent that asks */
	AV_MAD_ATTRIBUTE = 16,
	AV_MAD_MODIFIER = 20,
	AV_MAD_HEADER_BYTES = 24,
	AV_MAD_RMPP_FLAGS = 26,
	AV_MAD_RMPP_END = 36,
	AV_MAD_OUI = 37,
	AV_MAD_DATA = 64, /* of subnet and performance management */
};

enum av_mad_class {
	AV_CLASS_SUBNET = 0x01,
	AV_CLASS_ADMINISTRATION = 0x03,
	AV_CLASS_PERFORMANCE = 0x04,
	AV_CLASS_FIRST_WITH_OUI = 0x30,
	AV_CLASS_LAST_WITH_OUI = 0x4f,
	AV_CLASS_DIRECTED = 0x81,
};

enum av_mad_method {
	AV_METHOD_GET = 0x01,
	AV_METHOD_SET = 0x02,
	AV_METHOD_TRAP_REPRESS = 0x07,
	AV_METHOD_GET_TABLE = 0x12,
	AV_METHOD_DELETE = 0x15,
	AV_METHOD_RESPONSE = 0x80,
};

enum av_mad_status {
	AV_MAD_BAD_VERSION = 0x04,
	AV_MAD_UNSUPPORTED = 0x0c,
	AV_MAD_BAD_VALUE = 0x1c,
};

#define AV_MAD_CLASS_PORT_INFO 0x01
#define AV_RMPP_ACTIVE 0x1

static inline void av_set_field(uint8_t *at, size_t size, uint64_t value)
{
	av_put(&at, value, size);
}

static inline bool av_class_is_subnet(unsigned class)
{
	return class == AV_CLASS_SUBNET || class == AV_CLASS_DIRECTED;
}

static inline bool av_class_has_oui(unsigned class)
{
	return class >= AV_CLASS_FIRST_WITH_OUI && class <= AV_CLASS_LAST_WITH_OUI;
}

static inline bool av_mad_is_response(const uint8_t *mad)
{
	return mad[AV_MAD_METHOD] & AV_METHOD_RESPONSE ||
	       mad[AV_MAD_METHOD] == AV_METHOD_TRAP_REPRESS;
}

/* A Set is answered as a Get is. */
static inline void av_mad_make_response(uint8_t *mad, uint16_t status)
{
	uint8_t method = mad[AV_MAD_METHOD];

	mad[AV_MAD_METHOD] =
		(method == AV_METHOD_SET ? AV_METHOD_GET : method) | AV_METHOD_RESPONSE;
	av_set_field(mad + AV_MAD_STATUS, 2, status);
}

/* The response time is about a second. */
static inline void av_put_class_port_info(uint8_t *data, uint8_t version, uint16_t capabilities)
{
	data[0] = 1;
	data[1] = version;
	av_set_field(data + 2, 2, capabilities);
	data[7] = 18;
}
