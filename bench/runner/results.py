"""Runs probes in turn, round after round, so that a slow spell of the machine hits all alike."""

import statistics
import sys
from typing import Optional, Sequence

from runner.model import Failure, Figure, Probe, Row
from runner.records import Record, machine


class Results:
    def __init__(self, rounds: Optional[int], verbose: bool) -> None:
        self.rounds = rounds
        self.verbose = verbose
        self.runs: dict[Probe, list[dict[str, float]]] = {}
        self.failed: set[Probe] = set()

    def measure(self, figures: Sequence[Figure]) -> None:
        """Leaves out the probes that an earlier table ran."""
        fresh = {figure.probe: figure for figure in figures if figure.probe not in self.runs}
        self.runs.update({probe: [] for probe in fresh})
        for number in range(self.rounds or max(figure.rounds for figure in figures)):
            for probe, figure in fresh.items():
                if probe not in self.failed and number < (self.rounds or figure.rounds):
                    self.run(figure)

    def run(self, figure: Figure) -> None:
        try:
            values = figure.probe()
        except Failure as failure:
            print(f"FAILED {figure.label}: {failure}", file=sys.stderr)
            self.failed.add(figure.probe)
            return
        self.runs[figure.probe].append(values)
        if self.verbose:
            print(f"  {figure.label}: {values}", file=sys.stderr)

    def values(self, figure: Figure) -> list[float]:
        """None at all if any run failed, or left the figure out."""
        runs = self.runs[figure.probe]
        if figure.probe in self.failed or any(figure.key not in run for run in runs):
            return []
        return [run[figure.key] for run in runs]

    def median(self, figure: Figure) -> Optional[float]:
        values = self.values(figure)
        return statistics.median(values) if values else None

    def record(self, row: Row) -> Optional[Record]:
        """The ratio is the median of those of the rounds. None if a figure has failed."""
        ours = self.values(row.ours)
        theirs = self.values(row.peer) if row.peer else []
        if not ours or (row.peer and not theirs):
            return None
        ratios = [one / other for one, other in zip(ours, theirs) if other]
        return Record(machine(), statistics.median(ours),
                      statistics.median(theirs) if theirs else None,
                      statistics.median(ratios) if ratios else None)
