/* The sockets on port 4791. None is closed before all are, since that would renumber the rest. */
#include <errno.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "link/roce/udp/udp.h"
#include "programs/daemon/daemon.h"

/* The kernel cuts this down to net.core.rmem_max. */
#define WANTED_BUFFER (16 << 20)
#define MOST_STALE_PACKETS 65536

static int sockets[MAX_CLIENTS];
static unsigned socket_count;
static uint16_t owners[AV_NUMBER_BLOCKS];

/* One socket for both families, so that a poll is one system call. */
static int open_socket(union av_address *address)
{
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	if (fd < 0) {
		address->ipv4 = (struct sockaddr_in){.sin_family = AF_INET,
						     .sin_port = htons(AV_ROCE_PORT)};
		return socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	}
	address->ipv6 =
		(struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(AV_ROCE_PORT)};
	av_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	av_set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
	av_set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 1); /* see link/roce/udp/groups.c */
	return fd;
}

static int open_client(unsigned index, const char *interface)
{
	union av_address address;
	int fd = open_socket(&address), error;

	if (fd < 0)
		return errno;
	/* Before Linux 5.7 this needs privileges, and the port is then taken on every interface. */
	setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, strnlen(interface, IF_NAMESIZE));
	av_set_option(fd, SOL_SOCKET, SO_RCVBUF, WANTED_BUFFER);
	av_udp_ask_for_envelopes(fd);
	/*
	 * The first socket sets SO_REUSEPORT after bind, so it cannot join another program's group.
	 */
	if (index != OWN_INDEX) {
		av_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
		av_set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	}
	if (bind(fd, &address.any, sizeof(address))) {
		error = errno;
		close(fd);
		return error;
	}
	sockets[socket_count++] = fd;
	return av_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
}

#define INSTRUCTION(code, skip_if_true, operand) \
	((struct sock_filter){code, skip_if_true, 0, operand})

/*
 * Two instructions for each run of blocks with one owner; a free block joins the run before it. If
 * the kernel takes no more, some packets go to the wrong process, which has them relayed.
 */
static void steer(void)
{
	static struct sock_filter code[BPF_MAXINSNS];
	struct sock_fprog program = {.filter = code};
	unsigned index = OWN_INDEX;

	code[program.len++] = INSTRUCTION(BPF_LD | BPF_H | BPF_ABS, 0, AV_BTH_BLOCK_OFFSET);
	for (uint32_t block = 1; block < AV_NUMBER_BLOCKS; block++) {
		if (owners[block] == OWN_INDEX || owners[block] == index)
			continue;
		if (program.len + 3 > BPF_MAXINSNS)
			break;
		code[program.len++] = INSTRUCTION(BPF_JMP | BPF_JGE | BPF_K, 1, block);
		code[program.len++] = INSTRUCTION(BPF_RET | BPF_K, 0, index);
		index = owners[block];
	}
	code[program.len++] = INSTRUCTION(BPF_RET | BPF_K, 0, index);
	setsockopt(sockets[OWN_INDEX], SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
		   sizeof(program));
}

int group_socket(unsigned index, const char *interface)
{
	if (index == socket_count) {
		errno = open_client(index, interface);
		if (errno)
			return -1;
		if (index == OWN_INDEX + 1)
			steer(); /* the kernel makes the group at the second bind */
	}
	for (unsigned i = 0; index != OWN_INDEX && i < MOST_STALE_PACKETS; i++)
		if (recv(sockets[index], NULL, 0, 0) < 0)
			break;
	return sockets[index];
}

void group_close(void)
{
	while (socket_count)
		close(sockets[--socket_count]);
}

int group_assign(uint32_t block, unsigned index)
{
	if (!block || block >= AV_NUMBER_BLOCKS)
		return EINVAL;
	owners[block] = (uint16_t)index;
	if (index != OWN_INDEX)
		steer();
	return 0;
}

void group_vacate(unsigned index)
{
	for (uint32_t block = 0; block < AV_NUMBER_BLOCKS; block++)
		if (owners[block] == index)
			owners[block] = OWN_INDEX;
	steer();
}

unsigned group_owner(uint32_t block)
{
	return owners[block];
}
