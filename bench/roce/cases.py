"""RoCEv2 over veth beside TCP on the same link, and beside Soft-RoCE inside one guest."""

import functools
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from runner.launch import BUILD, Command, device, read_values, run
from runner.model import Failure, Figure, Probe, Row, Table, at_least, at_most
from runner.tools import BANDWIDTH, LATENCY, End, Link, perftest, ports, qperf

HERE = Path(__file__).resolve().parent
LARGE = 64 << 10
MTUS = {"ordinary": 1500, "jumbo": 9000, "lossy": 9000}
# The headers and ICRC of most packets in a stream of WRITEs, and of READ responses.
OVERHEADS = {"write": 32, "read": 16}
LOSS = """table inet loss { chain input { type filter hook input priority 0;
          udp dport 4791 numgen random mod 1000 0 drop; }; }"""


@functools.cache
def build_hosts(name: str) -> None:
    def on(number: int, *argv: str, text: str = "") -> None:
        subprocess.run(["ip", "netns", "exec", f"{name}{number}", *argv], input=text, text=True,
                       check=True)

    for number in 1, 2:
        subprocess.run(["ip", "netns", "add", f"{name}{number}"], check=True)
    mtu = MTUS[name]
    on(1, "ip", *f"link add eth0 mtu {mtu} type veth peer eth0 mtu {mtu} netns {name}2".split())
    for number in 1, 2:
        on(number, "ip", "-batch", "-",
           text=f"address add 192.0.2.{number}/24 dev eth0\nlink set eth0 up\nlink set lo up\n")
        if name == "lossy":
            on(number, "nft", "-f", "-", text=LOSS)


class Veth(Link):
    """Its namespaces are made on first use."""

    def run(self, server: Sequence[str], client: Sequence[str], port: int) -> str:
        build_hosts(str(self.server.netns)[:-1])
        return super().run(server, client, port)


def veth(name: str) -> Link:
    server, client = (End(host, ("--net", "eth0", "--fabric", host))
                      for host in (f"{name}1", f"{name}2"))
    return Veth(server, client, "192.0.2.1")


@functools.cache
def on_wire(test: str, size: int, name: str = "jumbo") -> Figure:
    return perftest(test, size, "-x", "1", link=veth(name), iterations=30_000)


@functools.cache
def tcp_bw(name: str) -> Figure:
    return qperf("tcp_bw", LARGE, veth(name))


def udp_floor(operation: str, name: str) -> Figure:
    payload = 1024 if MTUS[name] == 1500 else 4096

    def probe() -> dict[str, float]:
        port, link = next(ports), veth(name)
        argv = [str(BUILD / "bench/roce/udp_floor"), str(port), str(payload),
                str(OVERHEADS[operation])]
        return read_values(link.run(argv, [*argv, link.address], port))

    return Figure(f"bare UDP, {payload + OVERHEADS[operation]:,} B packets", BANDWIDTH, probe)


def stream_rows(operation: str, name: str, of_tcp: float) -> list[Row]:
    ours = on_wire(f"ib_{operation}_bw", LARGE, name)
    ours = replace(ours, label=f"{ours.label}, MTU {MTUS[name]}")
    row = f"roce-{MTUS[name]}-{operation}"
    return [Row(f"{row}-bw", ours, tcp_bw(name), [at_least(of_tcp)]),
            Row(f"{row}-floor", ours, udp_floor(operation, name))]


@functools.cache
def guest_figures() -> dict[str, float]:
    """One boot gives them all; in-guest interleaves its own rounds."""
    command = shlex.join([str(HERE / "in-guest"), str(BUILD.resolve() / "bin/anyverbs")])
    result = subprocess.run([HERE / "../../tests/support/rxe-guest", "run", "--mtu", "9000",
                             "--timeout", "900", command], capture_output=True, text=True)
    if result.returncode:
        raise Failure(f"the guest failed:\n{result.stderr[-1500:]}")
    figures: dict[str, list[float]] = {}
    for name, value in re.findall(r"^(\S+) ([\d.]+)$", result.stdout, re.MULTILINE):
        if float(value):  # perftest prints 0 when it distrusts the guest's clock
            figures.setdefault(name, []).append(float(value))
    return {name: min(values) if name.endswith("lat") else max(values)
            for name, values in figures.items()}


def beside_soft_roce(test: str, way: str, label: str) -> Row:
    unit, size = (LATENCY, "8 B") if test.endswith("lat") else (BANDWIDTH, "64 KiB")
    return Row(f"guest-{way}-{test[3:].replace('_', '-')}",
               Figure(f"`{test}`, {size}, {label}", unit, guest_figures, f"{way}/{test}", 1),
               Figure("Soft-RoCE", unit, guest_figures, f"rxe/{test}", 1))


def with_loss(operation: str) -> Row:
    lossy, clean = (on_wire(f"ib_{operation}_bw", LARGE, name) for name in ("lossy", "jumbo"))
    return Row(f"roce-{operation}-loss", replace(lossy, label=f"{lossy.label}, 0.1% loss"),
               replace(clean, label="no loss"), [at_least(0.5)])


def incast(name: str, label: str, rmem_max: int) -> Row:
    def senders(count: int) -> Probe:
        command = Command(["unshare", "--map-root-user", *device(), f"{BUILD}/bench/roce/incast"],
                          env={"HOSTS": str(count), "RMEM_MAX": str(rmem_max)})
        return lambda: read_values(run(command))

    return Row(name, Figure(f"16 senders, `rmem_max` {label}", BANDWIDTH, senders(16)),
               Figure("one sender", BANDWIDTH, senders(1)), [at_least(0.7)])


tcp_lat = qperf("tcp_lat", 8, veth("jumbo"))

TABLES = [
    Table("incast", [incast("incast-large-buffer", "4 MiB", 4 << 20),
                     incast("incast-default-buffer", "208 KiB", 212992)]),
    Table("roce", [
        *stream_rows("write", "ordinary", 0.8),
        *stream_rows("read", "ordinary", 0.7),
        *stream_rows("write", "jumbo", 1),
        *stream_rows("read", "jumbo", 0.9),
        Row("roce-send-bw", on_wire("ib_send_bw", LARGE), tcp_bw("jumbo")),
        Row("roce-send-lat", on_wire("ib_send_lat", 8), tcp_lat, [at_most(0.75)]),
        Row("roce-event-lat",
            perftest("ib_send_lat", 8, "-x", "1", "-e", link=veth("jumbo"), iterations=10_000,
                     label="`ib_send_lat -e`, 8 B"), tcp_lat),
        with_loss("write"),
        with_loss("read"),
    ]),
    Table("guest", [beside_soft_roce(test, way, label)
                    for way, label in (("wire", "RoCEv2 over veth"), ("local", "one host"))
                    for test in ("ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_send_lat")]),
]
