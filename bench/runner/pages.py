"""Makes the tables of the README and of docs/, and the bar plots, from docs/measurements.json."""

import collections
import re
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from runner import report
from runner.catalogue import Cases
from runner.model import Excerpt, Row
from runner.plot import draw_bars
from runner.records import Records, load, store


class Pages:
    def __init__(self, root: Path, cases: Cases) -> None:
        self.root, self.cases = root, cases
        self.path = root / "docs/measurements.json"
        names = {row.name for row in cases.rows()}
        self.records = {name: record for name, record in load(self.path).items() if name in names}

    def update(self, records: Records) -> None:
        """Stores them at once, so that an interrupted run keeps its finished tables."""
        self.records.update(records)
        store(self.path, self.records)

    def measured(self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if row.name in self.records]

    def usual_machine(self) -> str:
        """That of most rows in the README, which then needs the fewest notes."""
        shown = [self.records[row.name]
                 for excerpt in self.cases.excerpts for row in self.picked(excerpt)]
        counts = collections.Counter(record.machine for record in shown or self.records.values())
        return max(sorted(counts), key=counts.__getitem__)

    def other_machines(self, rows: Sequence[Row]) -> str:
        text = ""
        for other in sorted({self.records[row.name].machine for row in rows}
                            - {self.usual_machine()}):
            places = [str(place) for place, row in enumerate(rows, 1)
                      if self.records[row.name].machine == other]
            which = "This table" if len(places) == len(rows) else f"Row {', '.join(places)}"
            text += f"\n{which}: on {other}.\n"
        return text

    def picked(self, excerpt: Excerpt) -> list[Row]:
        def slowness(row: Row) -> float:
            return self.records[row.name].ours * (-1 if row.ours.unit.endswith("/s") else 1)

        rows = []
        for pick in excerpt.picks:
            if candidates := self.measured(self.cases.matching(pick)):
                row = max(candidates, key=slowness)
                ours = replace(row.ours, label=pick.label.format(label=row.ours.label))
                peer = row.peer and replace(row.peer,
                                            label=pick.peer_label.format(label=row.peer.label))
                rows.append(replace(row, ours=ours, peer=peer))
        return rows

    def write_block(self, name: str, text: str) -> bool:
        """False if no page has a place for the block."""
        block = re.compile(rf"(<!-- bench:{re.escape(name)} -->\n).*?(<!-- /bench -->)", re.DOTALL)
        placed = False
        for page in *self.root.glob("*.md"), *self.root.glob("docs/*.md"):
            content, count = block.subn(lambda found: found[1] + text + found[2], page.read_text())
            if count:
                page.write_text(content)
                placed = True
        return placed

    def write(self) -> list[str]:
        """Returns a line for each thing that the pages lack."""
        blocks = {"machine": f"Measured on {self.usual_machine()}.\n"} if self.records else {}
        for table in self.cases.tables:
            if rows := self.measured(table.rows):
                blocks[table.name] = report.table(rows, self.records) + self.other_machines(rows)
        for excerpt in self.cases.excerpts:
            rows = self.picked(excerpt)
            if rows and excerpt.title:
                draw_bars(excerpt.title, rows, self.records, self.root / f"docs/{excerpt.name}.svg")
            elif rows:
                text = report.excerpt(rows, self.records)
                blocks[excerpt.name] = text + self.other_machines(rows)
        complaints = [f"no page has <!-- bench:{name} -->" for name, text in blocks.items()
                      if not self.write_block(name, text)]
        if missing := [row.name for row in self.cases.rows() if row.name not in self.records]:
            complaints.append(f"never measured, and so left out: {' '.join(missing)}")
        return complaints
