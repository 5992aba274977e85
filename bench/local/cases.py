"""The local link: perftest beside UCX's shared memory, TCP and what the machine allows."""

from dataclasses import replace
from typing import Callable, Sequence

from runner.launch import BUILD, program
from runner.model import Figure, Plot, Row, Table, at_least, at_most, within
from runner.tools import BANDWIDTH, LATENCY, both, perftest, qperf, ucx

LARGE = 64 << 10


def baseline(kind: str, label: str, test: str, size: int) -> Figure:
    library = BUILD / f"bench/local/libbaseline_{kind}.so"
    link = both("--memory", "copy", env={"LD_PRELOAD": str(library)})
    return perftest(test, size, "--use_old_post_send", link=link, label=label)


def slower_way(way: str, test: str, size: int) -> Figure:
    figure = perftest(test, size, link=both("--memory", way), iterations=2000)
    return replace(figure, label=f"{figure.label}, `--memory {way}`", rounds=3)


def curve(label: str, make: Callable[[str, int], Figure], test: str,
          sizes: Sequence[int]) -> dict[int, Figure]:
    return {size: replace(make(test, size), label=f"{label} {test}", rounds=2) for size in sizes}


write_lat = perftest("ib_write_lat", 8)
write_rate = perftest("ib_write_bw", 8)
send_lat = perftest("ib_send_lat", 8)
send_bw = perftest("ib_send_bw", LARGE)
put_bw = ucx("ucp_put_bw", LARGE)
floor = program("bench/local/floor", options=None)

TABLES = [
    Table("local", [
        Row("write-lat", write_lat, ucx("put_lat", 8), [at_most(2)]),
        Row("write-lat-baseline", write_lat,
            baseline("copy", "a device that only copies", "ib_write_lat", 8),
            [within(0.025, LATENCY)]),
        Row("send-lat", send_lat, ucx("tag_lat", 8), [at_most(1.25), at_most(1)]),
        Row("write-rate", write_rate, ucx("put_bw", 8), [at_least(0.35)]),
        Row("write-rate-baseline", write_rate,
            baseline("nothing", "a device that does nothing", "ib_write_bw", 8)),
        Row("send-rate", perftest("ib_send_bw", 8), ucx("tag_bw", 8), [at_least(1)]),
        Row("write-bw", perftest("ib_write_bw", LARGE), put_bw, [at_least(0.8), at_least(0.95)]),
        Row("read-bw", perftest("ib_read_bw", LARGE), put_bw, [at_least(0.8), at_least(0.95)]),
        Row("send-bw", send_bw, ucx("tag_bw", LARGE), [at_least(2.5), at_least(3)]),
        Row("tcp-lat", send_lat, qperf("tcp_lat", 8)),
        Row("tcp-bw", send_bw, qperf("tcp_bw", LARGE)),
    ]),
    Table("ways", [
        Row(f"{way}-{name}", slower_way(way, test, size))
        for way in ("attach", "copy")
        for name, test, size in [("send-lat", "ib_send_lat", 8), ("read-lat", "ib_read_lat", 8),
                                 ("write-lat", "ib_write_lat", 8),
                                 ("read-bw", "ib_read_bw", LARGE),
                                 ("write-bw", "ib_write_bw", LARGE)]
    ]),
    Table("floors", [
        Row(f"floor-{key}", Figure(label, unit, floor, key, rounds=3))
        for key, label, unit in [
            ("shm_latency", "8 B through shared memory", LATENCY),
            ("cma_latency", "8 B by `process_vm_writev`", LATENCY),
            ("udp_latency", "64 B by UDP on loopback, polling", LATENCY),
            ("memcpy_65536", "64 KiB by `memcpy`", BANDWIDTH),
            ("cma_copy_65536", "64 KiB by `process_vm_writev`", BANDWIDTH),
            ("udp_plain", "4 KiB datagrams on loopback", BANDWIDTH),
            ("udp_gso", "4 KiB datagrams with GSO and GRO", BANDWIDTH),
        ]
    ]),
]

LATENCY_SIZES = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20]
STREAM_SIZES = [256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20]

PLOTS = [
    Plot("latency", "One-way latency on one host", [
        curve("anyverbs", perftest, "ib_write_lat", LATENCY_SIZES),
        curve("anyverbs", perftest, "ib_send_lat", LATENCY_SIZES),
        curve("UCX", ucx, "tag_lat", LATENCY_SIZES),
        curve("qperf", qperf, "tcp_lat", LATENCY_SIZES),
    ]),
    Plot("bandwidth", "Bandwidth on one host", [
        curve("anyverbs", perftest, "ib_write_bw", STREAM_SIZES),
        curve("anyverbs", perftest, "ib_send_bw", STREAM_SIZES),
        curve("UCX", ucx, "ucp_put_bw", STREAM_SIZES),
        curve("UCX", ucx, "tag_bw", STREAM_SIZES),
        curve("qperf", qperf, "tcp_bw", STREAM_SIZES),
    ]),
]
