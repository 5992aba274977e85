"""What a benchmark declares: figures, the rows that compare them, and the tables of rows."""

from dataclasses import dataclass
from typing import Callable, Optional, Sequence

# One run of something, which gives named values. Figures that hold the same probe share its runs.
Probe = Callable[[], dict[str, float]]


class Failure(Exception):
    """A probe gave no result."""


@dataclass(frozen=True)
class Figure:
    """The best of several runs: the highest if the unit is a rate ("…/s"), else the lowest."""

    label: str
    unit: str
    probe: Probe
    key: str = "value"
    rounds: int = 5
    # If given, the run that counts is not the best, but the middle one in this order.
    middle_by: Optional[Callable[[dict[str, float]], float]] = None

    def best(self, runs: Sequence[dict[str, float]]) -> float:
        if self.middle_by:
            return sorted(runs, key=self.middle_by)[len(runs) // 2][self.key]
        values = [run[self.key] for run in runs]
        return max(values) if self.unit.endswith("/s") else min(values)


@dataclass(frozen=True)
class Target:
    """`holds` takes our figure and the peer's, which is 1 in a row without a peer."""

    text: str
    holds: Callable[[float, float], bool]


def at_most(limit: float) -> Target:
    """A limit on the ratio to the peer, or on the figure itself in a row without a peer."""
    return Target(f"≤ {limit:g}{{unit}}", lambda ours, peer: ours <= limit * peer)


def at_least(limit: float) -> Target:
    return Target(f"≥ {limit:g}{{unit}}", lambda ours, peer: ours >= limit * peer)


def within(margin: float, unit: str) -> Target:
    return Target(f"≤ +{margin:g} {unit}", lambda ours, peer: ours <= peer + margin)


@dataclass(frozen=True)
class Row:
    """`name` selects the row on the command line. Both figures have the same unit."""

    name: str
    ours: Figure
    peer: Optional[Figure] = None
    targets: Sequence[Target] = ()

    def figures(self) -> list[Figure]:
        return [self.ours, self.peer] if self.peer else [self.ours]


@dataclass(frozen=True)
class Table:
    name: str
    rows: Sequence[Row]


@dataclass(frozen=True)
class Plot:
    """Drawn as docs/NAME.svg. Each curve is one figure for each message size."""

    name: str
    title: str
    curves: Sequence[dict[int, Figure]]

    def figures(self) -> list[Figure]:
        return [figure for curve in self.curves for figure in curve.values()]
