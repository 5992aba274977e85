"""The speed of each kind of registered memory, and what adoption costs the program."""

from runner.launch import program
from runner.model import Figure, Row, Table, at_least, at_most
from runner.tools import both, perftest

MAPPED = {
    "malloc": "`malloc(65536)`",
    "small": "`malloc(256)`",
    "shared": "shared anonymous memory",
    "memfd": "a memfd",
    "sysv": "a SysV segment",
    "file": "a mapped file",
    "container": "threads, and no `userfaultfd`",
    "forked": "threads, after a `fork`",
    "io_uring": "beside io_uring's fixed buffers",
    "crowd": "the last of 20,000 regions",
}
UNMAPPED = {"stack": "a stack", "odp": "an on-demand region"}
LABELS = {"aligned": "page-aligned", **MAPPED, **UNMAPPED}
SHAPES = {name: program("bench/memory/memory_shapes", env={"SHAPE": name}) for name in LABELS}
FORK = program("bench/memory/memory_pauses", "beside_a_fork")


def latency(shape: str) -> Figure:
    return Figure(LABELS[shape], "µs", SHAPES[shape], "latency")


def bandwidth(shape: str) -> Figure:
    return Figure(LABELS[shape], "GB/s", SHAPES[shape], "bandwidth")


def per_transfer(label: str, *options: str) -> Figure:
    return Figure(label, "µs", program("bench/memory/per_transfer", options=options), "time")


def among_threads(label: str, *options: str) -> Figure:
    return Figure(label, "µs", program("bench/memory/memory_pauses", "among_threads",
                                       options=options), "time")


def attached(test: str) -> Figure:
    return perftest(test, 4096, link=both("--memory", "attach"), iterations=50000,
                    label=f"`{test}`, 4 KiB, `--memory attach`")


TABLES = [
    Table("shapes", [
        Row(f"shape-{name}", latency(name), latency("aligned"),
            [at_most(1.5)] if name in MAPPED else [])
        for name in [*MAPPED, *UNMAPPED]
    ]),
    Table("shape-bandwidths", [
        Row(f"bandwidth-of-{name}", bandwidth(name), bandwidth("aligned"),
            [at_least(0.8)] if name in MAPPED else [])
        for name in [*MAPPED, *UNMAPPED] if name != "small"
    ]),
    Table("streams", [
        Row("attach-stream", attached("ib_write_bw"), attached("ib_read_bw"), [at_least(0.5)]),
    ]),
    Table("registration", [
        Row("register", per_transfer("Register 1 MiB at both ends, WRITE it, deregister"),
            per_transfer("`--memory attach`", "--memory", "attach"), [at_most(1.5)]),
        Row("register-threads", among_threads("Register 4 KiB among 16 threads, mean of 1,000"),
            targets=[at_most(1000)]),
        Row("register-held", among_threads("The same, `--memory mapped`", "--memory", "mapped"),
            targets=[at_most(1000)]),
        Row("fork-mapped", Figure("Longest WRITE during a fork with 1 GiB", "ms", FORK, "mapped"),
            targets=[at_most(50)]),
        Row("fork-engine", Figure("The same, for an atomic on a stack", "ms", FORK, "by_engine"),
            targets=[at_most(50)]),
    ]),
]
