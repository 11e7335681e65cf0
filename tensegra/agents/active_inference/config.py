"""The settings and the sites that both active inference agents share."""

from dataclasses import dataclass

from tensegra.errors import InputError
from tensegra.options import check_ranges

PRIOR, BELIEF, EXPECTED_FREE_ENERGY = "prior", "belief", "expected_free_energy"

_CHOICES = {"model": ("auto", "public", "learned"), "leaves": ("public", "fully_observed", "none")}
_RANGES = {
    "beta": (0, 10**6),
    "discount": (0, 1),
    "depth": (0, 100),
    "precision": (0.001, 10**6),
    "factors": (1, 1024),
    "states": (2, 256),
    "width": (1, 8192),
    "free_energy_weight": (0, 1000),
}


@dataclass(frozen=True)
class ActiveInferenceConfig:
    """Where `beta`, `discount` or `depth` is None, a public model says what suits it; a learned one uses 1."""

    model: str = "auto"
    """`public`: the environment's own. `learned`: one trained from play. `auto`: the public one, if there is one."""
    beta: float | None = None
    """The weight of information gain."""
    discount: float | None = None
    depth: int | None = None
    """Actions of look-ahead: closed-loop with a public model, and open-loop with a learned one."""
    precision: float = 4.0
    """Actions are sampled from softmax(−precision · G). With a learned model, this is where learning it starts."""
    leaves: str = "public"
    """Public model only. Beyond the look-ahead count the environment's values, `fully_observed` ones, or `none`."""
    factors: int = 12
    """Learned model only, like all that follows: the independent hidden factors of each candidate."""
    states: int = 4
    """Of each factor, and also the outcomes of its modality."""
    width: int = 48
    """Of the observation encoder."""
    free_energy_weight: float = 0.05
    """Of the variational free energy, beside the trainer's own loss."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"unknown {name} {getattr(self, name)!r}; choose from {', '.join(choices)}")
        check_ranges(self, **{name: span for name, span in _RANGES.items() if getattr(self, name) is not None})
