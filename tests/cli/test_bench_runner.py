"""The benchmark runner's arithmetic and reporting, on probes that measure nothing."""

import contextlib
import io
import unittest
from pathlib import Path

from runner import launch, report
from runner.model import Failure, Figure, Row, at_least, at_most
from runner.results import Results


def figure(unit, values, calls=None):
    remaining = iter(values)

    def probe():
        value = next(remaining)
        if calls is not None:
            calls.append(value)
        if value is None:
            raise Failure("no result")
        return {"value": value}
    return Figure("label", unit, probe, rounds=len(values))


def cells(row):
    results = Results(None, False)
    with contextlib.redirect_stderr(io.StringIO()):
        results.measure(row.figures())
    return report.cells(row, results)


class Runner(unittest.TestCase):
    def test_measure__interleaves_and_shares_runs(self):
        calls = []
        first, second = figure("µs", [1, 2], calls), figure("µs", [3, 4], calls)
        results = Results(None, False)
        results.measure([first, second, first])
        results.measure([second])
        self.assertEqual(calls, [1, 3, 2, 4])

    def test_cells__time_takes_the_lowest(self):
        row = Row("row", figure("µs", [4, 3]), figure("µs", [2, 5]), [at_most(2), at_most(1)])
        self.assertEqual(cells(row)[1:], ["3 µs", "label", "2 µs", "1.5×",
                                          "≤ 2×: met; ≤ 1×: **missed**"])

    def test_cells__rate_takes_the_highest(self):
        row = Row("row", figure("GB/s", [4, 6]), targets=[at_least(5)])
        self.assertEqual(cells(row)[1:], ["6 GB/s", "", "", "", "≥ 5 GB/s: met"])

    def test_cells__paired_figures_come_from_the_middle_run(self):
        runs = iter([{"a": 9, "b": 1}, {"a": 4, "b": 2}, {"a": 5, "b": 5}])

        def probe():
            return next(runs)
        ours, peer = (Figure("label", "M/s", probe, key, 3, lambda run: run["a"] / run["b"])
                      for key in "ab")
        self.assertEqual(cells(Row("row", ours, peer))[1:5], ["4 M/s", "label", "2 M/s", "2×"])

    def test_cells__one_run_fails(self):
        row = Row("row", figure("µs", [1, None]), targets=[at_most(5)])
        self.assertEqual(cells(row)[1:], ["failed", "", "", "", "≤ 5 µs: **missed**"])

    def test_write_block__replaces_only_its_own(self):
        page = "a\n<!-- bench:x -->\n{}<!-- /bench -->\n<!-- bench:y -->\nkept\n<!-- /bench -->\n"
        Path("page.md").write_text(page.format("old\n"))
        self.assertTrue(report.write_block(Path("."), "x", "new \\1\n"))
        self.assertFalse(report.write_block(Path("."), "z", "homeless\n"))
        self.assertEqual(Path("page.md").read_text(), page.format("new \\1\n"))

    def test_run__failing_or_hanging_program(self):
        with self.assertRaisesRegex(Failure, "status 3:\nwhy"):
            launch.run(launch.Command(["sh", "-c", "echo why; exit 3"]))
        with self.assertRaisesRegex(Failure, "took more than"):
            launch.run(launch.Command(["sleep", "60"]), timeout=0.05)


if __name__ == "__main__":
    unittest.main()
