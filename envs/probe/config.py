"""The probe environment's settings."""

import math
from dataclasses import dataclass

from tensegra import InputError
from tensegra.options import check_ranges

from .rules import MAX_QUERIES

FACTORS = "USCE"
Range = tuple[float, float]

_PRICES = ("small", "large", "probe", "build", "use", "inspect", "propagate")
_LIMITS = {
    **dict.fromkeys(_PRICES, (0.001, 1_000.0)),
    **dict.fromkeys(("penalty", "surcharge"), (0.0, 10_000.0)),
    **dict.fromkeys(("noise", "exposure", "notice", "shift", "change"), (0.0, 1.0)),
}


@dataclass(frozen=True)
class ProbeConfig:
    """The settings of `ProbeEnv`.

    An episode draws one entry of `queries`, one of `factors`, and a number from each range.

    `small`, `probe` and `build` are drawn log-uniformly, the others uniformly.
    """

    queries: tuple[int, ...] = (1, 2, 4, 8)
    factors: tuple[str, ...] = ("none", "U", "S", "C", "E", "U+S")
    prior: tuple[float, float, float, float] = (0.55, 0.25, 0.15, 0.05)
    """Heuristic, easy, hard and infeasible."""
    prior_spread: float = 0.5
    """An episode moves the logarithm of each entry by up to this much, and renormalises."""
    small: Range = (8.0, 50.0)
    large: Range = (1.5, 2.5)
    """Times the price of a small solve."""
    probe: Range = (0.01, 0.8)
    """Times the price of a small solve."""
    build: Range = (0.3, 10.0)
    """Times the price of a large solve."""
    use: Range = (0.1, 0.3)
    """Times the price of a large solve."""
    inspect: Range = (0.5, 8.0)
    propagate: Range = (1.0, 12.0)
    penalty: Range = (50.0, 200.0)
    """What a wrong commit loses."""
    noise: Range = (0.1, 0.3)
    """The chance that an inspection says the opposite."""
    exposure: Range = (0.5, 0.9)
    """The chance that propagation exposes an infeasible query."""
    notice: Range = (0.3, 0.8)
    """U: the chance that a failed probe is reported as failed."""
    surcharge: Range = (5.0, 40.0)
    """S: the extra price of probing a query that is not heuristic."""
    shift: Range = (0.25, 0.45)
    """C: how far the episode's hidden bit moves the chance of a heuristic query, up or down."""
    change: Range = (0.3, 0.6)
    """E: the chance of the query's one event, after each computation."""
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if not self.queries or not all(1 <= count <= MAX_QUERIES for count in self.queries):
            raise InputError(f"queries must list counts between 1 and {MAX_QUERIES}, got {list(self.queries)}")
        if not self.switches():
            raise InputError("factors must list at least one combination, such as none or S+C+E")
        if not (min(self.prior) >= 0 and sum(self.prior[1:]) > 0 and math.isclose(sum(self.prior), 1, abs_tol=1e-3)):
            raise InputError(f"prior must be probabilities that sum to 1, not all on heuristic, got {list(self.prior)}")
        check_ranges(self, prior_spread=(0, 5), max_steps=(1, 10**9), **_LIMITS)

    def switches(self) -> list[list[bool]]:
        """For each combination, whether U, S, C and E are on."""
        return [_switches(combination) for combination in self.factors]


def _switches(combination: str) -> list[bool]:
    names = {name.strip() for name in combination.upper().split("+")}
    if names != {"NONE"} and not names <= set(FACTORS):
        raise InputError(f"unknown factors {combination!r}; give none, or any of U, S, C and E joined by +")
    return [factor in names for factor in FACTORS]
