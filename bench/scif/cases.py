"""SCIF beside what the machine allows, and the proxy."""

from runner.launch import BUILD, program
from runner.model import Figure, Row, Table, at_least, at_most
from runner.tools import BANDWIDTH, LATENCY

scif = program("bench/scif/scif_bench")
proxy = program("bench/scif/proxy_bench", str(BUILD / "bin/anyverbs"))
memcpy = Figure("`memcpy`", BANDWIDTH, scif, "memcpy", rounds=3)
floor = Figure("bare shared memory", LATENCY, scif, "floor", rounds=3)

TABLES = [
    Table("scif", [
        *(Row(f"scif-{call}", Figure(f"`scif_{call}`, 1 MiB", BANDWIDTH, scif, call, rounds=3),
              memcpy, [at_least(0.8)]) for call in ("writeto", "vwriteto", "readfrom")),
        Row("scif-mmap", Figure("8 B through `scif_mmap`", LATENCY, scif, "mmap", rounds=3),
            floor, [at_most(1.2)]),
        Row("scif-send", Figure("8 B by `scif_send`", LATENCY, scif, "message", rounds=3)),
    ]),
    Table("proxy", [
        Row("proxy-bw", Figure("SEND, 1 MiB", BANDWIDTH, proxy, "bandwidth", rounds=3),
            targets=[at_least(3)]),
        Row("proxy-lat", Figure("SEND, 8 B", LATENCY, proxy, "latency", rounds=3)),
        Row("proxy-memory", Figure("Memory of the sending proxy after 4 GiB", "MiB", proxy,
                                   "memory", rounds=3), targets=[at_most(16)]),
    ]),
]
