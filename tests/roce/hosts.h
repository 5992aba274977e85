/* Puts the two processes of a TEST_PAIR on two hosts: network namespaces joined by veth. */
#pragma once

#include "roce/address.h"
#include "support/endpoint.h"

#define FIRST_ADDRESS "192.0.2.1"
#define SECOND_ADDRESS "192.0.2.2"
#define LINK_LOCAL_GID 0
#define IPV4_GID 1
#define IPV6_GID 2

/* Both call this before they use the device. What either spawns afterwards shares its host. */
void become_host(struct peer *peer);
/* The same, but on two IPv6 subnets with a router between them. */
void become_routed_host(struct peer *peer);

#define open_on_wire(...) open_endpoint(.gid_index = IPV4_GID, __VA_ARGS__)
#define connect_on_wire(peer, ...) connect_endpoint(peer, open_on_wire(__VA_ARGS__))

/* Passes the cards and the barrier of connect_on_wire between a child and the other host. */
struct peer *introduce(struct peer *child, struct peer *other_host);
/* The port daemon of eth0, or 0 if there is none. */
pid_t find_daemon(void);

/* Runs a shell command on this host, which must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Adds an nftables rule for UDP port 4791, at the hook "input" or "output". */
void filter(const char *hook, const char *rule);
/* Fails unless a rule with a counter has matched. */
void expect_filtered(void);

/* A WRITE and a READ back, which the other end need take no part in. */
void expect_working(struct endpoint *e, uint32_t length);
