"""Gathers what each bench/AREA/cases.py declares."""

import fnmatch
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from runner.model import Excerpt, Pick, Plot, Row, Table

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Cases:
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()
    excerpts: Sequence[Excerpt] = ()

    def rows(self) -> list[Row]:
        return [row for table in self.tables for row in table.rows]

    def matching(self, pick: Pick) -> list[Row]:
        return [row for row in self.rows() if fnmatch.fnmatch(row.name, pick.pattern)]

    def groups(self) -> dict[str, list[str]]:
        """The names of the rows of each table, excerpt and plot."""
        return {**{table.name: [row.name for row in table.rows] for table in self.tables},
                **{excerpt.name: [row.name for pick in excerpt.picks for row in self.matching(pick)]
                   for excerpt in self.excerpts},
                **{plot.name: [] for plot in self.plots}}


def load_cases() -> Cases:
    areas = sorted(path.parent.name for path in ROOT.glob("bench/*/cases.py"))
    modules = [importlib.import_module(f"{area}.cases") for area in areas]

    def declared(name: str) -> list[Any]:
        return [each for module in modules for each in getattr(module, name, [])]

    return Cases(declared("TABLES"), declared("PLOTS"), declared("EXCERPTS"))
