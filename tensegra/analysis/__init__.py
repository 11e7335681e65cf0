"""From per-episode records to figures with intervals, and to plots."""

from tensegra.analysis.bootstrap import Sample
from tensegra.analysis.contrasts import Estimate, estimate
from tensegra.analysis.figures import Column, Figure, measure
from tensegra.analysis.intervals import Interval, interval

__all__ = ["Column", "Estimate", "Figure", "Interval", "Sample", "estimate", "interval", "measure"]
