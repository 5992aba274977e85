/* Puts the device together with the links that the settings ask for. */
#include "link/links.h"

#include <errno.h>

#include "link/local/link.h"
#include "link/roce/link.h"
#include "os/settings.h"

int av_start_device(void)
{
	if (av_settings()->net)
		av_link_install(&av_roce_link, true);
	av_link_install(&av_local_link, false);
	return av_device_start();
}

struct av_context *av_open_device(struct av_device *device)
{
	int error = av_start_device();

	if (error) {
		errno = error;
		return NULL;
	}
	return av_context_open(device);
}
