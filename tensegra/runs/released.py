"""What the run folders and study records of release 0.1 leave unsaid: it told a metric's kind from its name."""

from collections.abc import Mapping
from typing import Any

from tensegra.errors import InputError
from tensegra.metrics import MetricKinds

_BY_NAME = MetricKinds(
    rates=("success", "exact", "recall", "truncated"),
    pooled={"invalid_reuse": "reuses"},
    headlines=("headroom", "success", "exact", "recall", "discounted_return", "utility"),
    compute=("flops", "microsteps", "executor_calls"),
)


def stored_kinds(record: Mapping[str, Any]) -> MetricKinds:
    """The metrics' kinds in a run's summary or a study's job. If it stores none, those that release 0.1 assumed."""
    try:
        return MetricKinds(**record["kinds"]) if "kinds" in record else _BY_NAME
    except TypeError:
        raise InputError(f"the stored kinds of the metrics are damaged: {record['kinds']!r:.100}") from None
