"""Our programs on MPICH, Gloo and librpma. Each checks its data, and rank 0 prints the figures."""

import os
from pathlib import Path

from host import Missing

PROGRAMS = Path(os.environ.get("AV_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"),
                "tests/systems")


def program(name, package):
    if not (PROGRAMS / name).exists():
        raise Missing(f"{name} was not built: install {package}, and configure again")
    return PROGRAMS / name


def ranks_and_rounds(host):
    """A test has more ranks than a pair. A measurement has one for each of two CPUs."""
    return (2, 100) if host.measuring else (3, 2)


def pass_on(host, output):
    for name, value in map(str.split, output.decode().splitlines()):
        host.report(name, float(value))


def run_mpich(host):
    collectives = program("on_mpich", "libmpich-dev")
    ranks, rounds = ranks_and_rounds(host)
    # Without NOLOCAL, ranks on one host use MPICH's own shared memory.
    os.environ.update(MPIR_CVAR_NOLOCAL="1",
                      UCX_TLS="tcp,self" if host.tcp else "rc_verbs,ud_verbs:aux,self")
    pass_on(host, host.call("mpiexec.mpich", "-hosts", "127.0.0.1", "-n", ranks, collectives,
                            rounds, traffic=True))


def run_gloo(host):
    allreduce = program("on_gloo", "libgloo-dev")
    ranks, rounds = ranks_and_rounds(host)
    command = [allreduce, "tcp" if host.tcp else "ibverbs", host.directory, rounds, ranks]
    others = [host.start(*command, rank, traffic=True) for rank in range(1, ranks)]
    pass_on(host, host.call(*command, 0, traffic=True))
    for other in others:
        host.finish(other)


def run_rpma(host):
    if host.tcp:
        raise Missing("librpma has no transport for TCP")
    log = program("on_rpma", "librpma-dev")
    server = host.start(log, "serve", "file", traffic=True)
    host.call("anyverbs", "wait", 7204)
    host.call(log, "append", traffic=True)
    host.finish(server)
