/* The wording of the causes in causes/cm.def. */
#include "diag/report.h"

const struct av_wording av_cm_wording[] = {
	{AV_CAUSE_CM_STATE, "an rdma_cm call out of order", "the id {subject}.",
	 "a client calls rdma_resolve_addr, rdma_resolve_route and rdma_connect, and waits for the "
	 "event of each. A server calls rdma_bind_addr and rdma_listen, and accepts on the new id "
	 "in each RDMA_CM_EVENT_CONNECT_REQUEST. A QP needs an id that has a device."},
	{AV_CAUSE_CM_ENDED, "the id's connection is over",
	 "the connection with {subject} has been rejected, withdrawn or closed.",
	 "destroy the id. Each attempt to connect needs a new one."},
	{AV_CAUSE_CM_INHERITED, "an event channel used by another process",
	 "the event channel with descriptor {fd} was created by another process, before a fork. "
	 "Linux refuses this too.",
	 "create a new event channel and new ids in the child."},
	{AV_CAUSE_CM_FOREIGN_ADDRESS, "binding an address that the device does not have",
	 "{subject} is not an address of the device.",
	 "bind the wildcard or an address of this host; with --net, one of that interface."},
	{AV_CAUSE_CM_PRIVILEGED_PORT, "binding a port below 1024",
	 "port {port} is below 1024, and only root may bind it.", "use a higher port."},
	{AV_CAUSE_CM_PORT_IN_USE, "the rdma_cm port is taken", "{subject} is already bound.",
	 "use another port, end its holder, or keep the two apart with --fabric."},
	{AV_CAUSE_CM_PORT_OVERLAPS, "the rdma_cm port is taken, and a wildcard is involved",
	 "{subject} overlaps a port that is already bound. Where one of the two is a wildcard, "
	 "Linux says EADDRNOTAVAIL instead of EADDRINUSE.",
	 "use another port, end its holder, or keep the two apart with --fabric."},
	{AV_CAUSE_CM_FAMILIES_DIFFER, "source and destination of different address families",
	 "the id is bound to an address of another family than {subject}.",
	 "use one family for both, or pass no source address."},
	{AV_CAUSE_CM_OTHER_HOST, "an address of another host, without --net",
	 "{subject} is not on this host, and the device reaches no other.",
	 "use an IP address, and run both ends with `anyverbs run --net INTERFACE`."},
	{AV_CAUSE_CM_NO_ROUTE, "no route through the device's interface",
	 "no route to {subject} leads through the interface of --net ({error}).",
	 "`ip route get ADDRESS` shows the interface to give to --net."},
	{AV_CAUSE_CM_BAD_GROUP, "a multicast join that cannot work",
	 "joining needs a multicast address and a datagram id. The address is {subject}, and the "
	 "id's type is {type}.",
	 "create the id in RDMA_PS_UDP, and use an address in 224.0.0.0/4 or ff00::/8."},
	{AV_CAUSE_CM_PRIVATE_DATA, "too much private data",
	 "the private data for {subject} has {length} bytes, and this message carries at most "
	 "{limit}.",
	 "send the rest over the connection, once it is established."},
	{AV_CAUSE_CM_NO_LISTENER, "nobody listens there", "nothing listens on {subject}.",
	 "start the server first; `anyverbs wait PORT` returns once it listens. On one host both "
	 "ends need the same --fabric, and the same user or --group."},
	{AV_CAUSE_CM_REJECTED, "the peer's connection manager refused",
	 "the connection manager at {subject} gave reason {reason}, which is also the event's "
	 "status.",
	 "for 9, use one QP type at both ends; for 12, the same --link and --net; for 26, the same "
	 "MTU on both interfaces."},
	{AV_CAUSE_CM_BACKLOG, "a listener's backlog is full",
	 "the listener on {subject} has as many unread requests as its backlog of {backlog}. The "
	 "next is dropped and sent again, which on hardware takes 4 seconds.",
	 "give rdma_listen a larger backlog, or call rdma_get_cm_event sooner."},
	{AV_CAUSE_CM_UNANSWERED, "the peer never answered while connecting",
	 "{subject} did not answer in time.",
	 "check that the peer reads its event channel and accepts, and that UDP port 4791 is open "
	 "in both directions."},
	{AV_CAUSE_CM_DISCONNECT_UNANSWERED, "the peer never answered a disconnect",
	 "{subject} has neither disconnected nor destroyed its id.",
	 "call rdma_disconnect on both sides: the peer does so on RDMA_CM_EVENT_DISCONNECTED."},
	{AV_CAUSE_CM_UNACKNOWLEDGED, "a call waits for an unacknowledged rdma_cm event",
	 "it waits until every event of id {id} is acknowledged. The id has delivered {events}, "
	 "and the program still holds at least one.",
	 "call rdma_ack_cm_event first. A connection request counts as an event of the listener."},
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
