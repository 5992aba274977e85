"""Measures the chosen rows, and prints their tables. A missed target is a result, not a failure."""

import argparse
import fnmatch
import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from runner import launch, report
from runner.model import Plot, Table
from runner.plot import draw
from runner.results import Results

BENCH = Path(__file__).resolve().parent.parent
DOCS = BENCH.parent / "docs"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help="a table, a row or a plot; wildcards work (default: all)")
    parser.add_argument("--list", action="store_true", help="print the names")
    parser.add_argument("--rounds", type=int, choices=range(1, 101), metavar="N",
                        help="take the best of N runs (default: 5, fewer for slow rows)")
    parser.add_argument("--verbose", action="store_true", help="print every run")
    parser.add_argument("--write", action="store_true",
                        help="put whole tables and plots into the pages under docs/")
    return parser.parse_args()


def load_cases() -> tuple[list[Table], list[Plot]]:
    areas = sorted(path.parent.name for path in BENCH.glob("*/cases.py"))
    modules = [importlib.import_module(f"{area}.cases") for area in areas]
    return ([table for module in modules for table in module.TABLES],
            [plot for module in modules for plot in getattr(module, "PLOTS", [])])


def matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def prepare_namespace() -> None:
    """Opens our scratch directory to the programs, and keeps `ip netns` from the host's /run."""
    if launch.can_drop_root():
        os.chown(".", launch.NOBODY, launch.NOBODY)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)


def run_table(table: Table, results: Results, arguments: argparse.Namespace) -> bool:
    whole = matches(table.name, arguments.names)
    rows = [row for row in table.rows if whole or matches(row.name, arguments.names)]
    if not rows:
        return True
    figures = [figure for row in rows for figure in row.figures()]
    results.measure(figures)
    text = report.markdown(rows, results)
    print(f"\n{table.name}\n\n{text}", end="", flush=True)
    if any(results.best(figure) is None for figure in figures):
        return False
    if arguments.write and whole and not report.write_block(DOCS, table.name, text):
        print(f"no page under docs/ has <!-- bench:{table.name} -->", file=sys.stderr)
    return True


def run_plot(plot: Plot, results: Results, write: bool) -> bool:
    results.measure(plot.figures())
    if any(results.best(figure) is None for figure in plot.figures()):
        return False
    path = (DOCS if write else launch.BUILD) / f"{plot.name}.svg"
    draw(plot, results, path)
    print(f"\n{plot.title}: {path}", flush=True)
    return True


def main() -> int:
    arguments = parse_arguments()
    tables, plots = load_cases()
    groups = {table.name: [row.name for row in table.rows] for table in tables}
    groups.update({plot.name: [] for plot in plots})
    if arguments.list:
        for group, rows in groups.items():
            print(f"{group:16}", *rows)
        return 0
    names = [name for group, rows in groups.items() for name in [group, *rows]]
    for pattern in arguments.names:
        if not fnmatch.filter(names, pattern):
            sys.exit(f"nothing is called {pattern!r}; see ./dev bench --list")
    if not os.environ.get("AV_BENCH_ISOLATED"):
        sys.exit("start the benchmarks with ./dev bench, which gives them their namespaces")

    prepare_namespace()
    results = Results(arguments.rounds, arguments.verbose)
    print(report.machine(), end="", flush=True)
    outcomes = [run_table(table, results, arguments) for table in tables]
    outcomes += [run_plot(plot, results, arguments.write)
                 for plot in plots if matches(plot.name, arguments.names)]
    if arguments.write:
        report.write_block(DOCS, "machine", report.machine())
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
