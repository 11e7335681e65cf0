"""One agent's matrices, in double precision, with the functions that may stand in for them."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Protocol, runtime_checkable

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, distribution, matrix, nesting, safe_log
from tensegra.inference.filtering import variational_free_energy
from tensegra.inference.model import GenerativeModel
from tensegra.inference.open_loop import expected_free_energy
from tensegra.inference.tables import Tables
from tensegra.options import real_number, whole_number

RANKS = {"A": 2, "B": 3, "C": 1, "D": 1}


@runtime_checkable
class HasLikelihood(Protocol):
    """Matrices with a function that stands in for the product with A."""

    def likelihood(self, state_dist: list[float], /) -> Array: ...


@runtime_checkable
class HasTransition(Protocol):
    """Matrices with a function that stands in for the product with B."""

    def transition(self, state_dist: list[float], action: int, /) -> Array: ...


@runtime_checkable
class HasPreference(Protocol):
    """Matrices with a function that stands in for the product with C."""

    def preference_score(self, obs_dist: list[float], /) -> float: ...


class Matrices:
    """A model with one factor and one modality. Each hook is called in place of the product that it is named for."""

    def __init__(self, model: GenerativeModel, hooks: Mapping[str, Callable[..., Any]]) -> None:
        self.model, self.hooks = model, dict(hooks)
        # It filters the runtime's own beliefs. With no preferences, expected free energy is minus the information gain.
        self.unchecked = model.replace(C=None, validate=False)

    @classmethod
    def read(cls, source: Any) -> "Matrices":
        """From a mapping or an object. Hooks are evaluated on each pure state, to give the A and B that they imply."""
        source = SimpleNamespace(**{str(k): v for k, v in source.items()}) if isinstance(source, Mapping) else source
        found = {name: getattr(source, name, None) for name in RANKS}
        if missing := [name for name in RANKS if found[name] is None]:
            raise InputError(f"the matrices lack {', '.join(missing)}: A, B, C and D are all needed")
        if isinstance(source, GenerativeModel) and (source.R is not None or source.available is not None):
            raise InputError("AgentRuntime has no rewards or availability: plan with the engine's functions")
        offered = {
            "likelihood": source.likelihood if isinstance(source, HasLikelihood) else None,
            "transition": source.transition if isinstance(source, HasTransition) else None,
            "preference_score": source.preference_score if isinstance(source, HasPreference) else None,
        }
        hooks: dict[str, Any] = {name: hook for name, hook in offered.items() if hook is not None}
        if uncallable := [name for name, hook in hooks.items() if not callable(hook)]:
            raise InputError(f"{', '.join(uncallable)} must be a function")
        A, D = (matrix(name, found[name], RANKS[name]) for name in "AD")
        C = _read_preferences(found["C"], len(A), getattr(source, "C_time_axis", None))
        B = _read_transitions(found["B"], getattr(source, "B_action_dependencies", None))
        model = GenerativeModel(A, B, C, D, C_time_axis=0 if C.ndim > 1 else None)
        given, pure = cls(model, hooks), torch.eye(model.states[0], dtype=model.dtype)
        if "likelihood" in hooks:
            model = model.replace(A=torch.stack([given.outcome(state) for state in pure], 1))
        if "transition" in hooks:
            model = model.replace(B=torch.stack([given.priors(state).T for state in pure], 1))
        return cls(model, hooks)

    def with_array(self, name: str, value: Array) -> "Matrices":
        """With A or D replaced. A new A supersedes the `likelihood` hook."""
        array, shape = matrix(name, value, RANKS[name]), getattr(self.model, name)[0].shape
        if array.shape != shape:
            raise InputError(f"{name} has shape {list(array.shape)}, expected {list(shape)}")
        hooks = {key: hook for key, hook in self.hooks.items() if (name, key) != ("A", "likelihood")}
        return Matrices(self.model.replace(**{name: array}), hooks)

    def prior(self, belief: Tensor, action: int) -> Float[Tensor, " state"]:
        if "transition" not in self.hooks:
            return self.priors(belief)[action]
        return distribution("the result of transition", self.hooks["transition"](belief.tolist(), action), len(belief))

    def priors(self, belief: Tensor) -> Float[Tensor, "action state"]:
        if "transition" not in self.hooks:
            return Tables.of(self.unchecked).advance([belief.unsqueeze(-1)])[0].squeeze(-1).T.contiguous()
        return torch.stack([self.prior(belief, action) for action in range(self.model.actions)])

    def outcome(self, belief: Tensor) -> Float[Tensor, " observation"]:
        if "likelihood" not in self.hooks:
            return self.model.A[0] @ belief
        outcome = self.hooks["likelihood"](belief.tolist())
        return distribution("the result of likelihood", outcome, self.model.observations[0])

    def preference(self, outcome: Tensor, step: int) -> float:
        if "preference_score" not in self.hooks:
            return float(self.model.preferences(step)[0] @ outcome)
        return real_number("the result of preference_score", self.hooks["preference_score"](outcome.tolist()), -1e300)

    def best_action(self, belief: Tensor, selection: str, step: int) -> int:
        priors = self.priors(belief)
        if selection == "entropy":
            worth = (priors * safe_log(priors)).sum(-1)
        else:
            worth = priors.new_tensor([self.preference(self.outcome(prior), step) for prior in priors])
        if selection != "preference":
            worth = worth - expected_free_energy(self.unchecked, belief[None], 1)[0]
        # Rounding must not decide between equally good actions: the first of them wins.
        return int((worth >= worth.max() - 1e-12 * (1 + worth.abs().max())).nonzero()[0])


def _read_preferences(value: Any, observations: int, time_axis: Any) -> Tensor:
    """`[observation]`, or `[time, observation]` from either of pymdp's layouts."""
    if nesting(value) < 2:
        return matrix("C", value, 1)
    table = matrix("C", value, 2)
    if time_axis is None and len(table) == table.shape[1] == observations > 1:
        raise InputError("C is square, so give C_time_axis beside it: 0 for [time, observation], or 1 for the reverse")
    axis = int(table.shape[1] != observations) if time_axis is None else whole_number("C_time_axis", time_axis, -2, 1)
    return table.movedim(axis, 0).squeeze(0)


def _read_transitions(value: Any, follows: Any) -> Float[Tensor, "next state action"]:
    """Several controls become one action, the first control slowest."""
    if follows is None:
        return matrix("B", value, 3)
    if nesting(follows) != 2 or len(follows) != 1 or sorted(follows[0]) != list(range(len(follows[0]))):
        raise InputError(f"B_action_dependencies must list the one factor's controls, as [[0, 1]], got {follows!r:.60}")
    count = len(follows[0])
    table = matrix("B", value, 2 + max(count, 1))
    return table.movedim(list(range(2, 2 + count)), [2 + int(control) for control in follows[0]]).flatten(2)


def kl_divergence(p: Array, q: Array) -> float:
    """KL(p ‖ q) in nats. A zero in q counts as 1e-16, so the result is always finite."""
    left = distribution("p", p)
    return max(float(left @ (safe_log(left) - safe_log(distribution("q", q, len(left))))), 0.0)


def free_energy(state_dist: Array, obs_idx: Array, A: Array, C: Array | None, D: Array) -> float:
    """Variational free energy with D as the prior, KL(q ‖ D) − E_q ln A[o]. Preferences, C, play no part in it."""
    likelihood = matrix("A", A, 2)
    states = likelihood.shape[1]
    model = GenerativeModel(likelihood, torch.eye(states).unsqueeze(-1))
    posterior, prior = distribution("state_dist", state_dist, states), distribution("D", D, states)
    return float(variational_free_energy(model, posterior, prior, obs_idx))
