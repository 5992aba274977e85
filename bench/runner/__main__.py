"""Measures the chosen rows, and prints their tables. A missed target is a result, not a failure."""

import argparse
import fnmatch
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Optional, Sequence

from runner import launch, report
from runner.catalogue import ROOT, load_cases
from runner.model import Plot, Row
from runner.pages import Pages
from runner.plot import draw_curves
from runner.records import machine
from runner.results import Results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help="a table, a row or a plot; wildcards work (default: all)")
    parser.add_argument("--list", action="store_true", help="print the names")
    parser.add_argument("--rounds", type=int, choices=range(1, 101), metavar="N",
                        help="take the median of N runs (default: 5, fewer for slow rows)")
    parser.add_argument("--verbose", action="store_true", help="print every run")
    parser.add_argument("--write", action="store_true",
                        help="keep the results in docs/measurements.json, and update the pages")
    parser.add_argument("--pages", action="store_true",
                        help="measure nothing, and only update the pages from that file")
    return parser.parse_args()


def prepare_namespace() -> None:
    """Opens our scratch directory to the programs, and keeps `ip netns` from the host's /run."""
    if not os.environ.get("AV_BENCH_ISOLATED"):
        sys.exit("start the benchmarks with ./dev bench, which gives them their namespaces")
    if launch.can_drop_root():
        os.chown(".", launch.NOBODY, launch.NOBODY)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)


def select(groups: dict[str, list[str]], patterns: Sequence[str]) -> set[str]:
    """A group stands for itself and its rows."""
    names = [name for group, rows in groups.items() for name in [group, *rows]]
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        found = fnmatch.filter(names, pattern)
        if not found:
            sys.exit(f"nothing is called {pattern!r}; see ./dev bench --list")
        chosen.update(found, *(groups.get(name, []) for name in found))
    return chosen


def run_rows(name: str, rows: Sequence[Row], results: Results, pages: Optional[Pages]) -> bool:
    start = time.monotonic()
    results.measure([figure for row in rows for figure in row.figures()])
    records = {row.name: record for row in rows if (record := results.record(row))}
    print(f"\n{name}, in {time.monotonic() - start:.0f} s\n\n"
          f"{report.table(rows, records, with_targets=True)}", end="", flush=True)
    if pages:
        pages.update(records)
    return len(records) == len(rows)


def run_plot(plot: Plot, results: Results, directory: Path) -> bool:
    results.measure(plot.figures())
    if any(results.median(figure) is None for figure in plot.figures()):
        return False
    path = directory / f"{plot.name}.svg"
    draw_curves(plot, results, path)
    print(f"\n{plot.title}: {path}", flush=True)
    return True


def main() -> int:
    # The programs have process groups of their own, and only our unwinding ends them.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    arguments = parse_arguments()
    cases = load_cases()
    if arguments.list:
        for group, names in cases.groups().items():
            print(f"{group:16}", *names)
        return 0
    pages = Pages(ROOT, cases) if arguments.write or arguments.pages else None
    outcomes = []
    if not arguments.pages:
        chosen = select(cases.groups(), arguments.names)
        prepare_namespace()
        results = Results(arguments.rounds, arguments.verbose)
        print(f"Measured on {machine()}.", flush=True)
        for table in cases.tables:
            if rows := [row for row in table.rows if row.name in chosen]:
                outcomes.append(run_rows(table.name, rows, results, pages))
        outcomes += [run_plot(plot, results, ROOT / "docs" if pages else launch.BUILD)
                     for plot in cases.plots if plot.name in chosen]
    if pages:
        for complaint in pages.write():
            print(complaint, file=sys.stderr)
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
