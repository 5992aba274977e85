/* With TEST_ON_WIRE set, the two processes of each pair are on two hosts, and speak RoCEv2. */
#include <stdlib.h>

#include "roce/hosts.h"

void prepare_pair(struct peer *peer)
{
	if (getenv("TEST_ON_WIRE"))
		become_host(peer);
}
