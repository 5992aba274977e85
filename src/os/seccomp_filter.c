/* An interpreter for the part of classic BPF that seccomp accepts. */
#include "os/seccomp_filter.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <string.h>

#include "os/util.h"

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

struct machine {
	struct seccomp_data data;
	uint32_t a, x, memory[BPF_MEMWORDS];
};

static uint32_t load(const struct machine *machine, struct sock_filter step)
{
	uint32_t word;

	switch (BPF_MODE(step.code)) {
	case BPF_ABS:
		memcpy(&word, (const char *)&machine->data + step.k, sizeof(word));
		return word;
	case BPF_MEM:
		return machine->memory[step.k];
	case BPF_LEN:
		return sizeof(machine->data);
	default:
		return step.k;
	}
}

static uint32_t compute(unsigned operation, uint32_t a, uint32_t b)
{
	switch (operation) {
	case BPF_ADD:
		return a + b;
	case BPF_SUB:
		return a - b;
	case BPF_MUL:
		return a * b;
	case BPF_DIV:
		return b ? a / b : 0;
	case BPF_AND:
		return a & b;
	case BPF_OR:
		return a | b;
	case BPF_XOR:
		return a ^ b;
	case BPF_LSH:
		return a << b % 32;
	case BPF_RSH:
		return a >> b % 32;
	default:
		return -a;
	}
}

static uint32_t distance(struct sock_filter step, uint32_t a, uint32_t b)
{
	switch (BPF_OP(step.code)) {
	case BPF_JEQ:
		return a == b ? step.jt : step.jf;
	case BPF_JGT:
		return a > b ? step.jt : step.jf;
	case BPF_JGE:
		return a >= b ? step.jt : step.jf;
	case BPF_JSET:
		return a & b ? step.jt : step.jf;
	default:
		return step.k;
	}
}

static uint32_t run(const struct sock_fprog *filter, struct machine *machine)
{
	for (uint32_t at = 0; at < filter->len; at++) {
		struct sock_filter step = filter->filter[at];
		uint32_t operand = BPF_SRC(step.code) == BPF_X ? machine->x : step.k;

		switch (BPF_CLASS(step.code)) {
		case BPF_LD:
			machine->a = load(machine, step);
			break;
		case BPF_LDX:
			machine->x = load(machine, step);
			break;
		case BPF_ST:
		case BPF_STX:
			machine->memory[step.k] = step.code == BPF_ST ? machine->a : machine->x;
			break;
		case BPF_ALU:
			machine->a = compute(BPF_OP(step.code), machine->a, operand);
			break;
		case BPF_JMP:
			at += distance(step, machine->a, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(step.code) == BPF_A ? machine->a : step.k;
		default:
			if (BPF_MISCOP(step.code) == BPF_TAX)
				machine->x = machine->a;
			else
				machine->a = machine->x;
		}
	}
	return SECCOMP_RET_KILL_PROCESS;
}

bool av_filter_kills(const struct sock_fprog *filter, int number, long argument)
{
	struct machine machine = {
		.data = {.nr = number, .arch = OWN_ARCHITECTURE, .args = {(uint64_t)argument}}};
	uint32_t action = run(filter, &machine) & SECCOMP_RET_ACTION_FULL;

	return action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG &&
	       action != SECCOMP_RET_ERRNO && action != SECCOMP_RET_TRACE &&
	       action != SECCOMP_RET_USER_NOTIF;
}
