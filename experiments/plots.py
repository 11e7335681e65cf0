"""A study's plots: as few files as keep them legible."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tensegra.analysis.contrasts import Estimate
from tensegra.analysis.panels import BLUE, GREEN, RED, Lines, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.runs.files import write_atomically

T = TypeVar("T")
_COLOURS = {True: GREEN, False: RED, None: BLUE}
_TALLEST = 100
"""Rows of points in one picture, counting 4 for each panel's title and axis."""
_KEY = "mean and 95% interval, with a grey point a seed. A bar marks a {}: green is met, red is not."


def draw(folder: Path, summary: Mapping[str, Any], jobs: Sequence[Mapping[str, Any]]) -> None:
    """Write a study's plots as PNG files, in place of those in the folder."""
    name = summary["study"] + ("" if summary["finished"] else " (unfinished)")
    for kind, pages in plots(summary, jobs).items():
        current = {f"{plot.name}.png" for plot in pages}
        for pattern in (f"{kind}.png", f"{kind}-[0-9].png", f"{kind}-[0-9][0-9].png"):
            for stale in folder.glob(pattern):
                if stale.name not in current:
                    stale.unlink()
        for plot in pages:
            write_atomically(folder / f"{plot.name}.png", plot.png(f"{name}. {plot.title}"))


def plots(summary: Mapping[str, Any], jobs: Sequence[Mapping[str, Any]], across: int = 5) -> dict[str, list[Plot]]:
    """The plots of each kind, with about `across` panels side by side. A kind that needs several numbers them."""
    endpoints, contrasts = _endpoints(summary), _contrasts(summary)
    even = math.ceil(len(endpoints) / math.ceil(len(endpoints) / across))
    beside = 1 if sum(len(panel.rows) + 4 for panel in contrasts) <= _TALLEST // 2 else 2
    kinds: dict[str, tuple[str, int, list[Any]]] = {
        "endpoints": (f"Each arm's {_KEY.format('target')}", even, list(_pages(endpoints, even))),
        "contrasts": (
            f"Each arm's gain over its baseline: {_KEY.format('gate')}",
            beside,
            list(_pages(contrasts, beside)),
        ),
        "curves": ("Mean and 95% interval.", 3, _batched(_curves(summary), 12)),
        "training": (
            "Utility on the selection split, by update.",
            across + 1,
            _batched(_training(jobs, "selection/utility"), 48),
        ),
        "loss": ("Training loss, by update.", across + 1, _batched(_training(jobs, "loss"), 48)),
    }
    return {
        kind: [
            Plot(f"{kind}-{n}" if len(pages) > 1 else kind, title, page, columns, kind == "training", summary["seeds"])
            for n, page in enumerate(pages, start=1)
        ]
        for kind, (title, columns, pages) in kinds.items()
    }


def _endpoints(summary: Mapping[str, Any]) -> list[Rows]:
    """Those with the same arms come together, and so share their labels."""
    panels: dict[tuple[str, ...], list[Rows]] = {}
    for name, endpoint in summary["endpoints"].items():
        rows = []
        for arm, figure in endpoint["arms"].items():
            targets = [t for t in summary["targets"].values() if (t["endpoint"], t["arm"]) == (name, arm)]
            rows.append(_row(arm, figure, targets))
        is_cost = endpoint["better"] == "lower"
        title = name + (" (lower is better)" if is_cost else "")
        panels.setdefault(tuple(endpoint["arms"]), []).append(Rows(title, rows, is_cost))
    return [panel for group in panels.values() for panel in group]


def _contrasts(summary: Mapping[str, Any]) -> list[Rows]:
    """A panel an endpoint, since each has its own unit. Those of like height go side by side."""
    panels: dict[str, list[Row]] = {}
    for contrast in summary["contrasts"].values():
        label = f"{contrast['arm']} over {contrast['baseline']}"
        panels.setdefault(contrast["endpoint"], []).append(_row(label, contrast["gain"], [contrast]))
    return sorted((Rows(*panel, zero=True) for panel in panels.items()), key=lambda panel: -len(panel.rows))


def _curves(summary: Mapping[str, Any]) -> list[Lines]:
    costs = {endpoint["metric"] for endpoint in summary["endpoints"].values() if endpoint["better"] == "lower"}
    return [
        Lines(
            f"{name}: {curve['metric']}",
            curve["x"],
            {
                label: {point["x"]: _estimate(point["figure"]) if point["figure"] else math.nan for point in line}
                for label, line in curve["lines"].items()
            },
            curve["metric"] in costs,
        )
        for name, curve in summary["curves"].items()
    ]


def _training(jobs: Sequence[Mapping[str, Any]], figure: str) -> list[Lines]:
    arms: dict[str, dict[str, dict[float, float]]] = {}
    for job in jobs:
        if points := job.get("curve", {}).get(figure):
            arms.setdefault(job["arm"], {})[f"seed {job['seed']}"] = dict(zip(*points, strict=True))
    return [Lines(arm, "", lines, figure == "loss") for arm, lines in arms.items()]


def _row(label: str, figure: Mapping[str, Any] | None, bounded: Sequence[Mapping[str, Any]]) -> Row:
    verdicts = [entry["met"] for entry in bounded if entry["met"] is not None]
    bounds = [entry.get(name) for entry in bounded for name in ("at_least", "above", "at_most")]
    colour = _COLOURS[all(verdicts) if verdicts else None]
    return Row(label, _estimate(figure) if figure else None, colour, tuple(b for b in bounds if b is not None))


def _estimate(figure: Mapping[str, Any]) -> Estimate:
    per_seed = tuple(math.nan if value is None else value for value in figure["per_seed"])
    return Estimate(figure["mean"], figure["low"], figure["high"], figure["n"], per_seed)


def _pages(panels: list[Rows], columns: int) -> Iterator[list[Rows]]:
    page: list[Rows] = []
    filled = 0
    for band in _batched(panels, columns):
        height = 4 + max(len(panel.rows) for panel in band)
        if page and filled + height > _TALLEST:
            yield page
            page, filled = [], 0
        page, filled = page + band, filled + height
    if page:
        yield page


def _batched(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
