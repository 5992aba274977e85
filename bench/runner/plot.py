"""Draws a figure over message size."""

from pathlib import Path

from runner.model import Plot
from runner.results import Results
from runner.tools import size_text


def draw(plot: Plot, results: Results, path: Path) -> None:
    # Imported late: it is slow to load, and only the plots need it.
    import matplotlib
    from matplotlib.figure import Figure as Canvas

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": plot.name})
    canvas = Canvas(figsize=(8, 4.2), layout="constrained")
    axes = canvas.subplots()
    for curve in plot.curves:
        label = next(iter(curve.values())).label.replace("`", "")
        style = "o-" if label.startswith("anyverbs") else ".--"
        axes.plot(list(curve), [results.best(each) for each in curve.values()], style, label=label)
    sizes = sorted({size for curve in plot.curves for size in curve})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [size_text(size) for size in sizes])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(title=plot.title, xlabel="message size", ylabel=plot.figures()[0].unit)
    axes.grid(alpha=0.3)
    axes.legend()
    canvas.savefig(path, metadata={"Date": None, "Creator": None})
