"""The built-in strategies: budgets of microsteps, rules on what the agent reports, and composites of other strategies.

A rule on the agent's reports does not bound an episode, so pair it with a budget. In a composite every child sees every
row, since skipping one would mean reading flags off the device.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Integer
from torch import Tensor

from tensegra.errors import InputError
from tensegra.halting.config import register
from tensegra.halting.strategy import Conclusion, Counter, ModelView, Result, Strategy
from tensegra.options import describe, real_number, whole_number

# Any finer, and the length of a scan would not fit a 64-bit counter.
MIN_SCAN_AMOUNT = 1e-7
# Counters are compared as signed 64-bit integers.
MAX_COUNT = 10**18


@register
@dataclass(frozen=True)
class MaxTotalSteps:
    """Time out after a fixed number of microsteps."""

    max_total_steps: int

    def __post_init__(self) -> None:
        _check_counts(1, max_total_steps=self.max_total_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        return _timed_out(_reached(counter.step, self.max_total_steps))


@register
@dataclass(frozen=True)
class MaximumSteps:
    """Time out on the model's own count of matching steps, but never while it explores."""

    max_train_steps: int
    max_eval_steps: int

    def __post_init__(self) -> None:
        _check_counts(1, max_train_steps=self.max_train_steps, max_eval_steps=self.max_eval_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        return _timed_out(_matched_enough(self, view, counter))


@register
@dataclass(frozen=True)
class NaiveScan:
    """Stop, with no time-out, once a square spiral in turns of `fixed_amount` degrees has spanned 90 degrees.

    That is when `counter.step` reaches k(k − 1) + 1, where k = ceil(90 / `fixed_amount`).
    """

    fixed_amount: int | float

    def __post_init__(self) -> None:
        if real_number("fixed_amount", self.fixed_amount) < MIN_SCAN_AMOUNT:
            raise InputError(f"fixed_amount must be positive (at least {MIN_SCAN_AMOUNT}), got {self.fixed_amount}")

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        side = math.ceil(90 / self.fixed_amount)
        return _concluded(_reached(counter.step, side * (side - 1) + 1))


@register
@dataclass(frozen=True)
class StepLimit:
    """A budget for each phase, on the loop's counters. In training, ask to explore after `min_train_steps`.

    While exploring, it times out at `num_exploring_steps`. Otherwise it times out at `max_train_steps` in training, and
    at `max_eval_steps` in evaluation.
    """

    min_train_steps: int = 0
    num_exploring_steps: int = 0
    max_train_steps: int = 1
    max_eval_steps: int = 1

    def __post_init__(self) -> None:
        _check_counts(0, min_train_steps=self.min_train_steps, num_exploring_steps=self.num_exploring_steps)
        _check_counts(1, max_train_steps=self.max_train_steps, max_eval_steps=self.max_eval_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        limit = self.max_train_steps if counter.training else self.max_eval_steps
        spent = torch.where(
            view.is_exploring,
            _reached(counter.exploring_steps, self.num_exploring_steps),
            _reached(counter.matching_steps, limit),
        )
        if not counter.training:
            return _timed_out(spent)
        explore = ~view.is_exploring & _reached(counter.matching_steps, self.min_train_steps)
        return Result(is_done=spent, time_out_lms=spent.clone(), start_exploring=explore)


@register
@dataclass(frozen=True)
class MontyIsDone:
    """Stop when the agent says that it is done."""

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        return _concluded(view.is_done.clone())


@register
@dataclass(frozen=True)
class MinimumLMs:
    """Stop when at least `min_lms` modules have reached a conclusion of any kind."""

    min_lms: int

    def __post_init__(self) -> None:
        _check_counts(0, min_lms=self.min_lms)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        return _concluded((view.conclusions != Conclusion.NONE).sum(dim=1) >= self.min_lms)


@register
@dataclass(frozen=True)
class BeliefConverged:
    """Stop when the belief has moved by less than `threshold`, from microstep `min_steps` on."""

    threshold: int | float
    min_steps: int = 0

    def __post_init__(self) -> None:
        if real_number("threshold", self.threshold) <= 0:
            raise InputError(f"threshold must be positive, got {self.threshold}")
        _check_counts(0, min_steps=self.min_steps)

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        converged = _below(self, "belief_change", view.belief_change, self.threshold)
        return _concluded(converged & _reached(counter.step, self.min_steps))


@register
@dataclass(frozen=True)
class GainBelowPrice:
    """Stop when one more microstep is expected to gain less than it costs."""

    price: int | float

    def __post_init__(self) -> None:
        if real_number("price", self.price) < 0:
            raise InputError(f"price must be at least 0, got {self.price}")

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        return _concluded(_below(self, "expected_gain", view.expected_gain, self.price))


@register
@dataclass(frozen=True)
class ObjectRecognition:
    """Stop when the agent is done, or time out under the rule of `MaximumSteps` or of `MaxTotalSteps`."""

    max_train_steps: int
    max_eval_steps: int
    max_total_steps: int

    def __post_init__(self) -> None:
        _check_counts(
            1,
            max_train_steps=self.max_train_steps,
            max_eval_steps=self.max_eval_steps,
            max_total_steps=self.max_total_steps,
        )

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        spent = _matched_enough(self, view, counter) | _reached(counter.step, self.max_total_steps)
        return Result(is_done=spent | view.is_done, time_out_lms=spent, start_exploring=torch.zeros_like(spent))


@register
@dataclass(frozen=True)
class AnyPolicy:
    """Stop when any child does. In each row, children after the first that is done have no say in the other flags.

    So order matters. An agent that finishes on its last allowed microstep has not timed out under `[MontyIsDone(),
    MaxTotalSteps(8)]`, and has under the reverse.
    """

    policies: Sequence[Strategy]

    def __post_init__(self) -> None:
        if not isinstance(self.policies, Sequence):
            raise InputError(f"policies must be a list of strategies, got {describe(self.policies)}")
        if not self.policies:
            raise InputError("policies must hold at least one strategy")
        for index, policy in enumerate(self.policies):
            _check_child(f"policies[{index}]", policy)
        object.__setattr__(self, "policies", tuple(self.policies))

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        first, *rest = (policy(view, counter) for policy in self.policies)
        done, time_out, explore = first.is_done, first.time_out_lms, first.start_exploring
        for result in rest:
            running = ~done
            time_out = time_out | (running & result.time_out_lms)
            explore = explore | (running & result.start_exploring)
            done = done | result.is_done
        return Result(is_done=done, time_out_lms=time_out, start_exploring=explore)


@register
@dataclass(frozen=True)
class MinEvalMaxTotalSteps:
    """Hold `wrapped` between a floor, in evaluation only, and a ceiling. An agent that is done overrides both."""

    wrapped: Strategy
    min_eval_steps: int = 0
    max_total_steps: int = 1

    def __post_init__(self) -> None:
        _check_child("wrapped", self.wrapped)
        _check_counts(0, min_eval_steps=self.min_eval_steps)
        _check_counts(1, max_total_steps=self.max_total_steps)
        if self.min_eval_steps > self.max_total_steps:
            raise InputError(
                f"min_eval_steps ({self.min_eval_steps}) must not exceed max_total_steps ({self.max_total_steps})"
            )

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        _check_same_batch(view, counter)
        inner = self.wrapped(view, counter)
        done = inner.is_done
        if not counter.training:
            done = done & _reached(counter.matching_steps, self.min_eval_steps)
        capped = ~view.is_done & _reached(counter.step, self.max_total_steps)
        return Result(
            is_done=view.is_done | capped | done,
            time_out_lms=capped | inner.time_out_lms,
            start_exploring=inner.start_exploring,
        )


def _any(strategies: Sequence[Strategy]) -> AnyPolicy:
    """The spelling of `AnyPolicy` in newer Monty configs."""
    return AnyPolicy(strategies)


register(_any, name="Any")


def _check_child(name: str, child: object) -> None:
    if isinstance(child, type):
        raise InputError(f"{name} must be an instance, got the class {child.__name__}")
    if not callable(child):
        raise InputError(f"{name} must be a strategy, got {describe(child)}")


def _check_counts(least: int, **counts: object) -> None:
    """Require each named count to be a whole number, `least` or more."""
    for name, value in counts.items():
        if whole_number(name, value, least) > MAX_COUNT:
            raise InputError(f"{name} must be no larger than {MAX_COUNT:.0e}")


def _below(reader: object, field: str, value: Tensor | None, bound: int | float) -> Bool[Tensor, " batch"]:
    """Compare one of the view's optional fields with `bound`. NaN is never below it."""
    if value is None:
        raise InputError(
            f"{type(reader).__name__} reads ModelView.{field}, which this agent does not supply; "
            "choose another halting strategy, or set that field in the agent's view"
        )
    # In half precision a small bound would round to zero, and nothing would ever be below it.
    return value.to(torch.promote_types(value.dtype, torch.float32)) < bound


def _matched_enough(rule: MaximumSteps | ObjectRecognition, view: ModelView, counter: Counter) -> Tensor:
    limit = rule.max_train_steps if counter.training else rule.max_eval_steps
    return ~view.is_exploring & _reached(view.matching_steps, limit)


def _concluded(done: Bool[Tensor, " batch"]) -> Result:
    """End these episodes of the agent's own accord."""
    return Result(done, torch.zeros_like(done), torch.zeros_like(done))


def _timed_out(done: Bool[Tensor, " batch"]) -> Result:
    """End these episodes because their budget is spent."""
    return Result(done, done.clone(), torch.zeros_like(done))


def _reached(steps: Integer[Tensor, " batch"], count: int) -> Bool[Tensor, " batch"]:
    """`steps >= count`. Torch would wrap `count` round to fit a narrow dtype, so compare in 64 bits."""
    return steps.long() >= count


def _check_same_batch(view: ModelView, counter: Counter) -> None:
    """Refuse a pair that would otherwise broadcast, or fail deep inside a rule."""
    if view.is_done.shape != counter.step.shape:
        raise InputError(f"the view has {len(view.is_done)} episodes but the counter has {len(counter.step)}")
