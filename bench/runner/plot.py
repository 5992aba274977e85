"""Draws figures over message size, and speeds beside a peer."""

from pathlib import Path
from typing import Any, Sequence

from runner.model import Plot, Row
from runner.records import Records, machine
from runner.report import number, quantity, speed
from runner.results import Results
from runner.tools import size_text


def new_axes(path: Path, height: float, machines: Sequence[str]) -> Any:
    # Imported late: it is slow to load, and only the plots need it.
    import matplotlib
    from matplotlib.figure import Figure as Canvas

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": path.stem})
    canvas = Canvas(figsize=(8, height), layout="constrained")
    canvas.supxlabel("\n".join(machines), fontsize="small", color="dimgray")
    return canvas.subplots()


def save(axes: Any, path: Path) -> None:
    axes.figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw_curves(plot: Plot, results: Results, path: Path) -> None:
    axes = new_axes(path, 4.4, [machine()])
    for curve in plot.curves:
        label = next(iter(curve.values())).label.replace("`", "")
        style = "o-" if label.startswith("anyverbs") else ".--"
        axes.plot(list(curve), list(map(results.median, curve.values())), style, label=label)
    sizes = sorted({size for curve in plot.curves for size in curve})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [size_text(size) for size in sizes])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(title=plot.title, xlabel="message size", ylabel=plot.figures()[0].unit)
    axes.grid(alpha=0.3)
    axes.legend()
    save(axes, path)


def draw_bars(title: str, rows: Sequence[Row], records: Records, path: Path) -> None:
    """Each bar starts at 1, on a scale where half and twice the speed are equally long."""
    axes = new_axes(path, 1.3 + 0.27 * len(rows),
                    sorted({records[row.name].machine for row in rows}))
    speeds = [speed(row, records[row.name]) or 1 for row in rows]
    axes.barh([row.ours.label.replace("`", "") for row in rows], [each - 1 for each in speeds],
              left=1, color=["tab:blue" if each >= 1 else "tab:orange" for each in speeds])
    for place, (row, each) in enumerate(zip(rows, speeds)):
        text = f"{number(each)}× ({quantity(records[row.name].ours, row.ours.unit)})"
        axes.annotate(text, (max(each, 1), place), (4, 0), textcoords="offset points",
                      va="center", fontsize="small")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set(title=title, xlim=(min(0.5, min(speeds) / 1.2), 2.6 * max(1, *speeds)),
             ylim=(len(rows) - 0.4, -0.6))
    axes.grid(axis="x", alpha=0.3)
    save(axes, path)
