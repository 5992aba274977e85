"""Programs that sleep until a message comes, beside the same over TCP."""

from runner.launch import program
from runner.model import Figure, Row, Table, at_least, at_most
from runner.tools import LATENCY, perftest, qperf

SCALE = {"SCALE": "200000"}
rdma = program("tests/events/store_test", "store__over_rdma", env=SCALE)
tcp = program("tests/events/store_test", "store__over_tcp", env=SCALE, options=None)

TABLES = [
    Table("events", [
        Row("event-lat",
            perftest("ib_send_lat", 64, "-e", label="`ib_send_lat -e`, 64 B", iterations=50_000),
            qperf("tcp_lat", 64), [at_most(0.9)]),
        Row("epoll-rate", Figure("epoll key-value server, 8 clients", "k/s", rdma, "rate"),
            Figure("the same over TCP", "k/s", tcp, "rate"), [at_least(1.2)]),
        Row("epoll-cpu", Figure("Its CPU time for one request, both ends", LATENCY, rdma, "cpu"),
            Figure("the same over TCP", LATENCY, tcp, "cpu"), [at_most(1)]),
        Row("handoff-lat", Figure("From a poller to a worker on its CPU, 90th percentile", LATENCY,
                                  program("bench/events/handoff"), "latency")),
    ]),
]
