"""What a benchmark declares: figures, the rows that compare them, and the tables of rows."""

from dataclasses import dataclass
from typing import Callable, Optional, Sequence

# One run of something, which gives named values. Figures that hold the same probe share its runs.
Probe = Callable[[], dict[str, float]]


class Failure(Exception):
    """A probe gave no result."""


@dataclass(frozen=True)
class Figure:
    """The median of several runs. More is better if the unit is a rate ("…/s"), else less."""

    label: str
    unit: str
    probe: Probe
    key: str = "value"
    rounds: int = 5


@dataclass(frozen=True)
class Target:
    """Shown in the terminal only. `holds` takes our figure and the peer's, or 1 without a peer."""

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


@dataclass(frozen=True)
class Pick:
    """A row under a label for newcomers. Of several that match, the slowest is taken."""

    pattern: str
    label: str  # may hold {label}, the row's own
    peer_label: str = "TCP"


@dataclass(frozen=True)
class Excerpt:
    """Rows of other tables. With a title, it is drawn as docs/NAME.svg in place of a table."""

    name: str
    picks: Sequence[Pick]
    title: str = ""
