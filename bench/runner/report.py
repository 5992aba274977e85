"""Results as Markdown, for the terminal and for the pages under docs/."""

import os
import platform
import re
from pathlib import Path
from typing import Optional, Sequence

from runner.model import Row
from runner.results import Results

HEADINGS = ["Measurement", "Result", "Compared with", "Its result", "Ratio", "Target"]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def quantity(value: Optional[float], unit: str) -> str:
    return "failed" if value is None else f"{number(value)} {unit}".strip()


def cells(row: Row, results: Results) -> list[str]:
    ours = results.best(row.ours)
    peer = results.best(row.peer) if row.peer else 1
    comparison = ["", "", ""]
    if row.peer:
        ratio = f"{number(ours / peer)}×" if ours is not None and peer else ""
        comparison = [row.peer.label, quantity(peer, row.peer.unit), ratio]
    verdicts = []
    for target in row.targets:
        met = ours is not None and peer is not None and target.holds(ours, peer)
        text = target.text.format(unit="×" if row.peer else f" {row.ours.unit}").strip()
        verdicts.append(f"{text}: {'met' if met else '**missed**'}")
    return [row.ours.label, quantity(ours, row.ours.unit), *comparison, "; ".join(verdicts)]


def markdown(rows: Sequence[Row], results: Results) -> str:
    """Columns that are empty throughout are left out."""
    lines = [HEADINGS, *(cells(row, results) for row in rows)]
    columns = [column for column in zip(*lines) if any(column[1:])]
    padded = []
    for heading, *body in columns:
        width = max(map(len, [heading, *body]))
        padded.append([text.ljust(width) for text in [heading, "-" * width, *body]])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded))


def processor() -> str:
    """With the family, since a virtual CPU's name may not tell the generation."""
    text = Path("/proc/cpuinfo").read_text()
    found = re.search(r"^cpu family\s*: (\d+)\n.*\nmodel name\s*: (.*)", text, re.MULTILINE)
    return f"{found[2]} (family {found[1]})" if found else platform.machine()


def machine() -> str:
    kernel = ".".join(platform.release().split(".")[:2])
    return (f"Measured on {len(os.sched_getaffinity(0))} CPUs of {processor()}, "
            f"under Linux {kernel}.\n")


def write_block(docs: Path, name: str, text: str) -> bool:
    """False if no page has a place for the block."""
    block = re.compile(rf"(<!-- bench:{re.escape(name)} -->\n).*?(<!-- /bench -->)", re.DOTALL)
    placed = False
    for page in docs.glob("*.md"):
        content, count = block.subn(lambda found: found[1] + text + found[2], page.read_text())
        if count:
            page.write_text(content)
            placed = True
    return placed
