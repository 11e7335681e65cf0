"""The batched strategies against a scalar statement of each rule, one row at a time."""

import random
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensegra.halting import Counter, ModelView, from_config

ROWS = 48


def scalar(config, row):
    """(is_done, time_out_lms, start_exploring) for one episode, with ordinary branches and early returns."""
    limit = config.get("max_train_steps" if row.training else "max_eval_steps", 1)
    match config["_target_"]:
        case "MontyIsDone":
            return row.is_done, False, False
        case "MaxTotalSteps":
            return (True, True, False) if row.step >= config["max_total_steps"] else (False, False, False)
        case "MaximumSteps":
            return (False, False, False) if row.is_exploring or row.model_steps < limit else (True, True, False)
        case "MinimumLMs":
            return len(row.conclusions) - row.conclusions.count(0) >= config["min_lms"], False, False
        case "NaiveScan":
            k = next(k for k in range(1, 91) if k * config["fixed_amount"] >= 90)
            return row.step > k * k - k, False, False
        case "StepLimit":
            if row.is_exploring:
                spent = row.exploring_steps >= config.get("num_exploring_steps", 0)
                return spent, spent, False
            spent = row.matching_steps >= limit
            return spent, spent, row.training and row.matching_steps >= config.get("min_train_steps", 0)
        case "ObjectRecognition":
            if any(scalar({**config, "_target_": part}, row)[0] for part in ("MaximumSteps", "MaxTotalSteps")):
                return True, True, False
            return row.is_done, False, False
        case "BeliefConverged":
            return row.step >= config.get("min_steps", 0) and row.belief_change < config["threshold"], False, False
        case "GainBelowPrice":
            return row.expected_gain < config["price"], False, False
        case "AnyPolicy" | "Any":
            heard = []
            for child in config.get("policies") or config["strategies"]:
                heard.append(scalar(child, row))
                if heard[-1][0]:
                    break
            return tuple(any(flag) for flag in zip(*heard, strict=True))
        case "MinEvalMaxTotalSteps":
            done, time_out, explore = scalar(config["wrapped"], row)
            if row.is_done:
                return True, time_out, explore
            if row.step >= config.get("max_total_steps", 1):
                return True, True, explore
            if not row.training and row.matching_steps < config.get("min_eval_steps", 0):
                return False, time_out, explore
            return done, time_out, explore


def node(target, optional=None, **required):
    return st.fixed_dictionaries({"_target_": st.just(target), **required}, optional=optional)


least, most, quarters = st.integers(0, 7), st.integers(1, 7), st.integers(1, 4).map(lambda n: n / 4)
phases = {"max_train_steps": most, "max_eval_steps": most}
LEAVES = {
    "MontyIsDone": node("MontyIsDone"),
    "MaxTotalSteps": node("MaxTotalSteps", max_total_steps=most),
    "MaximumSteps": node("MaximumSteps", **phases),
    "MinimumLMs": node("MinimumLMs", min_lms=st.integers(0, 4)),
    "NaiveScan": node("NaiveScan", fixed_amount=st.sampled_from([22.5, 29, 30, 44, 45, 89, 90, 200])),
    "StepLimit": node("StepLimit", {"min_train_steps": least, "num_exploring_steps": least, **phases}),
    "ObjectRecognition": node("ObjectRecognition", max_total_steps=most, **phases),
    "BeliefConverged": node("BeliefConverged", {"min_steps": least}, threshold=quarters),
    "GainBelowPrice": node("GainBelowPrice", price=quarters | st.just(0)),
}


def parents(child):
    children = st.lists(child, min_size=1, max_size=4)
    bounded = node("MinEvalMaxTotalSteps", {"min_eval_steps": least, "max_total_steps": most}, wrapped=child)
    return st.one_of(
        node("AnyPolicy", policies=children),
        node("Any", strategies=children),
        bounded.filter(lambda config: config.get("min_eval_steps", 0) <= config.get("max_total_steps", 1)),
    )


def check_against_scalar(config, seed):
    rng = random.Random(seed)
    strategy, modules = from_config(config), rng.randrange(5)
    columns = {
        "is_done": [rng.random() < 0.25 for _ in range(ROWS)],
        "is_exploring": [rng.random() < 0.4 for _ in range(ROWS)],
        "conclusions": [rng.choices([0, 0, 1, 2, 3], k=modules) for _ in range(ROWS)],
        "belief_change": rng.choices([0.0, 0.25, 0.5, 1.0, float("inf"), float("nan")], k=ROWS),
        "expected_gain": rng.choices([-0.25, 0.0, 0.25, 0.5, 1.0, float("nan")], k=ROWS),
        **{
            name: rng.choices(range(9), k=ROWS) for name in ("step", "model_steps", "matching_steps", "exploring_steps")
        },
    }
    t = SimpleNamespace(**{name: torch.tensor(column) for name, column in columns.items()})
    view = ModelView(t.is_done, t.is_exploring, t.model_steps, t.conclusions.long(), t.belief_change, t.expected_gain)
    for training in (False, True):
        result = strategy(view, Counter(t.step, t.matching_steps, t.exploring_steps, training))
        flags = torch.stack([result.is_done, result.time_out_lms, result.start_exploring], dim=1).tolist()
        for i in range(ROWS):
            row = SimpleNamespace(training=training, **{name: column[i] for name, column in columns.items()})
            assert tuple(flags[i]) == scalar(config, row), row


@pytest.mark.parametrize("name", LEAVES)
@settings(max_examples=20)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_each_strategy_follows_its_rule(name, data, seed):
    check_against_scalar(data.draw(LEAVES[name]), seed)


@settings(max_examples=100)
@given(config=parents(st.recursive(st.one_of(*LEAVES.values()), parents, max_leaves=5)), seed=st.integers(0, 2**32))
def test_nested_strategies_follow_the_rules(config, seed):
    check_against_scalar(config, seed)
