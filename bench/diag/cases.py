"""What the diagnostics cost: the default against a device without them, --check and --trace."""

import os
import tempfile

from runner.launch import BUILD
from runner.model import Figure, Row, Table, at_least, at_most
from runner.tools import Link, both, perftest, perftest_in_turns, unit_of

BARE = both(env={"LD_PRELOAD": str(BUILD / "bench/diag/libbare_device.so")})
CHECKED = both("--check", "--quiet")


def default_row(name: str, test: str, iterations: int) -> Row:
    """The machine's speed changes by far more than 3%, so the two must share their seconds.

    A stream's time comes out in whole turns, so it needs some hundreds of them.
    """
    probe = perftest_in_turns(test, 8, iterations, ours=Link(), bare=BARE)
    ours, bare = (Figure(label, unit_of(test, 8), probe, key, rounds=9)
                  for key, label in (("ours", f"`{test}`, 8 B"),
                                     ("bare", f"`{test}` without diagnostics")))
    return Row(name, ours, bare, [at_most(1.03) if test.endswith("lat") else at_least(0.97)])


def check_row(name: str, test: str) -> Row:
    checked = perftest(test, 4096, link=CHECKED, label=f"`{test}`, 4 KiB, `--check`")
    return Row(name, checked, perftest(test, 4096),
               [at_most(5) if test.endswith("lat") else at_least(0.2)])


def trace_row(name: str) -> Row:
    """Each run has a new file of some hundred megabytes."""
    def probe() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as directory:
            os.chmod(directory, 0o777)  # the programs run as another user
            link = both("--trace", f"{directory}/run.pftrace")
            return perftest("ib_write_bw", 8, link=link, iterations=2_000_000).probe()

    return Row(name, Figure("`ib_write_bw`, 8 B, `--trace`", unit_of("ib_write_bw", 8), probe),
               targets=[at_least(1)])


TABLES = [
    Table("diagnostics", [
        default_row("default-write-rate", "ib_write_bw", 60_000_000),
        default_row("default-send-rate", "ib_send_bw", 40_000_000),
        default_row("default-send-lat", "ib_send_lat", 500_000),
        check_row("check-write-bw", "ib_write_bw"),
        check_row("check-send-bw", "ib_send_bw"),
        check_row("check-send-lat", "ib_send_lat"),
        trace_row("trace-write-rate"),
    ]),
]
