"""The governor's generative model: its configuration, Dirichlet learning, filtering and planning."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from tensegra.arguments import configure
from tensegra.documents import read_yaml
from tensegra.errors import InputError, check_format
from tensegra.governor.messages import OBSERVATIONS, POLICIES, REGIMES, UNKNOWN, Regime, index_of, member_of
from tensegra.inference import (
    Dirichlet,
    GenerativeModel,
    Objective,
    action_log_probabilities,
    expected_free_energy,
    infer,
)
from tensegra.inference.arrays import as_tensor, check_finite, check_non_negative
from tensegra.inference.compiled import Stepper
from tensegra.options import real_number, whole_number

FORMAT = 1
MAX_FILE_BYTES = 2**16
Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]

# A typical observation is 40 times as likely in its regime as in another. DECISION shares its chance between two.
_A = (
    (0.84, 0.021, 0.021, 0.021, 0.021, 0.021),
    (0.021, 0.84, 0.021, 0.021, 0.021, 0.021),
    (0.021, 0.021, 0.021, 0.84, 0.021, 0.021),
    (0.021, 0.021, 0.84, 0.021, 0.021, 0.021),
    (0.021, 0.021, 0.021, 0.021, 0.84, 0.021),
    (0.0105, 0.0105, 0.0105, 0.0105, 0.0105, 0.42),
    (0.0105, 0.0105, 0.0105, 0.0105, 0.0105, 0.42),
    (0.055, 0.055, 0.055, 0.055, 0.055, 0.055),
)
# Under any policy a regime tends to last, and any other may follow. Each policy also steers towards its own regimes.
_STAY, _ANY = 0.32, 0.08
_STEER = ((0.2, 0, 0, 0), (0, 0.1, 0, 0), (0, 0.1, 0, 0), (0, 0, 0.2, 0), (0, 0, 0, 0.1), (0, 0, 0, 0.1))
_B = tuple(
    tuple(tuple(round(_STAY * (to == origin) + _ANY + pull, 6) for pull in pulls) for origin in range(len(_STEER)))
    for to, pulls in enumerate(_STEER)
)
# Each regime has a policy that suits it best, one or two that a goal can make worth while, and some that do harm.
_R = (
    (2.0, 1.3, 0.0, -2.0),
    (0.9, 2.4, 1.2, -2.0),
    (0.9, 2.4, 1.2, -2.0),
    (0.9, -1.0, 2.0, -2.0),
    (0.7, 1.3, 0.8, 1.5),
    (1.0, 1.3, 0.0, 1.5),
)
_RANGES = {
    **dict.fromkeys(("mixing", "discount", "rate"), (0, 1)),
    **dict.fromkeys(("precision", "beta", "drift_weight", "loop_penalty", "preference_limit"), (0, 1000)),
    "concentration": (1, 10**9),
    "forgetting": (0, 1),
}
_MOST_COUNTS = 1e15
Belief = list[float]
"""The probability of each regime."""


@dataclass(frozen=True)
class GovernorConfig:
    """The governor's generative model, and its settings for planning and learning.

    The arrays are those of `GenerativeModel`: A is `[observation, regime]`, B `[next, previous, policy]`,
    C `[observation]`, D `[regime]` and R `[regime, policy]`, each in the order of its enum.

    The numbers are designed, and not fitted to data. R says how well a policy suits a regime. Each step of a plan pays
    `drift_weight` times its expected distance from the `goal`, and a looping policy pays `loop_penalty`. `mixing` is
    the uniform share of each prior, and `horizon` is from 1 to 4. `precision` affects only `policy_probabilities()`:
    the prescription is always the best policy. An outcome updates the counts of A and B at `rate`, with `forgetting`,
    and adds `rate` × progress to its entry of C. `history` observations and outcomes are kept.
    """

    A: Matrix = _A
    B: tuple[Matrix, ...] = _B
    C: Vector = (0.0, 0.2, -0.5, 0.2, 0.5, 0.2, 0.5, 0.0)
    D: Vector = (1 / 6,) * 6
    R: Matrix = _R
    costs: Matrix = ((0.2, 0.8, 0.6, 0.2), (0.2, 0.6, 0.6, 0.4), (0.0, 0.4, 0.1, 0.1))
    """Each policy's charge in tokens, in latency and in risk."""
    cost_weights: Vector = (0.2, 0.1, 0.5)
    goal: str = "VERIFICATION"
    drift_weight: float = 8.0
    loop_penalty: float = 5.0
    mixing: float = 0.25
    horizon: int = 2
    discount: float = 0.9
    precision: float = 2.0
    beta: float = 1.0
    rate: float = 0.05
    forgetting: float = 0.998
    concentration: float = 200.0
    """The counts behind each column of A and B. Outcomes add at most rate / (1 − forgetting) to them."""
    preference_limit: float = 0.5
    """How far outcomes can move an entry of C."""
    history: int = 8

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            real_number(name, vars(self)[name], least, most)
        whole_number("horizon", self.horizon, 1, 4)
        whole_number("history", self.history, 1, 1024)
        object.__setattr__(self, "goal", member_of(Regime, "goal", self.goal).value)
        observations, regimes, policies = len(OBSERVATIONS), len(REGIMES), len(POLICIES)
        shapes = {"A": [observations, regimes], "B": [regimes, regimes, policies], "C": [observations], "D": [regimes]}
        shapes |= {"R": [regimes, policies], "costs": [3, policies], "cost_weights": [3]}
        for name, shape in shapes.items():
            array = as_tensor(name, vars(self)[name])
            if list(array.shape) != shape:
                raise InputError(f"{name} has shape {list(array.shape)}, expected {shape}")
            check_finite(name, array)
        if not self.model().A[0][:-1].sum(0).all():
            raise InputError("in A, each regime must give some observation other than unknown")

    def model(self) -> GenerativeModel:
        """The arrays as a `GenerativeModel`, before any learning and with no goal or cost."""
        A, B, C, D, R = (np.array(array, float) for array in (self.A, self.B, self.C, self.D, self.R))
        return GenerativeModel(A, B, C, D, R=R)

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> "GovernorConfig":
        """Read a config from YAML. What the file leaves out keeps its default, and an unknown setting is refused."""
        document = read_yaml(path, MAX_FILE_BYTES) or {}
        if not isinstance(document, dict):
            raise InputError(f"{path} must map settings to their values")
        settings = {key.upper() if len(key) == 1 else key: value for key, value in document.items()}
        check_format(path, settings.pop("format", 1), FORMAT)
        return configure(cls, settings, str(path))

    def to_yaml(self) -> str:
        """The whole config as YAML text that `from_yaml` reads."""
        settings = {
            name: as_tensor(name, value).tolist() if np.ndim(value) else value for name, value in asdict(self).items()
        }
        return yaml.safe_dump({"format": FORMAT, **settings}, sort_keys=False, default_flow_style=None, width=120)


class RegimeModel:
    """A config's model with what has been learned and the current goal. Its methods take indices, not names."""

    def __init__(self, config: GovernorConfig, saved: Mapping[str, Any] | None = None) -> None:
        self.config = config
        # Its arrays have been checked once. Every later model is derived from them.
        self._given = given = config.model().replace(validate=False)
        self._cost = torch.from_numpy(np.dot(config.cost_weights, config.costs)).to(given.dtype)
        self._objective = Objective(config.discount, config.beta)
        penalties = config.loop_penalty * torch.eye(len(POLICIES), dtype=given.dtype)
        self._penalised = [Objective(config.discount, config.beta, loop_penalty=penalty) for penalty in penalties]
        self._prior = self._counts = Dirichlet.around(given, config.concentration, "AB")
        self._preference_shift = torch.zeros_like(given.C[0])
        self.goal = index_of(Regime, "goal", config.goal)
        each = len(POLICIES) ** (config.horizon - 1)
        self._starting_with = [slice(policy * each, (policy + 1) * each) for policy in range(len(POLICIES))]
        self.start: Belief = given.D[0].tolist()
        if saved is not None:
            self._restore(saved)
        self._prepare()

    def observe(self, belief: Belief, policy: int | None, observation: int) -> tuple[Belief, list[float]]:
        """The belief after a policy and an observation, and its `plan`. With no policy, no time has passed."""
        if policy is not None:
            belief, scores = self._step(belief, policy, observation)
            return belief, self._by_policy(scores)
        # `unknown` may be equally likely in every regime.
        if observation != UNKNOWN or len(set(self.config.A[UNKNOWN])) > 1:
            belief = infer(self.engine, belief, observation).tolist()
        return belief, self.plan(belief)

    def plan(self, belief: Belief, looping: int | None = None) -> list[float]:
        """For each policy, the least expected free energy of a plan that starts with it."""
        return self._by_policy(self._scores(belief, looping).tolist())

    def probabilities(self, belief: Belief, looping: int | None = None) -> list[float]:
        """The posterior over policies, at the config's precision."""
        scores = self._scores(belief, looping)
        return action_log_probabilities(self.engine, scores, self.config.precision).exp().tolist()

    def _scores(self, belief: Belief, looping: int | None) -> Tensor:
        objective = self._objective if looping is None else self._penalised[looping]
        return expected_free_energy(self.engine, torch.from_numpy(np.array(belief)), self.config.horizon, objective)

    def _by_policy(self, scores: list[float]) -> list[float]:
        first, second, third, fourth = self._starting_with
        return [min(scores[first]), min(scores[second]), min(scores[third]), min(scores[fourth])]

    def set_goal(self, goal: int) -> None:
        self.goal = goal
        self._prepare()

    def learn(self, belief: Belief, policy: int, observation: int, progress: float) -> None:
        """Update the Dirichlet counts of A and B with an outcome, and shift its entry of C by the progress made."""
        config, (after, _) = self.config, self.observe(belief, policy, observation)
        self._counts = self._counts.update(
            observation, after, belief, policy, rate=config.rate, forgetting=config.forgetting
        )
        self._preference_shift[observation] += config.rate * progress
        self._preference_shift.clamp_(-config.preference_limit, config.preference_limit)
        self._prepare()

    def serialize(self) -> dict[str, Any]:
        """Only what outcomes have added is kept, so that a state outlasts a change of config."""
        a, b = self._counts.a[0] - self._prior.a[0], self._counts.b[0] - self._prior.b[0]
        return {"goal": REGIMES[self.goal], "c": self._preference_shift.tolist(), "a": a.tolist(), "b": b.tolist()}

    def _restore(self, saved: Mapping[str, Any]) -> None:
        added = {}
        for name, like in (("a", self._given.A[0]), ("b", self._given.B[0]), ("c", self._preference_shift)):
            added[name] = as_tensor(name, saved[name]).to(like)
            if added[name].shape != like.shape:
                raise InputError(f"{name} has shape {list(added[name].shape)}, expected {list(like.shape)}")
            (check_finite if name == "c" else check_non_negative)(name, added[name])
            if added[name].max() > _MOST_COUNTS:
                raise InputError(f"{name} has an entry above {_MOST_COUNTS:g}")
        prior, limit = self._prior, self.config.preference_limit
        self._counts = Dirichlet(self._given, prior.a[0] + added["a"], prior.b[0] + added["b"], prior=prior)
        self._preference_shift = added["c"].clamp(-limit, limit)
        self.goal = index_of(Regime, "goal", saved["goal"])

    def _prepare(self) -> None:
        """Derive the engine's model now, so that no decision has to."""
        given, config = self._given, self.config
        assert given.R is not None
        # The chance of `unknown` is not learned, or it would come to say something.
        unknown, counts, b = given.A[0][-1:], self._counts.a[0][:-1], self._counts.b[0]
        A, B = torch.cat([counts * ((1 - unknown) / counts.sum(0)), unknown]), b / b.sum(0)
        # A policy's cost, and the drift that it is expected to leave, are both charged as negative reward.
        R = given.R - self._cost - config.drift_weight * (1 - B[self.goal])
        self.engine = given.replace(A=A, B=B, C=given.C[0] + self._preference_shift, R=R)
        self._step = Stepper(self.engine, config.horizon, self._objective, config.mixing)
