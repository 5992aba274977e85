"""What adoption costs a program that registers its buffers for each transfer."""

from runner.launch import program
from runner.model import Figure, Row, Table, at_most


def per_transfer(label: str, *options: str) -> Figure:
    return Figure(label, "µs", program("bench/memory/per_transfer", options=options), "time")


TABLES = [
    Table("registration", [
        Row("register", per_transfer("Register 1 MiB at both ends, WRITE it, deregister"),
            per_transfer("`--memory attach`", "--memory", "attach"), [at_most(1.5)]),
    ]),
]
