"""From a study's raw rows to what is estimated: one quantity for each split, metric and arm."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensegra.analysis.contrasts import Quantity, Sample, terms_of
from tensegra.analysis.intervals import POOLED
from tensegra.errors import InputError

from .protocol import Protocol
from .records import Records, row_name

Cell = tuple[str, str, str]
"""A split, a metric and an arm."""
Rows = Callable[[str], np.ndarray]
"""From the name of a row to its `[seed, episode]` figures."""


def quantities(records: Records, protocol: Protocol) -> tuple[dict[Cell, Quantity], list[str]]:
    """Those that have every seed, and a note on each that is missing for another reason than an unfinished job."""
    jobs: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for job in records.jobs:
        jobs.setdefault((job["split"], job["arm"]), []).append(job)
    found: dict[Cell, Quantity] = {}
    gaps: dict[str, list[str]] = {}
    for (split, arm), metrics in protocol.reported().items():
        rows = partial(_rows, records, protocol.seeds, split, arm)
        for metric in metrics if all(job["finished"] for job in jobs[split, arm]) else ():
            try:
                if protocol.splits[split].audit:
                    quantity, pooled = _audited(rows, [job["figures"].get(metric) for job in jobs[split, arm]])
                else:
                    pooled = (split, POOLED.get(metric), arm, protocol.seeds[0]) in records.episodes
                    quantity = Sample.of(rows(metric), rows(POOLED[metric]) if pooled else None)
                if not all(sample.weights.any() for _, sample in terms_of(quantity)):
                    raise InputError("it applied to no episode")
            except InputError as error:
                gaps.setdefault(f"{metric} on {split}: {error}", []).append(arm)
                continue
            if not pooled and not all(sample.weights.all() for _, sample in terms_of(quantity)):
                gaps.setdefault(f"{metric} on {split}: episodes with no figure are left out", []).append(arm)
            found[split, metric, arm] = quantity
    return found, [f"{gap} ({', '.join(arms)})." for gap, arms in gaps.items()]


def _rows(records: Records, seeds: Sequence[int], split: str, arm: str, name: str) -> np.ndarray:
    if any((split, name, arm, seed) not in records.episodes for seed in seeds):
        raise InputError("the evaluation reports no such metric")
    return np.stack([records.episodes[split, name, arm, seed] for seed in seeds])


def _audited(rows: Rows, definitions: Sequence[Mapping[str, Any] | None]) -> tuple[Quantity, bool]:
    """What each seed's audit declared, and whether that is pooled."""
    first, *others = definitions
    if first is None or None in others:
        raise InputError("the audit reports no such figure or column")
    if any(other != first for other in others):
        raise InputError("the audit does not define it alike in every seed")
    of, less = first["of"], first["less"]
    if less is None:
        return _column(rows, of), of["per"] is not None
    if of["per"] is None and less["per"] is None:
        first_rows, less_rows = rows(row_name(of)), rows(row_name(less))
        both = ~np.isnan(first_rows) & ~np.isnan(less_rows)
        return (Sample.of(first_rows, both), Sample.of(less_rows, both)), False
    return (_column(rows, of), _column(rows, less)), True


def _column(rows: Rows, column: Mapping[str, Any]) -> Sample:
    if column["per"] is None:
        return Sample.of(rows(row_name(column)))
    per = np.where((counts := rows(row_name(column, "per"))) > 0, counts, np.nan)
    return Sample.of(rows(row_name(column)) / per, per)
