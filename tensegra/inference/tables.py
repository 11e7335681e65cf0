"""A model's arrays as matrices that act on beliefs `[..., state, node]`, by factor or over the joint states."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.inference.arrays import FLOOR, check_size, numpy_view, safe_log
from tensegra.inference.batch import for_action, joint
from tensegra.inference.model import GenerativeModel
from tensegra.inference.sparse import MIN_ENTRIES, Matrix, SparseMatrix, chosen_product, compress


class Tables:
    """A model's arrays in the layouts that the engine multiplies by. Each is derived when first needed.

    In these shapes `parents` runs over the joint states of the factors that an array depends on. A likelihood always
    has an action axis here, of length 1 unless the model is action-dependent.
    """

    def __init__(self, model: GenerativeModel) -> None:
        self.model = model
        self._payoffs: dict[int, Tensor] = {}

    @staticmethod
    def of(model: GenerativeModel) -> "Tables":
        """The model's tables. They are cached unless it is being learned, when they would go stale."""
        if not model.constant:
            return Tables(model)
        # Autograd refuses tensors that were made in inference mode, and those made under autocast have its precision.
        kind = model.device.type
        autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        key = Tables, torch.is_inference_mode_enabled(), autocast and torch.get_autocast_dtype(kind)
        if key not in model.derived:
            model.derived[key] = Tables(model.replace(validate=False))
        tables: Tables = model.derived[key]
        return tables

    @cached_property
    def likelihoods(self) -> list[Tensor]:
        """`[..., observation, action, parents]` for each modality."""
        return self.like_A(self.model.A)

    @cached_property
    def transitions(self) -> list[Tensor]:
        """`[..., next, action, parents]` for each factor."""
        return self.like_B(self.model.B)

    @cached_property
    def sparse_transitions(self) -> list[Matrix] | None:
        """With one factor, `[next, state]` for each action, if some are mostly zeros."""
        table = self.transitions[0]
        if len(self.transitions) > 1 or table.ndim > 3:
            return None
        matrices = [compress(matrix) for matrix in table.unbind(1)]
        return matrices if any(isinstance(matrix, SparseMatrix) for matrix in matrices) else None

    @cached_property
    def log_likelihoods(self) -> list[Tensor]:
        """`[..., parents, action, observation]` for each modality."""
        return [safe_log(likelihood).transpose(-1, -3).contiguous() for likelihood in self.likelihoods]

    @cached_property
    def ambiguities(self) -> list[Tensor]:
        """The entropy of each likelihood column, `[..., 1, action, parents]`."""
        return [-(likelihood * safe_log(likelihood)).sum(-3, keepdim=True) for likelihood in self.likelihoods]

    @cached_property
    def outcomes(self) -> list[Tensor]:
        """With one factor, P(o | s, u) across the transition: `[..., observation, action, state]`.

        A floor here is a floor on every prediction, which saves clamping those.
        """
        return [self.before_transition(likelihood) + FLOOR for likelihood in self.likelihoods]

    @cached_property
    def ambiguity(self) -> Float[Tensor, "... action state"]:
        """With one factor, the ambiguity to expect after each action."""
        return self.before_transition(reduce(torch.add, self.ambiguities)).squeeze(-3)

    def payoff(self, step: int) -> Float[Tensor, "... action state"]:
        """With one factor, the preference and reward to expect from each action, `step` steps from now."""
        if (step := min(step, self.model.preference_steps - 1)) not in self._payoffs:
            pairs = zip(self.model.preferences(step), self.likelihoods, strict=True)
            preferred = [(c[..., None, None] * a).sum(-3, True) for c, a in pairs]
            payoff = self.before_transition(reduce(torch.add, preferred)).squeeze(-3)
            self._payoffs[step] = payoff if self.reward is None else payoff + self.reward
        return self._payoffs[step]

    @cached_property
    def reward(self) -> Float[Tensor, "... action state"] | None:
        return None if self.model.R is None else self._by_action(self.model.R)

    @cached_property
    def forbidden(self) -> Float[Tensor, "... action state"] | None:
        available = self.model.available
        return None if available is None else self._by_action(~available).to(self.model.dtype)

    @cached_property
    def joint_likelihood(self) -> Float[Tensor, "... observation action state"]:
        """With one factor, the likelihood of every combination of the modalities."""
        entries = math.prod(self.model.observations) * max(table[..., 0, :, :].numel() for table in self.likelihoods)
        check_size("the likelihood of all modalities together", entries, "plan open-loop, or drop a modality")
        return reduce(lambda a, b: (a.unsqueeze(-3) * b.unsqueeze(-4)).flatten(-4, -3), self.likelihoods)

    @cached_property
    def branches(self) -> Float[Tensor, "..."]:
        """The pairs of an action and an outcome of every modality that the likelihoods allow."""
        ways = [(likelihood.amax(-1) > 0).sum(-2).double() for likelihood in self.likelihoods]
        return reduce(torch.mul, ways, ways[0].new_ones(self.model.actions)).sum(-1)

    @cached_property
    def settings(self) -> list[Tensor]:
        """For each factor, the joint setting of its controls under each action."""
        sizes, device = self.model.control_sizes, self.model.device
        return [part_index(sizes, controls, device) for controls in self.model.B_action_dependencies]

    def like_A(self, arrays: Sequence[Tensor]) -> list[Tensor]:
        arrays = arrays if self.model.action_dependent else [array.unsqueeze(-1) for array in arrays]
        pairs = zip(arrays, self.model.A_dependencies, strict=True)
        return [array.flatten(-1 - len(parents), -2).mT.contiguous() for array, parents in pairs]

    def like_B(self, arrays: Sequence[Tensor]) -> list[Tensor]:
        model, tables, ranks = self.model, [], self.model.distribution_axes()["B"]
        for factor, (array, controls) in enumerate(zip(arrays, model.B_action_dependencies, strict=True)):
            settings = math.prod([model.control_sizes[control] for control in controls])
            table = array.reshape(*array.shape[: ranks[factor] + 1], -1, settings).mT
            if controls != tuple(range(len(model.control_sizes))):
                entries = table[..., 0, :].numel() * model.actions
                check_size("B over joint actions", entries, "let factors share a control")
                table = table.index_select(-2, self.settings[factor])
            tables.append(table.contiguous())
        return tables

    def before_transition(self, table: Tensor) -> Float[Tensor, "... height action state"]:
        """With one factor, turn a function of the next state into one of the present state."""
        return (table.transpose(-2, -3) @ self.transitions[0].transpose(-2, -3)).transpose(-2, -3).contiguous()

    def advance(self, belief: Sequence[Tensor]) -> list[Tensor]:
        """Each factor's belief after each action, `[..., state, action, node]`."""
        if matrices := self._sparse_for(belief[0]):
            return [torch.stack([matrix @ belief[0] for matrix in matrices], 1)]
        pairs = zip(self.transitions, self.model.B_dependencies, strict=True)
        return [apply(table, joint(belief, parents)) for table, parents in pairs]

    def advance_by(self, belief: Sequence[Tensor], action: Int[Tensor, "... 1 node"]) -> list[Tensor]:
        """Each factor's belief after each node's own action, `[..., state, node]`."""
        if matrices := self._sparse_for(belief[0]):
            return [chosen_product(matrices, action[0])(belief[0].T).T]
        return [for_action(options, action) for options in self.advance(belief)]

    def _sparse_for(self, nodes: Tensor) -> list[Matrix] | None:
        suited = nodes.ndim == 2 and len(nodes) ** 2 >= MIN_ENTRIES and numpy_view(nodes) is not None
        return self.sparse_transitions if suited else None

    def _by_action(self, array: Tensor) -> Tensor:
        return array.flatten(-1 - len(self.model.states), -2).mT


def apply(table: Tensor, nodes: Tensor) -> Float[Tensor, "... height action node"]:
    """`[..., height, action, state]` times `[..., state, node]`."""
    return torch.unflatten(table.flatten(-3, -2) @ nodes, -2, table.shape[-3:-1])


def emit(table: Tensor, after: Tensor) -> Float[Tensor, "... height action node"]:
    """`[..., height, action, state]` times `[..., state, action, node]`, each action with its own beliefs."""
    if table.shape[-2] == 1:
        return torch.unflatten(table.squeeze(-2) @ after.flatten(-2), -1, after.shape[-2:])
    return (table.transpose(-2, -3) @ after.transpose(-2, -3)).transpose(-2, -3)


def parent_index(model: GenerativeModel, parents: Sequence[int]) -> Int[Tensor, " state"]:
    """For each joint state of all factors, the joint state of `parents` alone."""
    return part_index(model.states, parents, model.device)


def part_index(sizes: Sequence[int], axes: Sequence[int], device: torch.device) -> Tensor:
    """For each flat index into an array of these sizes, the flat index over some of its axes, in their given order."""
    whole = torch.arange(math.prod(sizes), device=device)
    index = torch.zeros_like(whole)
    for axis in axes:
        index = index * sizes[axis] + whole // math.prod(sizes[axis + 1 :]) % sizes[axis]
    return index


def joined(model: GenerativeModel) -> GenerativeModel:
    """The same model with one factor, so that look-ahead can follow the correlations that observations create.

    Its states are the joint states, first factor slowest. D is left out.
    """
    factors = len(model.states)
    if factors == 1:
        return model
    key = joined, torch.is_inference_mode_enabled()
    if key in model.derived:
        known: GenerativeModel = model.derived[key]
        return known
    states = math.prod(model.states)
    entries = (model.rows or 1) * states * (states + sum(model.observations)) * model.actions
    check_size(f"the model over {states:,} joint states", entries, "plan open-loop, which keeps the factors apart")
    tables = Tables.of(model)
    likelihoods = [table.mT for table in spread_A(model, tables.likelihoods)]
    result = GenerativeModel(
        likelihoods if model.action_dependent else [table.squeeze(-1) for table in likelihoods],
        reduce(torch.mul, spread_B(model, tables.transitions)).mT,
        model.C,
        R=None if model.R is None else model.R.flatten(-1 - factors, -2),
        available=None if model.available is None else model.available.flatten(-1 - factors, -2),
        C_time_axis=model.C_time_axis,
        action_dependent=model.action_dependent,
        validate=False,
    )
    if model.constant:
        model.derived[key] = result
    return result


def spread_A(model: GenerativeModel, tables: Sequence[Tensor]) -> list[Tensor]:
    """Tables laid out like the likelihoods, repeated over the factors that they do not depend on."""
    return [table[..., parent_index(model, on)] for table, on in zip(tables, model.A_dependencies, strict=True)]


def spread_B(model: GenerativeModel, tables: Sequence[Tensor]) -> list[Tensor]:
    """Tables laid out like the transitions, each repeated to `[..., joint next, action, joint state]`."""
    return [
        table[..., parent_index(model, parents)].index_select(-3, parent_index(model, [factor]))
        for factor, (table, parents) in enumerate(zip(tables, model.B_dependencies, strict=True))
    ]
