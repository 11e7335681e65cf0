"""Plots, drawn without a display or any global state."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure

from tensegra.analysis.intervals import Interval


def plot_proportions(
    path: Path, curves: Mapping[str, Mapping[int, Interval]], *, x_label: str, y_label: str, shaded: tuple[str, int]
) -> None:
    """Proportions with their intervals against a logarithmic size. `shaded` names and bounds the small sizes."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    sizes = sorted({size for curve in curves.values() for size in curve})
    axes.axvspan(sizes[0] / 2, shaded[1], color="0.92", label=shaded[0])
    for rank, ((name, curve), marker) in enumerate(zip(curves.items(), cycle("os^Dv<>"), strict=False)):
        points = sorted(curve.items())
        nudge = 1.04 ** (rank - (len(curves) - 1) / 2)  # Equal curves would hide one another.
        axes.errorbar(
            [size * nudge for size, _ in points],
            [point.mean for _, point in points],
            [[point.mean - point.low for _, point in points], [point.high - point.mean for _, point in points]],
            marker=marker,
            markersize=4,
            capsize=2,
            label=name,
        )
    axes.set(xscale="log", xlim=(sizes[0] / 1.4, sizes[-1] * 1.4), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=150)
