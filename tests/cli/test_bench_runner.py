"""The benchmark runner's arithmetic and reporting, on probes that measure nothing."""

import contextlib
import io
import tempfile
import unittest
from pathlib import Path

from runner import launch, report
from runner.catalogue import Cases, load_cases
from runner.model import Excerpt, Failure, Figure, Pick, Row, Table, at_least, at_most
from runner.pages import Pages
from runner.records import Record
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
    return report.cells(row, results.record(row), with_targets=True)


class Runner(unittest.TestCase):
    def test_measure__interleaves_and_shares_runs(self):
        calls = []
        first, second = figure("µs", [1, 2], calls), figure("µs", [3, 4], calls)
        results = Results(None, False)
        results.measure([first, second, first])
        results.measure([second])
        self.assertEqual(calls, [1, 3, 2, 4])

    def test_cells__the_ratio_is_the_median_of_the_pairs(self):
        row = Row("row", figure("µs", [9, 4, 5]), figure("µs", [1, 2, 5]), [at_most(2), at_most(1)])
        self.assertEqual(cells(row)[1:], ["5 µs", "label", "2 µs", "2×",
                                          "≤ 2×: met; ≤ 1×: **missed**"])

    def test_cells__without_a_peer(self):
        row = Row("row", figure("GB/s", [4, 9, 6]), targets=[at_least(5)])
        self.assertEqual(cells(row)[1:], ["6 GB/s", "", "", "", "≥ 5 GB/s: met"])

    def test_cells__one_run_fails(self):
        for row in (Row("row", figure("µs", [1, None])),
                    Row("row", figure("µs", [1, 1]), figure("µs", [1, None]))):
            self.assertEqual(cells(row)[1], "failed")

    def test_cases__each_row_has_its_own_name(self):
        names = [row.name for row in load_cases().rows()]
        self.assertCountEqual(names, set(names))

    def test_cases__each_pick_finds_a_row(self):
        cases = load_cases()
        self.assertEqual([pick.pattern for excerpt in cases.excerpts for pick in excerpt.picks
                          if not cases.matching(pick)], [])

    def test_run__failing_or_hanging_program(self):
        with self.assertRaisesRegex(Failure, "status 3:\nwhy"):
            launch.run(launch.Command(["sh", "-c", "echo why; exit 3"]))
        with self.assertRaisesRegex(Failure, "took more than"):
            launch.run(launch.Command(["sleep", "60"]), timeout=0.05)


class WrittenPages(unittest.TestCase):
    PAGE = "a\n<!-- bench:{} -->\nold\n<!-- /bench -->\n<!-- bench:y -->\nkept\n<!-- /bench -->\n"
    CASES = Cases([Table("x", [Row(name, Figure(name + " \\1", "µs", None), figure("µs", []),
                                   [at_most(1)]) for name in ("one", "two", "three")])],
                  excerpts=[Excerpt("top", [Pick("t*", "slowest: {label}")])])

    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        (self.root / "docs").mkdir()
        (self.root / "docs/page.md").write_text(self.PAGE.format("x"))
        (self.root / "README.md").write_text(self.PAGE.format("top"))

    def write(self, **records):
        pages = Pages(self.root, self.CASES)
        pages.update(records)
        return pages.write()

    def text(self, page):
        return " ".join((self.root / page).read_text().split())

    def test_a_later_run_replaces_only_its_rows(self):
        self.write(one=Record("A", 1, 2, 0.5), two=Record("A", 3, 3, 1), three=Record("A", 7, 7, 1))
        self.write(two=Record("B", 4, 1, 4))
        self.assertIn("| one \\1 | 1 µs | label | 2 µs | 0.5× | | two \\1 | 4 µs | label | 1 µs | "
                      "4× | | three \\1 | 7 µs | label | 7 µs | 1× | Row 2: on B. <!-- /bench --> "
                      "<!-- bench:y --> kept", self.text("docs/page.md"))

    def test_an_excerpt_takes_the_slowest_and_shows_its_speed(self):
        self.write(two=Record("A", 8, 2, 4), three=Record("A", 7, 7, 1))
        self.assertIn("| slowest: two \\1 | 8 µs | 2 µs, TCP | 0.25× |", self.text("README.md"))

    def test_what_is_lacking_is_named(self):
        self.assertEqual(self.write(one=Record("A", 1, 2, 0.5)),
                         ["no page has <!-- bench:machine -->",
                          "never measured, and so left out: two three"])


if __name__ == "__main__":
    unittest.main()
