"""Strategies that stop on what the agent reports. None of them bounds an episode: pair them with a budget."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.errors import InputError
from tensegra.halting.config import register
from tensegra.halting.options import check_counts
from tensegra.halting.strategy import Conclusion, Counter, ModelView, Result, check_same_batch, concluded, reached
from tensegra.options import real_number


@register
@dataclass(frozen=True)
class MontyIsDone:
    """Stop when the agent says that it is done."""

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        return concluded(view.is_done.clone())


@register
@dataclass(frozen=True)
class MinimumLMs:
    """Stop when at least `min_lms` modules have reached a conclusion of any kind."""

    min_lms: int

    def __post_init__(self) -> None:
        check_counts(0, min_lms=self.min_lms)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        return concluded((view.conclusions != Conclusion.NONE).sum(dim=1) >= self.min_lms)


@register
@dataclass(frozen=True)
class BeliefConverged:
    """Stop when the belief has moved by less than `threshold`, from microstep `min_steps` on."""

    threshold: int | float
    min_steps: int = 0

    def __post_init__(self) -> None:
        if real_number("threshold", self.threshold) <= 0:
            raise InputError(f"threshold must be positive, got {self.threshold}")
        check_counts(0, min_steps=self.min_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        return concluded(_below(self, view, "belief_change", self.threshold) & reached(counter.step, self.min_steps))


@register
@dataclass(frozen=True)
class GainBelowPrice:
    """Stop when one more microstep is expected to gain less than it costs."""

    price: int | float

    def __post_init__(self) -> None:
        if real_number("price", self.price) < 0:
            raise InputError(f"price must be at least 0, got {self.price}")

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        return concluded(_below(self, view, "expected_gain", self.price))


def _below(reader: object, view: ModelView, field: str, bound: int | float) -> Bool[Tensor, " batch"]:
    """Compare one of the view's optional fields with `bound`. NaN is never below it."""
    value: Tensor | None = getattr(view, field)
    if value is None:
        raise InputError(
            f"{type(reader).__name__} reads ModelView.{field}, which this agent does not supply; "
            "choose another halting strategy, or set that field in the agent's view"
        )
    # In half precision a small bound would round to zero, and nothing would ever be below it.
    return value.to(torch.promote_types(value.dtype, torch.float32)) < bound
