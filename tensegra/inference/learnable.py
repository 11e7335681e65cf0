"""Learning by gradient: a module whose parameters are a generative model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tensegra.errors import InputError
from tensegra.inference.arrays import Scalar, check_size
from tensegra.inference.model import GenerativeModel
from tensegra.options import real_number, whole_number

# A learned probability starts no lower than this, since a softmax passes no gradient to an entry at 0.
LEAST_START = 1e-4


class LearnableModel(nn.Module):
    """Starts at `model`, and learns the arrays named in `learn` (of A, B, C, D and R); the rest are buffers.

    A, B and D are softmaxes of logits, so they stay valid. Calling the module gives the current model, unvalidated
    and cheaply: do so once for each forward pass.
    """

    available: Tensor | None

    def __init__(self, model: GenerativeModel, learn: str = "ABCD") -> None:
        super().__init__()
        if set(learn) - set("ABCDR"):
            raise InputError(f"learn must be some of the letters A, B, C, D and R, got {learn!r}")
        self.learn = learn
        self._structure = model.structure
        self.register_buffer("available", model.available)

        reward = model.R
        if reward is None and "R" in learn:
            reward = model.A[0].new_zeros(*model.states, model.actions)
        groups = {"A": model.A, "B": model.B, "C": model.C, "D": model.D, "R": () if reward is None else (reward,)}
        self._counts = {name: len(group) for name, group in groups.items()}
        self._axes = model.distribution_axes()
        for name, group in groups.items():
            for index, array in enumerate(group):
                start = array.detach().clone()
                if name not in learn:
                    self.register_buffer(f"{name}{index}", start)
                else:
                    start = start.clamp_min(LEAST_START).log() if name in self._axes else start
                    self.register_parameter(f"{name}{index}", nn.Parameter(start))

    @classmethod
    def random(
        cls, states: int, observations: int | Sequence[int], actions: int, learn: str = "ABCD", spread: Scalar = 1.0
    ) -> "LearnableModel":
        """One factor, with logits of A and B drawn from N(0, spread²) by torch's generator; C is 0 and D uniform."""
        sizes = observations if isinstance(observations, Sequence) else [observations]
        sizes = [whole_number("observations", size, 1) for size in sizes]
        states, actions = whole_number("states", states, 1), whole_number("actions", actions, 1)
        check_size("the model", states * (states * actions + sum(sizes)), "use fewer states")
        scale = real_number("spread", spread, 0)
        A = [(scale * torch.randn(size, states)).softmax(0) for size in sizes]
        return cls(GenerativeModel(A, (scale * torch.randn(states, states, actions)).softmax(0)), learn)

    def forward(self) -> GenerativeModel:
        A, B, C, D, R = ([self._array(name, index) for index in range(count)] for name, count in self._counts.items())
        reward = R[0] if R else None
        return GenerativeModel(A, B, C, D, R=reward, available=self.available, validate=False, **self._structure)

    def _array(self, name: str, index: int) -> Tensor:
        stored: Tensor = getattr(self, f"{name}{index}")
        if name not in self.learn:
            return stored
        # The clone makes the model a snapshot, and a constant one under `no_grad`.
        return stored.softmax(self._axes[name][index]) if name in self._axes else stored.clone()
