/* Who the device says that it is, in its attributes and in sysfs. */
#pragma once

#include <stdint.h>

#include "os/settings.h"

/* The longest that the device takes to acknowledge, as the exponent of a timeout. */
#define AV_ACK_DELAY 16

struct av_identity {
	uint32_t vendor_id; /* an IEEE OUI */
	uint32_t part_id;   /* also the PCI device */
	uint16_t pci_vendor;
	const char *firmware, *board_id, *hca_type;
	const char *name_prefix;
	unsigned gid_table_length;
	bool roce_v1; /* each address has a RoCE v1 GID before its v2 one */
};

static inline const struct av_identity *av_identity(void)
{
	/* A locally administered OUI belongs to no vendor, so clients take their generic paths. */
	static const struct av_identity neutral = {
		0x02a17e, 0xa17e, 0xfffe, "1.0.0", "ANYVERBS", "anyverbs", "anyverbs", 16, false,
	};
	static const struct av_identity connectx5 = {
		0x0002c9, 4119, 0x15b3, "16.35.2000", "ANYVERBS", "MT4119", "mlx5_", 32, true,
	};

	return av_settings()->as_mlx5 ? &connectx5 : &neutral;
}
