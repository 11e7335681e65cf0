"""Strategies made of other rules. Every child sees every row: skipping one would mean reading flags off the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tensegra.errors import InputError
from tensegra.halting.config import register
from tensegra.halting.options import check_counts
from tensegra.halting.strategy import Counter, ModelView, Result, Strategy, check_same_batch, reached
from tensegra.options import describe


@register
@dataclass(frozen=True)
class ObjectRecognition:
    """Stop when the agent is done, or time out under the rule of `MaximumSteps` or of `MaxTotalSteps`."""

    max_train_steps: int
    max_eval_steps: int
    max_total_steps: int

    def __post_init__(self) -> None:
        check_counts(
            1,
            max_train_steps=self.max_train_steps,
            max_eval_steps=self.max_eval_steps,
            max_total_steps=self.max_total_steps,
        )

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        limit = self.max_train_steps if counter.training else self.max_eval_steps
        spent = (~view.is_exploring & reached(view.matching_steps, limit)) | reached(counter.step, self.max_total_steps)
        return Result(is_done=spent | view.is_done, time_out_lms=spent, start_exploring=torch.zeros_like(spent))


@register
@dataclass(frozen=True)
class AnyPolicy:
    """Stop when any child does. In each row, children after the first that is done have no say in the other flags."""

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
        check_counts(0, min_eval_steps=self.min_eval_steps)
        check_counts(1, max_total_steps=self.max_total_steps)
        if self.min_eval_steps > self.max_total_steps:
            raise InputError(
                f"min_eval_steps ({self.min_eval_steps}) must not exceed max_total_steps ({self.max_total_steps})"
            )

    def __call__(self, view: ModelView, counter: Counter) -> Result:
        check_same_batch(view, counter)
        inner = self.wrapped(view, counter)
        done = inner.is_done
        if not counter.training:
            done = done & reached(counter.matching_steps, self.min_eval_steps)
        capped = ~view.is_done & reached(counter.step, self.max_total_steps)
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
