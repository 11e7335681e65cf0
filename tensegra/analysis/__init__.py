"""From per-episode records to figures with intervals, and to plots."""

from tensegra.analysis.bootstrap import Sample
from tensegra.analysis.contrasts import Estimate, estimate
from tensegra.analysis.intervals import Interval, interval

__all__ = ["Estimate", "Interval", "Sample", "estimate", "interval"]
