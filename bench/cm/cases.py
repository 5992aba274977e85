"""Connecting and disconnecting through the stock librdmacm."""

from runner.launch import program
from runner.model import Figure, Row, Table, at_least, at_most

cycles = program("bench/cm/cycles", env={"SCALE": "100000"}, timeout=600)

TABLES = [
    Table("connections", [
        Row("connect-rate", Figure("Connect and disconnect", "cycles/s", cycles, "rate", 2),
            targets=[at_least(5000)]),
        Row("connect-memory", Figure("Memory kept for each cycle", "B", cycles, "memory", 2),
            targets=[at_most(1)]),
        Row("connect-descriptors",
            Figure("Descriptors kept by all cycles", "", cycles, "descriptors", 2),
            targets=[at_most(0)]),
    ]),
]
