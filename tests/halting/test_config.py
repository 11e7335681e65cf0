import copy
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf

from tensegra.errors import InputError
from tensegra.halting import (
    AnyPolicy,
    MaxTotalSteps,
    MinEvalMaxTotalSteps,
    MontyIsDone,
    Result,
    from_config,
    register,
)

pytestmark = pytest.mark.usefixtures("own_registry")


def node(target, **options):
    return {"_target_": target, **options}


DONE = node("tensegra.halting.MontyIsDone")
NESTED = node(
    "tensegra.halting.MinEvalMaxTotalSteps",
    wrapped=node(
        "tensegra.halting.AnyPolicy", policies=[DONE, node("tensegra.halting.MaxTotalSteps", max_total_steps=4)]
    ),
    min_eval_steps=2,
    max_total_steps=9,
)
BUILT = MinEvalMaxTotalSteps(AnyPolicy([MontyIsDone(), MaxTotalSteps(4)]), min_eval_steps=2, max_total_steps=9)


@pytest.mark.parametrize("mapping", [dict, MappingProxyType, OmegaConf.create])
def test_any_mapping_builds_and_is_left_as_it_was(mapping):
    config = mapping(copy.deepcopy(NESTED))
    assert from_config(config) == BUILT
    assert config == NESTED


def test_hydra_builds_the_same_strategy():
    assert instantiate(NESTED, _convert_="all") == BUILT


def test_any_with_strategies_is_any_policy():
    assert from_config(node("Any", strategies=(DONE,))) == AnyPolicy([MontyIsDone()])


def test_only_the_last_segment_of_a_target_counts():
    assert from_config(node("not.installed.MaxTotalSteps", max_total_steps=np.int64(8))) == MaxTotalSteps(8)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("MontyIsDone", "halting: expected a mapping with a _target_, got str 'MontyIsDone'"),
        ({"max_total_steps": 3}, "_target_ must be the name of a strategy"),
        (node(None), "_target_ must be the name of a strategy, got None"),
        (node("collections.OrderedDict"), "unknown strategy 'OrderedDict'; the registered ones are Any, AnyPolicy, "),
        (node("MontyIsDone", steps=1), "has no option 'steps'; it takes none"),
        (node("MinimumLMs", min_lm=1), "halting (MinimumLMs) has no option 'min_lm'; did you mean 'min_lms'?"),
        (node("Any", policies=[DONE]), "has no option 'policies'; choose from strategies"),
        (node("MaximumSteps"), "missing max_train_steps, max_eval_steps"),
        (node("AnyPolicy"), "missing policies"),
        (node("AnyPolicy", policies=[]), "policies must hold at least one strategy"),
        (node("Any", strategies=[]), "strategies must hold at least one strategy"),
        (node("AnyPolicy", policies=DONE), "policies must be a list of strategies, got dict"),
        (node("AnyPolicy", policies="MontyIsDone"), "policies must be a list of strategies, got str"),
        (node("MinEvalMaxTotalSteps", wrapped=None), "halting.wrapped: expected a mapping with a _target_, got None"),
        (node("MinEvalMaxTotalSteps", wrapped=DONE, min_eval_steps=2), "(2) must not exceed max_total_steps (1)"),
        (node("MaxTotalSteps", max_total_steps=2**63), "max_total_steps must be no larger than 1e+18"),
        (node("NaiveScan", fixed_amount=0), "fixed_amount must be positive"),
        (node("NaiveScan", fixed_amount=1e-300), "fixed_amount must be positive (at least 1e-07)"),
        (node("BeliefConverged", threshold=0), "threshold must be positive"),
        (node("BeliefConverged", threshold=float("nan")), "threshold must be finite"),
        (node("GainBelowPrice", price=10**400), "price must be finite"),
        (node("GainBelowPrice", price=-0.1), "price must be at least 0, got -0.1"),
        (node("GainBelowPrice", price=True), "price must be a number, got bool True"),
        (
            node("AnyPolicy", policies=[DONE, node("MinEvalMaxTotalSteps", wrapped=node("MinimumLMs", min_lms=-1))]),
            "halting.policies[1].wrapped (MinimumLMs): min_lms must be a whole number of at least 0, got -1",
        ),
    ],
)
def test_a_mistake_is_named_once_with_its_place(config, message):
    with pytest.raises(InputError) as refusal:
        from_config(config)
    assert message in str(refusal.value)
    assert str(refusal.value).startswith("halting")
    assert ": halting" not in str(refusal.value)


SMALLEST = [
    node("MaxTotalSteps", max_total_steps=1),
    node("MaximumSteps", max_train_steps=1, max_eval_steps=1),
    node("MinimumLMs", min_lms=0),
    node("StepLimit", min_train_steps=0, num_exploring_steps=0, max_train_steps=1, max_eval_steps=1),
    node("ObjectRecognition", max_train_steps=1, max_eval_steps=1, max_total_steps=1),
    node("MinEvalMaxTotalSteps", wrapped=DONE, min_eval_steps=0, max_total_steps=1),
    node("BeliefConverged", threshold=0.1, min_steps=0),
]


@pytest.mark.parametrize(("config", "key"), [(c, key) for c in SMALLEST for key in c if isinstance(c[key], int)])
def test_every_count_is_a_whole_number_with_a_floor(config, key):
    assert getattr(from_config(config), key) == config[key]
    with pytest.raises(InputError, match=f"{key} must be a whole number of at least {config[key]}"):
        from_config({**config, key: config[key] - 1})
    for wrong in (True, "8", 8.0, None, [8]):
        with pytest.raises(InputError, match=f"{key} must be a whole number"):
            from_config({**config, key: wrong})


def nest(depth, width=1):
    return DONE if depth == 1 else node("AnyPolicy", policies=[nest(depth - 1, width)] * width)


def test_the_deepest_config_allowed_runs(moment):
    assert from_config(nest(64))(*moment(2, is_done=[True, False])).is_done.tolist() == [True, False]
    with pytest.raises(InputError, match="more than 64 deep"):
        from_config(nest(65))


def test_a_config_that_contains_itself_is_refused():
    config = node("MinEvalMaxTotalSteps")
    config["wrapped"] = config
    with pytest.raises(InputError, match="contains itself"):
        from_config(config)


def test_a_config_that_doubles_at_every_level_is_refused():
    with pytest.raises(InputError, match="more than 10,000 strategies"):
        from_config(nest(40, width=2))


@dataclass(frozen=True)
class Every:
    wrapped: object
    period: "int" = 2

    def __call__(self, view, counter):
        inner = self.wrapped(view, counter)
        return Result(inner.is_done & (counter.step % self.period == 0), inner.time_out_lms, inner.start_exploring)


def test_a_registered_strategy_nests_and_is_checked_like_ours(moment):
    assert register(Every) is Every
    strategy = from_config(node("AnyPolicy", policies=[node("mine.Every", wrapped=DONE, period=3)]))
    assert strategy(*moment(2, is_done=[True, True], step=[2, 3])).is_done.tolist() == [False, True]
    with pytest.raises(InputError, match="period must be a whole number, got str '3'"):
        from_config(node("Every", wrapped=DONE, period="3"))


def test_a_function_may_be_registered_under_a_name_and_take_any_options():
    register(lambda **parts: MaxTotalSteps(sum(parts.values())), name="Total")
    assert from_config(node("Total", reading=2, thinking=3)) == MaxTotalSteps(5)


def test_a_definition_may_replace_itself_but_no_other():
    for steps in (3, 4):
        register(lambda steps=steps: MaxTotalSteps(steps), name="Short")
    assert from_config(node("Short")) == MaxTotalSteps(4)
    with pytest.raises(InputError, match="'MontyIsDone' is taken"):
        register(Every, name="MontyIsDone")
    assert from_config(DONE) == MontyIsDone()


def test_what_could_never_be_a_strategy_is_refused():
    with pytest.raises(InputError, match="register takes a strategy class"):
        register(MontyIsDone())
    with pytest.raises(InputError, match="must be a Python identifier"):
        register(Every, name="mine.Every")
    register(lambda: None, name="Nothing")
    with pytest.raises(InputError, match="must be callable with a view and a counter, got None"):
        from_config(node("Nothing"))
