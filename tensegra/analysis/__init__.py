"""From per-episode records to figures with intervals, and to plots."""

from tensegra.analysis.intervals import Interval, interval

__all__ = ["Interval", "interval"]
