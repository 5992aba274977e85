"""What a device costs when idle, and whether costs stay level at ten times the size."""

from runner.launch import program
from runner.model import Figure, Probe, Row, Table, at_least, at_most
from runner.tools import RATE, size_text

LEVEL = at_most(2)


def case(name: str, scale: int = 0) -> Probe:
    return program("bench/scale/scale", name, env={"SCALE": str(scale)}, timeout=600)


def growth(name: str, per: str, units: tuple[str, str], large: tuple[str, Probe],
           small: tuple[str, Probe]) -> list[Row]:
    return [Row(f"{name}-{key}",
                Figure(f"{large[0]}: {key} for each {per}", unit, large[1], key, rounds=2),
                Figure(small[0], unit, small[1], key, rounds=2), [LEVEL])
            for key, unit in zip(("time", "memory"), units)]


def counted(name: str, things: str, count: int) -> tuple[str, Probe]:
    return f"{count:,} {things}", case(name, count)


def sized(name: str, thing: str, size: int) -> tuple[str, Probe]:
    return f"{thing} of {size_text(size)}", case(name, size)


crowd = case("queue_pairs", 10_000)
threads = case("threads")
PER_OBJECT, PER_GIB = ("µs", "KiB"), ("ms", "MiB")

TABLES = [
    Table("cost", [
        Row("idle", Figure("CPU of an idle, connected process", "%", case("idle"), "cpu", 2),
            targets=[at_most(1)]),
        Row("crowd-memory", Figure("Memory for each of 10,000 QPs", "KiB", crowd, "memory"),
            targets=[at_most(8)]),
        Row("crowd-latency", Figure("SEND latency among them", "ns", crowd, "latency_crowded"),
            Figure("the QP alone", "ns", crowd, "latency_alone"), [at_most(1.2)]),
        Row("crowd-rate", Figure("WRITE rate among them", RATE, crowd, "rate_crowded"),
            Figure("the QP alone", RATE, crowd, "rate_alone"), [at_least(0.83)]),
        Row("threads", Figure("WRITE rate of two threads", RATE, threads, "two"),
            Figure("one thread", RATE, threads, "one"), [at_least(1.7)]),
    ]),
    Table("scale", [
        # 256 processes have ten times the connections of 81.
        *growth("processes", "QP", PER_OBJECT, counted("all_to_all", "processes", 256),
                counted("all_to_all", "processes", 81)),
        *growth("qps", "QP", PER_OBJECT, counted("queue_pairs", "QPs", 100_000),
                counted("queue_pairs", "QPs", 10_000)),
        *growth("regions", "region", PER_OBJECT, counted("many_regions", "regions", 100_000),
                counted("many_regions", "regions", 10_000)),
        *growth("huge-region", "GiB", PER_GIB, sized("huge_region", "A region", 8 << 30),
                sized("huge_region", "a region", 819 << 20)),
        *growth("huge-message", "GiB", PER_GIB, sized("huge_message", "A WRITE", 1 << 30),
                sized("huge_message", "a WRITE", 102 << 20)),
    ]),
]
