"""Learning by counting: Dirichlet distributions over the columns of A, B and D, with forgetting."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import FLOOR, Array, Scalar, as_tensor, check_non_negative, parts, scalar
from tensegra.inference.batch import Batch, joint
from tensegra.inference.layout import label, transition_parts
from tensegra.inference.model import GenerativeModel
from tensegra.inference.tables import Tables


class Dirichlet:
    """Dirichlet counts `a`, `b` and `d`, shaped like the model's A, B and D. Those left out are not learned.

    An update returns new counts, a ← a₀ + λ (a − a₀) + η · evidence, where a₀ is `prior`'s (these counts by default).
    An array that the batch shares learns from every row; one with a row axis learns each row from its own.
    """

    def __init__(
        self,
        model: GenerativeModel,
        a: Array | None = None,
        b: Array | None = None,
        d: Array | None = None,
        prior: "Dirichlet | None" = None,
    ) -> None:
        self.model, self.prior = model, prior
        self._axes = {name.lower(): axes for name, axes in model.distribution_axes().items()}
        self.a = self._read("a", () if a is None else parts(a, 2 + model.action_dependent), model.A)
        self.b = self._read("b", () if b is None else transition_parts(b, model.B_action_dependencies), model.B)
        self.d = self._read("d", () if d is None else parts(d, 1), model.D)

    @classmethod
    def around(cls, model: GenerativeModel, concentration: Scalar = 1.0, learn: str = "ABD") -> "Dirichlet":
        """Counts whose mean is `model`, each column worth `concentration` observations."""
        weight = scalar("concentration", concentration, FLOOR)
        if not learn or set(learn) - set("ABD"):
            raise InputError(f"learn must be some of the letters A, B and D, got {learn!r}")
        a, b, d = ([weight * array for array in getattr(model, name)] if name in learn else None for name in "ABD")
        return cls(model, a, b, d)

    def expected_model(self, **changes: Any) -> GenerativeModel:
        """The model with each learned array at its mean, and any other `changes`."""
        means = {
            name.upper(): [c / c.sum(axis, keepdim=True) for c, axis in zip(counts, axes, strict=True)]
            for name, axes in self._axes.items()
            if (counts := getattr(self, name))
        }
        return self.model.replace(**(means | changes))

    def update(
        self,
        observation: Array,
        posterior: Array,
        previous: Array | None = None,
        action: Array | None = None,
        *,
        rate: Scalar = 1.0,
        forgetting: Scalar = 1.0,
    ) -> "Dirichlet":
        """Count `observation` against the state it came from and, given `previous`, the transition into it."""
        model, batch = self.model, Batch(self.model, posterior, "posterior")
        if action is None and (model.action_dependent or previous is not None):
            raise InputError("counting a transition or an action-dependent observation needs the action")
        taken = None if action is None else batch.read_action(action)
        a, b = self.a, self.b
        if a:
            seen, evidence = batch.read_observation(observation), []
            for outcome, size, parents in zip(seen, model.observations, model.A_dependencies, strict=True):
                axes = [self._weights(outcome, size), *(batch.belief[factor] for factor in parents)]
                if taken is not None and model.action_dependent:
                    axes.append(self._weights(taken, model.actions))
                evidence.append(_outer(axes))
            a = self._blend("a", evidence, rate, forgetting)
        if b and previous is not None:
            before, evidence = batch.read_belief("previous", previous), []
            for factor, (parents, setting) in enumerate(
                zip(model.B_dependencies, Tables.of(model).settings, strict=True)
            ):
                shape = b[factor].shape[self._axes["b"][factor] :]
                control = self._weights(setting[taken], math.prod(shape[1 + len(parents) :]))
                seen_move = _outer([batch.belief[factor], *(before[parent] for parent in parents), control])
                evidence.append(seen_move.reshape(*batch.lead, *shape))
            b = self._blend("b", evidence, rate, forgetting)
        return Dirichlet(model, a or None, b or None, self.d or None, self.prior or self)

    def update_initial(self, posterior: Array, *, rate: Scalar = 1.0, forgetting: Scalar = 1.0) -> "Dirichlet":
        """Count a belief about the state that an episode started in."""
        if not self.d:
            raise InputError("these counts do not learn D")
        evidence = [marginal.sum(-1) for marginal in Batch(self.model, posterior, "posterior").belief]
        d = self._blend("d", evidence, rate, forgetting)
        return Dirichlet(self.model, self.a or None, self.b or None, d, self.prior or self)

    def novelty(self, name: str) -> list[Tensor]:
        """What one more count in each cell of `a` or `b` would teach: KL(Dir(counts + 1) ‖ Dir(counts))."""
        gains = []
        for counts, axis in zip(getattr(self, name), self._axes[name], strict=False):
            cell, total = counts.clamp_min(FLOOR), counts.sum(axis, keepdim=True)
            gain = total.log() - cell.log() + (cell + 1).digamma() - (total + 1).digamma()
            gains.append(gain * (counts > 0))
        return gains

    def _blend(self, name: str, evidence: list[Tensor], rate: Scalar, forgetting: Scalar) -> tuple[Tensor, ...]:
        eta, kept = scalar("rate", rate, 0), scalar("forgetting", forgetting, 0, 1)
        blended = []
        for counts, start, new in zip(getattr(self, name), getattr(self.prior or self, name), evidence, strict=True):
            blended.append(start + kept * (counts - start) + eta * new.sum_to_size(counts.shape))
        return tuple(blended)

    def _weights(self, seen: Tensor, size: int) -> Tensor:
        if seen.is_floating_point():
            return seen
        return (seen == torch.arange(size, device=seen.device).unsqueeze(-1)).to(self.model.dtype)

    def _read(self, name: str, given: tuple[Any, ...], arrays: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        group = [as_tensor(name, part).to(arrays[0]) for part in given]
        shapes, expected = [list(counts.shape) for counts in group], [list(array.shape) for array in arrays]
        if group and shapes != expected:
            raise InputError(f"{name} has shapes {shapes}, expected {expected} like {name.upper()}")
        if self.prior is not None and shapes != [list(counts.shape) for counts in getattr(self.prior, name)]:
            raise InputError(f"{name} and the prior's {name} must both be given, with the same shapes, or neither")
        for index, counts in enumerate(group if self.model.validate else ()):
            check_non_negative(label(name, index, len(group)), counts)
            if not counts.sum(self._axes[name][index]).all():
                raise InputError(f"{label(name, index, len(group))} has a column with no counts")
        return tuple(group)


def _outer(axes: Sequence[Tensor]) -> Tensor:
    """The outer product of `[..., size, node]` vectors, summed over the nodes."""
    product = axes[0] @ joint(axes, range(1, len(axes))).mT
    return torch.unflatten(product, -1, [axis.shape[-2] for axis in axes[1:]])
