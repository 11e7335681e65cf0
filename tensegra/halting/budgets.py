"""Strategies that stop on a count of microsteps, whatever the agent has concluded."""

import math
from dataclasses import dataclass

import torch

from tensegra.errors import InputError
from tensegra.halting.config import register
from tensegra.halting.options import check_counts
from tensegra.halting.strategy import Counter, ModelView, Result, check_same_batch, concluded, reached, timed_out
from tensegra.options import real_number

# Any finer, and the length of a scan would not fit a 64-bit counter.
MIN_SCAN_AMOUNT = 1e-7


@register
@dataclass(frozen=True)
class MaxTotalSteps:
    """Time out after a fixed number of microsteps."""

    max_total_steps: int

    def __post_init__(self) -> None:
        check_counts(1, max_total_steps=self.max_total_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        return timed_out(reached(counter.step, self.max_total_steps))


@register
@dataclass(frozen=True)
class MaximumSteps:
    """Time out on the model's own count of matching steps, but never while it explores."""

    max_train_steps: int
    max_eval_steps: int

    def __post_init__(self) -> None:
        check_counts(1, max_train_steps=self.max_train_steps, max_eval_steps=self.max_eval_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        limit = self.max_train_steps if counter.training else self.max_eval_steps
        return timed_out(~view.is_exploring & reached(view.matching_steps, limit))


@register
@dataclass(frozen=True)
class NaiveScan:
    """Stop, with no time-out, once a square spiral in turns of `fixed_amount` degrees has spanned 90 degrees."""

    fixed_amount: int | float

    def __post_init__(self) -> None:
        if real_number("fixed_amount", self.fixed_amount) < MIN_SCAN_AMOUNT:
            raise InputError(f"fixed_amount must be positive (at least {MIN_SCAN_AMOUNT}), got {self.fixed_amount}")

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        side = math.ceil(90 / self.fixed_amount)
        return concluded(reached(counter.step, side * (side - 1) + 1))


@register
@dataclass(frozen=True)
class StepLimit:
    """A budget for each phase, on the loop's counters. In training, ask to explore after `min_train_steps`."""

    min_train_steps: int = 0
    num_exploring_steps: int = 0
    max_train_steps: int = 1
    max_eval_steps: int = 1

    def __post_init__(self) -> None:
        check_counts(0, min_train_steps=self.min_train_steps, num_exploring_steps=self.num_exploring_steps)
        check_counts(1, max_train_steps=self.max_train_steps, max_eval_steps=self.max_eval_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        limit = self.max_train_steps if counter.training else self.max_eval_steps
        spent = torch.where(
            view.is_exploring,
            reached(counter.exploring_steps, self.num_exploring_steps),
            reached(counter.matching_steps, limit),
        )
        if not counter.training:
            return timed_out(spent)
        explore = ~view.is_exploring & reached(counter.matching_steps, self.min_train_steps)
        return Result(is_done=spent, time_out_lms=spent.clone(), start_exploring=explore)
