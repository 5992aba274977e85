"""Records as Markdown, for the terminal and for the pages."""

from typing import Optional, Sequence

from runner.model import Row
from runner.records import Record, Records

HEADINGS = ["Measurement", "Result", "Compared with", "Its result", "Ratio", "Target"]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def quantity(value: Optional[float], unit: str) -> str:
    return "" if value is None else f"{number(value)} {unit}".strip()


def times(ratio: Optional[float]) -> str:
    return "" if ratio is None else f"{number(ratio)}×"


def speed(row: Row, record: Record) -> Optional[float]:
    """How many times as fast as the peer."""
    if not record.ratio:
        return None
    return record.ratio if row.ours.unit.endswith("/s") else 1 / record.ratio


def verdicts(row: Row, record: Record) -> str:
    """Ours is taken as the ratio times the peer's figure, so that a verdict fits the ratio."""
    peer = 1 if record.peer is None else record.peer
    ours = record.ours if record.ratio is None else record.ratio * peer
    return "; ".join(target.text.format(unit="×" if row.peer else f" {row.ours.unit}").strip()
                     + (": met" if target.holds(ours, peer) else ": **missed**")
                     for target in row.targets)


def cells(row: Row, record: Optional[Record], with_targets: bool) -> list[str]:
    if not record:
        return [row.ours.label, "failed", "", "", "", ""]
    return [row.ours.label, quantity(record.ours, row.ours.unit),
            row.peer.label if row.peer else "", quantity(record.peer, row.ours.unit),
            times(record.ratio), verdicts(row, record) if with_targets else ""]


def markdown(lines: Sequence[Sequence[str]]) -> str:
    """The first line has the headings. Columns that are empty throughout are left out."""
    columns = [column for column in zip(*lines) if any(column[1:])]
    padded = []
    for heading, *body in columns:
        width = max(map(len, [heading, *body]))
        padded.append([text.ljust(width) for text in [heading, "-" * width, *body]])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded))


def table(rows: Sequence[Row], records: Records, with_targets: bool = False) -> str:
    return markdown([HEADINGS, *(cells(row, records.get(row.name), with_targets) for row in rows)])


def excerpt(rows: Sequence[Row], records: Records) -> str:
    def line(row: Row, record: Record) -> list[str]:
        peer = f"{quantity(record.peer, row.ours.unit)}, {row.peer.label}" if row.peer else ""
        return [row.ours.label, quantity(record.ours, row.ours.unit), peer,
                times(speed(row, record))]

    return markdown([["Work", "anyverbs", "Peer", "Speed"],
                     *(line(row, records[row.name]) for row in rows)])
