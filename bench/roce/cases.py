"""RoCEv2 over veth beside TCP on the same link, and beside Soft-RoCE inside one guest."""

import functools
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from runner.launch import BUILD
from runner.model import Failure, Figure, Row, Table, at_least, at_most
from runner.tools import BANDWIDTH, LATENCY, End, Link, perftest, qperf

HERE = Path(__file__).resolve().parent
LARGE = 64 << 10
LOSS = """table inet loss { chain input { type filter hook input priority 0;
          udp dport 4791 numgen random mod 1000 0 drop; }; }"""


@functools.cache
def build_hosts(name: str, lossy: bool) -> None:
    def on(number: int, *argv: str, text: str = "") -> None:
        subprocess.run(["ip", "netns", "exec", f"{name}{number}", *argv], input=text, text=True,
                       check=True)

    for number in 1, 2:
        subprocess.run(["ip", "netns", "add", f"{name}{number}"], check=True)
    on(1, "ip", *f"link add eth0 mtu 9000 type veth peer eth0 mtu 9000 netns {name}2".split())
    for number in 1, 2:
        on(number, "ip", "-batch", "-",
           text=f"address add 192.0.2.{number}/24 dev eth0\nlink set eth0 up\nlink set lo up\n")
        if lossy:
            on(number, "nft", "-f", "-", text=LOSS)


class Veth(Link):
    """Its namespaces are made on first use."""

    def run(self, server: Sequence[str], client: Sequence[str], port: int) -> str:
        name = str(self.server.netns)[:-1]
        build_hosts(name, name == "lossy")
        return super().run(server, client, port)


def veth(name: str) -> Link:
    server, client = (End(host, ("--net", "eth0", "--fabric", host))
                      for host in (f"{name}1", f"{name}2"))
    return Veth(server, client, "192.0.2.1")


def on_wire(test: str, size: int, name: str = "clean") -> Figure:
    return perftest(test, size, "-x", "1", link=veth(name), iterations=50_000)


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


write_bw = on_wire("ib_write_bw", LARGE)
read_bw = on_wire("ib_read_bw", LARGE)
tcp_bw = qperf("tcp_bw", LARGE, veth("clean"))


def with_loss(test: str) -> Figure:
    figure = on_wire(test, LARGE, "lossy")
    return replace(figure, label=f"{figure.label}, 0.1% loss")


TABLES = [
    Table("roce", [
        Row("roce-write-bw", write_bw, tcp_bw, [at_least(0.8), at_least(1)]),
        Row("roce-read-bw", read_bw, tcp_bw, [at_least(0.8)]),
        Row("roce-send-bw", on_wire("ib_send_bw", LARGE), tcp_bw),
        Row("roce-send-lat", on_wire("ib_send_lat", 8), qperf("tcp_lat", 8, veth("clean")),
            [at_most(0.75)]),
        Row("roce-write-loss", with_loss("ib_write_bw"), replace(write_bw, label="no loss"),
            [at_least(0.5)]),
        Row("roce-read-loss", with_loss("ib_read_bw"), replace(read_bw, label="no loss"),
            [at_least(0.5)]),
    ]),
    Table("guest", [beside_soft_roce(test, way, label)
                    for way, label in (("wire", "RoCEv2 over veth"), ("local", "one host"))
                    for test in ("ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_send_lat")]),
]
