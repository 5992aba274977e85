"""What the diagnostics cost: the default against a device built without them, and --check."""

from dataclasses import replace

from runner.launch import BUILD
from runner.model import Row, Table, at_least, at_most
from runner.tools import both, perftest

BARE = both(env={"LD_PRELOAD": str(BUILD / "bench/insight/libbare_device.so")})
CHECKED = both("--check", "--quiet")


def default_row(name: str, test: str, size: int) -> Row:
    """A difference of 3% shows only in the median of many runs."""
    bare = perftest(test, size, link=BARE, label=f"`{test}` without diagnostics")
    return Row(name, replace(perftest(test, size), rounds=15, median=True),
               replace(bare, rounds=15, median=True),
               [at_most(1.03) if test.endswith("lat") else at_least(0.97)])


def check_row(name: str, test: str) -> Row:
    checked = perftest(test, 4096, link=CHECKED, label=f"`{test}`, 4 KiB, `--check`")
    return Row(name, checked, perftest(test, 4096),
               [at_most(5) if test.endswith("lat") else at_least(0.2)])


TABLES = [
    Table("diagnostics", [
        default_row("default-write-rate", "ib_write_bw", 8),
        default_row("default-send-rate", "ib_send_bw", 8),
        default_row("default-send-lat", "ib_send_lat", 8),
        check_row("check-write-bw", "ib_write_bw"),
        check_row("check-send-bw", "ib_send_bw"),
        check_row("check-send-lat", "ib_send_lat"),
    ]),
]
