"""The settings and the sites that the active inference agents share."""

from dataclasses import dataclass, field

from tensegra.errors import InputError
from tensegra.options import check_choice, check_ranges

PRIOR, BELIEF, EXPECTED_FREE_ENERGY = "prior", "belief", "expected_free_energy"
OPERAND_FREE_ENERGY = "operand_free_energy"

MAX_PLANS = 2**16

_CHOICES = {
    "model": ("auto", "public", "learned"),
    "fit": ("policy", "experience"),
    "leaves": ("public", "fully_observed", "none"),
}
_RANGES = {
    "beta": (0, 10**6),
    "discount": (0, 1),
    "depth": (0, 100),
    "precision": (0.001, 10**6),
    "factors": (1, 1024),
    "states": (2, 256),
    "outcomes": (2, 4096),
    "width": (1, 8192),
    "free_energy_weight": (0, 1000),
}


@dataclass(frozen=True)
class ActiveInferenceConfig:
    """The settings of `active_inference`.

    Where `beta`, `discount` or `depth` is None, a public model says what suits it. A learned one uses 1 for each; but
    with `fit=experience` 0.25, 0.95, and a depth of up to 3.
    """

    model: str = "auto"
    """`public`: the environment's own. `learned`: one trained from play. `auto`: the public one, if there is one."""
    beta: float | None = None
    """The weight of information gain."""
    discount: float | None = None
    """On each later step of a plan."""
    depth: int | None = None
    """Actions of look-ahead: closed-loop with a public model, and open-loop with a learned one."""
    precision: float = 4.0
    """Actions are sampled from softmax(−precision · G). With a learned model, this is where learning it starts."""
    leaves: str = "public"
    """Beyond the look-ahead count a `public` model's own values, `fully_observed` ones, or `none`.

    With `fit=experience`, the model's own are the fully observed ones. `fit=policy` has none.
    """
    factors: int = 12
    """With `fit=policy`: the independent hidden factors of each candidate."""
    states: int | None = None
    """Of each factor: by default 4, with as many outcomes; or 32, of the one factor that `fit=experience` has."""
    width: int = 48
    """Of the observation encoder."""
    free_energy_weight: float = 0.05
    """Of the variational free energy, beside the trainer's own loss."""
    fit: str = "policy"
    """What a learned model is fitted to: the agent's `experience` alone, or the trainer's loss on its `policy`."""
    outcomes: int = 32
    """With `fit=experience`: the most kinds of observation that are told apart."""
    shortcut: bool = field(default=False, metadata={"unstored": True})
    """With `fit=policy`: operands and the report also read the tokens, round the filter."""
    learn_transitions: bool = True
    """False leaves a learned model's B as it was drawn, for an ablation."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        check_ranges(self, **{name: span for name, span in _RANGES.items() if getattr(self, name) is not None})

    def open_loop_depth(self, options: int, default: int = 1) -> int:
        """The depth of a learned model's plans, if they are few enough."""
        depth = default if self.depth is None else self.depth
        if depth < 1 or options**depth > MAX_PLANS:
            raise InputError(f"depth must be at least 1 and give at most {MAX_PLANS:,} plans, got {options}^{depth}")
        return depth
