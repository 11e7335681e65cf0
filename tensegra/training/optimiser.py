"""Gradient steps: Muon for the weight matrices, and AdamW for the rest."""

import math

from torch import Tensor, nn, optim

from tensegra.errors import InputError

_SMALLEST_MATRIX = 16
_WARM_UP = 0.03


class Optimiser:
    """Muon for the weight matrices and AdamW for the rest, with gradient clipping and a cosine schedule.

    Rarely used pathways have small gradients, and AdamW alone is slow to find them. Muon gives every direction of a
    matrix the same step.
    """

    def __init__(self, model: nn.Module, rate: float, matrix_rate: float, weight_decay: float, clip: float) -> None:
        self.model, self.clip, self._weights = model, clip, list(model.parameters())
        layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear) and matrix_rate]
        # Layers may share a weight, or compute theirs from other parameters, as a spectral norm does.
        weights = dict.fromkeys(dict(layer.named_parameters(recurse=False)).get("weight") for layer in layers)
        matrices = [weight for weight in weights if weight is not None and min(weight.shape) >= _SMALLEST_MATRIX]
        others = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
        self._finite: Tensor | None = None
        self.parts: list[optim.Optimizer] = []
        if others:
            self.parts.append(optim.AdamW(others, rate, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True))
        if matrices:
            self.parts.append(optim.Muon(matrices, matrix_rate, weight_decay=weight_decay, momentum=0.9))

    def schedule(self, step: int, steps: int) -> None:
        """Set the rates for this update: a linear warm-up, then a cosine decay."""
        self.check()
        factor = min(1.0, step / (_WARM_UP * steps)) * (0.02 + 0.98 * math.cos(math.pi / 2 * step / steps) ** 2)
        for part in self.parts:
            part.param_groups[0]["lr"] = part.defaults["lr"] * factor

    def descend(self, loss: Tensor, *others: Tensor) -> None:
        """One step down the loss. On an accelerator the host does not wait for it, and `check` must follow.

        With `others`, the step is down the sum of the gradients, each clipped by itself so that none scales another.
        """
        clipped = []
        for term in (*others, loss):
            self.model.zero_grad()
            term.backward(retain_graph=term is not loss)
            finite = nn.utils.clip_grad_norm_(self._weights, self.clip).isfinite()
            self._finite = finite if self._finite is None else self._finite & finite
            if term is not loss:
                clipped += [(weight, weight.grad) for weight in self._weights if weight.grad is not None]
        for weight, gradient in clipped:
            weight.grad = gradient if weight.grad is None else weight.grad + gradient
        if finite.is_cpu:
            self.check()
        for part in self.parts:
            part.step()

    def check(self) -> None:
        """Refuse to go on if any gradient since the last check was not finite."""
        finite, self._finite = self._finite, None
        if finite is not None and not finite:
            raise InputError("training diverged: a gradient is not finite; lower the learning rates")
