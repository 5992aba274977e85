"""Hand-built WQEs under --as mlx5."""

from runner.launch import program
from runner.model import Figure, Probe, Row, Table, at_least, at_most
from runner.tools import RATE


def case(name: str) -> Probe:
    return program("bench/mlx5/doorbells", name, options=("--as", "mlx5"))


busy, idle, crowded = case("busy"), case("idle"), case("crowded")

TABLES = [
    Table("mlx5", [
        Row("doorbell-latency", Figure("Doorbell to CQE", "µs", busy, "latency"),
            targets=[at_most(1)]),
        Row("doorbell-rate", Figure("WQEs, a doorbell and a CQE for each", RATE, busy, "rate"),
            targets=[at_least(5)]),
        Row("doorbell-batched", Figure("WQEs, a doorbell and a CQE for 16", RATE, busy, "batched"),
            targets=[at_least(5)]),
        Row("doorbell-first", Figure("First doorbell after a pause", "µs", idle, "median", 2)),
        Row("doorbell-first-tail", Figure("The same, 99th percentile", "µs", idle, "tail", 2),
            targets=[at_most(1000)]),
        Row("doorbell-idle", Figure("CPU while idle", "%", idle, "cpu", 2), targets=[at_most(3)]),
        Row("doorbell-crowded",
            Figure("SEND one way, no core free: median", "µs", crowded, "median", 3)),
        Row("doorbell-crowded-mean", Figure("The same, mean", "µs", crowded, "mean", 3)),
    ]),
]
