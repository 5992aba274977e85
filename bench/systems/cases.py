"""Real systems over the device, beside the same programs over TCP on loopback."""

import functools

from runner.catalogue import ROOT
from runner.launch import Command, read_values, run
from runner.model import Figure, Probe, Row, Table, at_least, at_most
from runner.tools import BANDWIDTH, LATENCY


@functools.cache
def system(name: str, *options: str) -> Probe:
    argv = [str(ROOT / "tests/systems/run"), name, "--measure", *options]
    return lambda: read_values(run(Command(argv), timeout=300))


def row(name: str, key: str, label: str, unit: str) -> Row:
    return Row(f"{name}-{key}", Figure(label, unit, system(name), key),
               Figure("TCP", unit, system(name, "--tcp"), key),
               [at_least(1) if unit.endswith("/s") else at_most(1)])


TABLES = [
    Table("systems", [
        row("ceph", "write", "Ceph, 4 MiB writes", BANDWIDTH),
        row("ceph", "read", "Ceph, 4 MiB reads", BANDWIDTH),
        row("ceph", "small", "Ceph, 4 KiB writes", "ops/s"),
        row("qemu", "time", "QEMU, migrating 128 MiB", "ms"),
        row("iser", "write", "iSER, 256 KiB writes", BANDWIDTH),
        row("iser", "read", "iSER, 256 KiB reads", BANDWIDTH),
        row("iser", "small", "iSER, 4 KiB reads", "ops/s"),
        row("mpich", "latency", "MPICH, 8 B one way", LATENCY),
        row("mpich", "allreduce", "MPICH, allreduce of 4 MiB", "ms"),
        row("gloo", "allreduce", "Gloo, allreduce of 4 MiB", "ms"),
    ]),
]
