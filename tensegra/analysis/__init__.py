"""From per-episode records to figures with intervals, and to plots."""

from typing import TYPE_CHECKING

from tensegra.analysis.contrasts import Estimate, Sample, estimate
from tensegra.intervals import Column, Figure, HeatMap, Interval, interval, measure, summarise
from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.analysis.headroom import Baselines, Headroom, OffersBaselines, measure_headroom
else:
    __getattr__, __dir__ = on_first_use(
        __name__, Baselines="headroom", Headroom="headroom", OffersBaselines="headroom", measure_headroom="headroom"
    )

__all__ = [
    "Baselines",
    "Column",
    "Estimate",
    "Figure",
    "Headroom",
    "HeatMap",
    "Interval",
    "OffersBaselines",
    "Sample",
    "estimate",
    "interval",
    "measure",
    "measure_headroom",
    "summarise",
]
