"""Figures from perftest, ucx_perftest and qperf. A test's name says what it measures."""

import itertools
import re
import statistics
from dataclasses import dataclass, field
from typing import Optional, Sequence

from runner.launch import Command, device, run_pair, run_pairs_in_turns
from runner.model import Failure, Figure, Probe

LATENCY, RATE, BANDWIDTH = "µs", "M/s", "GB/s"
SMALL = 64  # up to this size, a stream is counted in messages

# A fresh port for each run, since the last one lingers in TIME_WAIT.
ports = itertools.count(20000)


@dataclass(frozen=True)
class End:
    """Where one side runs, and for perftest, with which options of `anyverbs run`."""

    netns: Optional[str] = None
    options: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Link:
    server: End = End()
    client: End = End()
    address: str = "127.0.0.1"  # the server's

    def commands(self, server: Sequence[str], client: Sequence[str]) -> tuple[Command, Command]:
        return (Command(server, 0, self.server.netns, self.server.env),
                Command(client, 1, self.client.netns, self.client.env))

    def run(self, server: Sequence[str], client: Sequence[str], port: int) -> str:
        return run_pair(*self.commands(server, client), port)


def both(*options: str, env: Optional[dict[str, str]] = None) -> Link:
    """Two ends on this host that are set up alike."""
    end = End(None, options, env or {})
    return Link(end, end)


def size_text(size: int) -> str:
    for unit, scale in ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10):
        if size >= scale:
            return f"{size // scale} {unit}"
    return f"{size} B"


def unit_of(test: str, size: int) -> str:
    if test.endswith("lat"):
        return LATENCY
    return RATE if size <= SMALL else BANDWIDTH


def iterations_for(test: str, size: int) -> int:
    """Enough for some tenths of a second over shared memory."""
    if test.endswith("lat"):
        return max(1000, min(100_000, (1 << 31) // size))
    return max(1000, min(3_000_000, (1 << 32) // size))


def from_rate(messages_per_second: float, test: str, size: int) -> dict[str, float]:
    scale = 1e-6 if unit_of(test, size) == RATE else size * 1e-9
    return {"value": messages_per_second * scale}


def find(pattern: str, output: str) -> list[float]:
    found = re.findall(pattern, output, re.MULTILINE)
    if not found:
        raise Failure(f"no result in:\n{output[-1500:]}")
    return [float(text) for text in found]


def perftest_argv(link: Link, test: str, size: int, iterations: int, port: int,
                  arguments: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    argv = [test, "-F", "-H" if test.endswith("lat") else "-N", "-p", str(port), "-s", str(size),
            "-n", str(iterations), *arguments]
    return ([*device(*link.server.options), *argv],
            [*device(*link.client.options), *argv, link.address])


def perftest_result(output: str, test: str, size: int) -> float:
    """Latency is t_typical, taken from the samples because the summary rounds to 10 ns."""
    if test.endswith("lat"):
        return statistics.median(find(r"^\d+, (\S+)$", output))
    rate = find(rf"^ *{size}\s+\d+\s+\S+\s+\S+\s+(\S+)", output)[0] * 1e6
    return from_rate(rate, test, size)["value"]


def perftest(test: str, size: int, *arguments: str, link: Link = Link(), label: str = "",
             iterations: int = 0) -> Figure:
    def probe() -> dict[str, float]:
        port = next(ports)
        argv = perftest_argv(link, test, size, iterations or iterations_for(test, size), port,
                             arguments)
        return {"value": perftest_result(link.run(*argv, port), test, size)}

    return Figure(label or f"`{test}`, {size_text(size)}", unit_of(test, size), probe)


def perftest_in_turns(test: str, size: int, iterations: int, **links: Link) -> Probe:
    """Gives a value for each link, by its name. A rate is for the share of time that it had."""
    def probe() -> dict[str, float]:
        pairs = [(*link.commands(*perftest_argv(link, test, size, iterations, port)), port)
                 for link, port in zip(links.values(), ports)]
        scale = 1 if test.endswith("lat") else len(links)
        return {name: scale * perftest_result(output, test, size)
                for name, output in zip(links, run_pairs_in_turns(pairs))}

    return probe


def ucx(test: str, size: int) -> Figure:
    """UCX over its own shared memory: the posix transport for the low-level tests."""
    transport = ["-x", "posix", "-d", "memory"] if test.startswith("put_") else []

    def probe() -> dict[str, float]:
        port = next(ports)
        argv = ["ucx_perftest", "-p", str(port)]
        options = ["-f", "-v", "-t", test, "-s", str(size), "-n", str(iterations_for(test, size))]
        link = both(env={"UCX_TLS": "sm"})
        output = link.run(argv, [*argv, link.address, *options, *transport], port)
        if test.endswith("lat"):
            return {"value": find(r"^\d+,([\d.]+),", output)[0]}
        return from_rate(find(r"^\d+,.*,(\d+)$", output)[0], test, size)

    return Figure(f"UCX `{test}`", unit_of(test, size), probe)


def qperf(test: str, size: int, link: Link = Link(), label: str = "") -> Figure:
    def probe() -> dict[str, float]:
        port = next(ports)
        argv = ["qperf", "-lp", str(port)]
        options = ["-t", "1", "-uu", "-m", str(size), test, "quit"]
        output = link.run(argv, [*argv, link.address, *options], port)
        if test.endswith("lat"):
            return {"value": find(r"latency\s+=\s+([\d.]+) ns", output)[0] * 1e-3}
        return from_rate(find(r"bw\s+=\s+([\d.]+) bytes/sec", output)[0] / size, test, size)

    return Figure(label or f"qperf `{test}`", unit_of(test, size), probe)
