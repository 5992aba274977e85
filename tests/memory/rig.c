/* Both halves of a rig. */
#include "rig.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

static uint8_t *tripwire;

static void stop_at_tripwire(void)
{
	uint8_t *page = tripwire;

	if (!page)
		return;
	tripwire = NULL;
	raise(SIGSTOP);
	syscall(SYS_mprotect, page, page_size(), PROT_READ | PROT_WRITE);
}

static void on_fault(int number)
{
	(void)number;
	stop_at_tripwire();
}

/*
 * Copying from the source faults half way, since the device does not see a raw mprotect. CMA is
 * caught as it enters the kernel.
 */
static void lay_tripwire(uint8_t *source, size_t length)
{
	tripwire = source + length / 2 / page_size() * page_size();
	sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_RESETHAND},
		  NULL);
	before_call(SYS_process_vm_writev, stop_at_tripwire);
	assert_ok(syscall(SYS_mprotect, tripwire, page_size(), PROT_NONE));
}

static enum ibv_wc_status request(struct endpoint *e, const struct order *order,
				  enum ibv_wr_opcode opcode)
{
	post(e, opcode, .remote = (uintptr_t)order->at, .length = order->length,
	     .rkey = order->rkey, .compare_add = 1);
	return next_completion(e->send_cq).status;
}

static bool step(struct endpoint *e, const struct order *order, struct outcome *outcome)
{
	bool writing = order->opcode == IBV_WR_RDMA_WRITE || order->opcode == IBV_WR_SEND;
	uint64_t seed = order->seed + outcome->count;

	if (writing)
		fill_pattern(e->buffer, order->length, seed);
	if (order->stop_inside)
		lay_tripwire(e->buffer, order->length);
	outcome->status = request(e, order, order->opcode);
	if (outcome->status)
		return false;
	outcome->count++;
	outcome->sum += *(uint64_t *)e->buffer;
	if (writing && order->until_told) {
		memset(e->buffer, 0, order->length);
		assert_ok(request(e, order, IBV_WR_RDMA_READ));
		expect_pattern(e->buffer, order->length, seed);
	}
	return true;
}

static void obey(struct peer *target, struct endpoint *e, const struct order *order)
{
	struct outcome outcome = {0};
	uint64_t earlier_calls = attach_calls();
	bool going = step(e, order, &outcome);

	if (order->until_told) {
		barrier(target);
		while (going && (outcome.count < order->at_least || !has_spoken(target)))
			going = step(e, order, &outcome);
		hear_number(target);
	}
	outcome.attach_calls = attach_calls() - earlier_calls;
	tell(target, &outcome, sizeof(outcome));
	if (order->opcode == IBV_WR_RDMA_READ)
		tell(target, e->buffer, order->length);
}

static void be_requester(struct peer *target)
{
	struct endpoint *e = connect_to(target, .size = LONGEST_ORDER);
	struct order order;

	while (recv(target->socket, &order, sizeof(order), MSG_WAITALL) == sizeof(order))
		obey(target, e, &order);
}

static struct rig connect_rig(const struct endpoint *beside, const char *env)
{
	struct peer *requester = spawn_with(be_requester, env);

	return (struct rig){requester, connect_to(requester, .beside = beside)};
}

struct rig start_rig(const char *env)
{
	return connect_rig(NULL, env);
}

struct rig add_rig(struct rig beside, const char *env)
{
	return connect_rig(beside.end, env);
}

struct ibv_mr *share(struct rig rig, void *start, size_t length)
{
	return register_memory(rig.end->pd, start, length, FULL_ACCESS);
}

static bool has_stopped(const struct peer *child)
{
	siginfo_t info = {0};

	waitid(P_PID, child->pid, &info, WSTOPPED | WNOHANG | WNOWAIT);
	return info.si_pid;
}

void give_order(struct rig rig, struct order order)
{
	tell(rig.requester, &order, sizeof(order));
	if (order.stop_inside)
		wait_until(has_stopped(rig.requester));
	if (order.until_told)
		barrier(rig.requester);
}

struct outcome await_outcome(struct rig rig)
{
	struct outcome outcome;

	hear(rig.requester, &outcome, sizeof(outcome));
	return outcome;
}

static struct outcome await_success(struct rig rig)
{
	struct outcome outcome = await_outcome(rig);

	assert_int_equal(outcome.status, IBV_WC_SUCCESS);
	return outcome;
}

struct outcome call_off(struct rig rig)
{
	tell_number(rig.requester, 0);
	return await_success(rig);
}

struct outcome carry_out(struct rig rig, struct order order)
{
	give_order(rig, order);
	return await_success(rig);
}

const uint8_t *remote_read(struct rig rig, const struct ibv_mr *mr, void *at, size_t length)
{
	static uint8_t bytes[LONGEST_ORDER];

	carry_out(rig, ORDER(mr, .opcode = IBV_WR_RDMA_READ, .at = at, .length = length));
	hear(rig.requester, bytes, length);
	return bytes;
}

void expect_reachable(struct rig rig, const struct ibv_mr *mr)
{
	uint64_t seed = random_number();

	remote_write(rig, mr, .seed = seed);
	expect_pattern(mr->addr, mr->length, seed);
	fill_pattern(mr->addr, mr->length, seed + 1);
	expect_pattern(remote_read(rig, mr, mr->addr, mr->length), mr->length, seed + 1);
}
