"""Worked cases, and the promises that every strategy keeps: no side effects, no reading from the device."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch

from tensegra.errors import InputError
from tensegra.halting import (
    AnyPolicy,
    BeliefConverged,
    Conclusion,
    Counter,
    GainBelowPrice,
    MaximumSteps,
    MaxTotalSteps,
    MinEvalMaxTotalSteps,
    MinimumLMs,
    ModelView,
    MontyIsDone,
    NaiveScan,
    ObjectRecognition,
    Result,
    StepLimit,
)

every_strategy = pytest.mark.parametrize(
    "strategy",
    [
        MontyIsDone(),
        MaxTotalSteps(2),
        MaximumSteps(1, 2),
        MinimumLMs(1),
        NaiveScan(45),
        StepLimit(),
        ObjectRecognition(1, 2, 3),
        BeliefConverged(0.5),
        GainBelowPrice(0.5),
        AnyPolicy([MontyIsDone(), StepLimit()]),
        MinEvalMaxTotalSteps(MontyIsDone(), 1, 3),
    ],
    ids=lambda strategy: type(strategy).__name__,
)


def measured(batch):
    return {"belief_change": torch.rand(batch), "expected_gain": torch.rand(batch)}


def test_conclusions_keep_their_numbers():
    assert {c.name: int(c) for c in Conclusion} == {"NONE": 0, "MATCH": 1, "NO_MATCH": 2, "TIME_OUT": 3}


@pytest.mark.parametrize(("strategy", "last"), [(MaxTotalSteps(8), 8), (NaiveScan(5), 307), (NaiveScan(7), 157)])
def test_a_budget_is_spent_on_its_last_microstep(moment, strategy, last):
    assert strategy(*moment(3, step=[last - 1, last, last + 1])).is_done.tolist() == [False, True, True]


def test_a_later_child_cannot_time_out_a_row_that_is_already_done(moment):
    now = moment(2, is_done=[True, False], step=[5, 5])
    assert AnyPolicy([MontyIsDone(), MaxTotalSteps(5)])(*now).time_out_lms.tolist() == [False, True]
    assert AnyPolicy([MaxTotalSteps(5), MontyIsDone()])(*now).time_out_lms.tolist() == [True, True]


def test_an_agent_without_modules_has_concluded_nothing(moment):
    assert MinimumLMs(1)(*moment(2)).is_done.tolist() == [False, False]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32])
def test_a_large_budget_does_not_wrap_round_a_narrow_counter(moment, dtype):
    assert not MaxTotalSteps(2**32 + 1)(*moment(1, step=torch.tensor([5], dtype=dtype))).is_done.item()


def test_a_small_threshold_survives_half_precision(moment):
    change = torch.tensor([0.0, 0.001], dtype=torch.float16)
    assert BeliefConverged(1e-9)(*moment(2, belief_change=change)).is_done.tolist() == [True, False]


@pytest.mark.parametrize(
    ("strategy", "field"), [(BeliefConverged(1), "belief_change"), (GainBelowPrice(1), "expected_gain")]
)
def test_a_measure_that_the_agent_lacks_is_named(moment, strategy, field):
    with pytest.raises(InputError, match=f"{type(strategy).__name__} reads ModelView.{field}, which this agent does"):
        strategy(*moment(2))


@every_strategy
@pytest.mark.parametrize("training", [False, True])
def test_inputs_and_flags_never_share_memory_or_change(moment, strategy, training):
    view, counter = moment(2, training=training, is_done=[True, False], step=[1, 3], **measured(2))
    inputs = [value for value in (*vars(view).values(), *vars(counter).values()) if torch.is_tensor(value)]
    before = copy.deepcopy(inputs)
    flags = list(vars(strategy(view, counter)).values())
    answer = copy.deepcopy(flags)
    for flag in flags:
        flag.logical_not_()
    torch.testing.assert_close(flags, [~flag for flag in answer])
    torch.testing.assert_close(inputs, before, rtol=0, atol=0)
    torch.testing.assert_close(list(vars(strategy(view, counter)).values()), answer)


@every_strategy
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("batch", [0, 3])
def test_no_value_is_read_back_from_the_device(moment, strategy, training, batch):
    """A meta tensor has no values, so `.item()`, `if tensor` and boolean indexing all raise on it."""
    result = strategy(*moment(batch, training=training, device="meta", **measured(batch)))
    assert [(f.device.type, f.dtype, f.shape) for f in vars(result).values()] == [("meta", torch.bool, (batch,))] * 3


@every_strategy
def test_a_view_and_a_counter_must_hold_the_same_episodes(moment, strategy):
    with pytest.raises(InputError, match="the view has 3 episodes but the counter has 1"):
        strategy(moment(3, **measured(3))[0], moment(1)[1])


@every_strategy
def test_a_strategy_is_a_hashable_value_that_pickles(strategy):
    assert pickle.loads(pickle.dumps(strategy)) in {strategy}


NO, ZERO, MODULES = torch.zeros(2, dtype=torch.bool), torch.zeros(2).long(), torch.zeros(2, 1).long()


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (ModelView, (ZERO, NO, ZERO, MODULES), "ModelView.is_done must be a tensor of bool [batch], got torch.int64"),
        (ModelView, (NO, NO[:1], ZERO, MODULES), "is_exploring must be a tensor of bool [2], got torch.bool [1]"),
        (ModelView, (NO, NO, ZERO, ZERO), "conclusions must be a tensor of integer [2, modules], got torch.int64 [2]"),
        (ModelView, (NO, NO, ZERO, MODULES, torch.zeros(2, 1)), "belief_change must be a tensor of float [2], got"),
        (Counter, (3, ZERO, ZERO), "Counter.step must be a tensor of integer [batch], got int"),
        (Counter, (ZERO, ZERO, ZERO, NO), "Counter.training must be one bool for the batch, got Tensor"),
        (Result, (NO, False, NO), "Result.time_out_lms must be a tensor of bool [2], got bool"),
        (MaxTotalSteps, (True,), "max_total_steps must be a whole number, got bool True"),
        (GainBelowPrice, ("1",), "price must be a number, got str '1'"),
        (AnyPolicy, ([],), "policies must hold at least one strategy"),
        (AnyPolicy, (MontyIsDone(),), "policies must be a list of strategies, got MontyIsDone"),
        (AnyPolicy, ([MontyIsDone],), "policies[0] must be an instance, got the class MontyIsDone"),
        (MinEvalMaxTotalSteps, ({"_target_": "MontyIsDone"},), "wrapped must be a strategy, got dict"),
    ],
)
def test_constructors_name_the_mistake(build, arguments, message):
    with pytest.raises(InputError) as refusal:
        build(*arguments)
    assert message in str(refusal.value)


def test_the_package_is_usable_alone():
    code = "import sys, tensegra.halting; print(*{m.split('.')[1] for m in sys.modules if m.startswith('tensegra.')})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {"arguments", "errors", "halting", "lazy", "options", "registry", "user_code"}
