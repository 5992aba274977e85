/* Usage: refuse CALL,CALL... PROGRAM [ARGUMENT]...; runs it with those system calls forbidden. */
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

#include "memory/probe.h"

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	/* Docker says ENOSYS to clone3, so that libc falls back on clone. */
	for (char *name; (name = strsep(&argv[1], ","));)
		refuse_call(seccomp_syscall_resolve_name(name),
			    strcmp(name, "clone3") == 0 ? ENOSYS : EPERM);
	execvp(argv[2], argv + 2);
	return 127;
}
