"""A study's plots: as few files as keep them legible."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tensegra.analysis.contrasts import Estimate
from tensegra.analysis.panels import BLUE, GREEN, RED, Lines, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.runs.files import write_atomically

from .findings import measured

T = TypeVar("T")
_COLOURS = {True: GREEN, False: RED, None: BLUE}
_TALLEST = 100
"""Rows of points in one picture, counting 4 for each panel's title and axis."""
_KEY = "mean and 95% interval, with a grey point a seed."
_BARS = " A bar marks a criterion: green is met, red is not."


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
        "endpoints": (f"Each arm's figure in each endpoint: {_key(endpoints)}", even, list(_pages(endpoints, even))),
        "contrasts": (
            f"Each arm's gain over its baseline: {_key(contrasts)}",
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
    found = {}
    for kind, (title, columns, pages) in kinds.items():
        drawn = [Plot(kind, title, page, columns, kind == "training", summary["seeds"]) for page in pages]
        if kind not in ("endpoints", "contrasts"):
            drawn = [part for plot in drawn for part in plot.without_single_points()]
        found[kind] = [
            replace(plot, name=f"{kind}-{n}", title=f"{plot.title} Part {n} of {len(drawn)}.")
            if len(drawn) > 1
            else plot
            for n, plot in enumerate(drawn, start=1)
        ]
    return found


def _key(panels: Sequence[Rows]) -> str:
    return _KEY + _BARS * any(row.bounds for panel in panels for row in panel.rows)


def _endpoints(summary: Mapping[str, Any]) -> list[Rows]:
    """Those with the same arms come together, and so share their labels. One arm's in one metric share a panel."""
    panels: dict[tuple[str, ...], dict[tuple[str, bool], list[Row]]] = {}
    for name, endpoint in summary["endpoints"].items():
        arms, is_cost = tuple(endpoint["arms"]), endpoint["better"] == "lower"
        alone = len(arms) == 1 and not endpoint["minus"]
        title = f"{endpoint['metric']} of {arms[0]}" if alone else _title(name, endpoint)
        rows = panels.setdefault(arms, {}).setdefault((title + " (lower is better)" * is_cost, is_cost), [])
        for arm, figure in endpoint["arms"].items():
            targets = [t for t in summary["targets"].values() if (t["endpoint"], t["arm"]) == (name, arm)]
            rows.append(_row(name if alone else arm, figure, targets))
    return [Rows(title, rows, is_cost) for group in panels.values() for (title, is_cost), rows in group.items()]


def _contrasts(summary: Mapping[str, Any]) -> list[Rows]:
    """A panel an endpoint, since each has its own unit, and a row a pair of arms. Like heights go side by side."""
    by_endpoint: dict[str, dict[tuple[str, str], list[Mapping[str, Any]]]] = {}
    for one in summary["contrasts"].values():
        by_endpoint.setdefault(one["endpoint"], {}).setdefault((one["arm"], one["baseline"]), []).append(one)
    panels = []
    for name, pairs in by_endpoint.items():
        title, arms = _title(name, summary["endpoints"][name]), {arm for arm, _ in pairs}
        shared = len(arms) == 1 < len(pairs)
        rows = [_row(pair[1] if shared else " over ".join(pair), same[0]["gain"], same) for pair, same in pairs.items()]
        panels.append(Rows(f"{title}: gain of {min(arms)} over each" if shared else title, rows, zero=True))
    return sorted(panels, key=lambda panel: -len(panel.rows))


def _title(name: str, endpoint: Mapping[str, Any]) -> str:
    """An endpoint's name, and its metric unless the name says that."""
    if endpoint["metric"] in name or endpoint["minus"]:
        return name
    return measured(endpoint) if name == endpoint["split"] else f"{name} ({endpoint['metric']})"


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
    return [Lines(arm, "update", lines, figure == "loss") for arm, lines in arms.items()]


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
