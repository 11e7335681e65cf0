from dataclasses import asdict, replace
from importlib.resources import files

import pytest
import torch
import yaml

from tensegra import InputError
from tensegra.agents import RandomAgent
from tensegra.batches import take
from tensegra.envs.probe import FEATURES, AlwaysLarge, Fact, Move, ProbeConfig, ProbeEnv, Public
from tensegra.envs.probe.scripted import RULES, flat_action
from tensegra.envs.probe.state import draw_types
from tensegra.envs.probe.terms import draw_terms
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, Spec, Split, evaluate, rollout

EVERYTHING = ProbeConfig(factors=("U+S+C+E",), queries=(2,))


def test_the_shipped_config_is_the_default():
    settings = yaml.safe_load((files("tensegra.configs") / "env" / "probe.yaml").read_text())
    assert settings.keys() == {"name", *asdict(ProbeConfig())}
    assert build(Kind.ENVIRONMENT, settings).config == ProbeConfig()


def test_an_episode_is_the_same_in_any_batch():
    env = ProbeEnv(ProbeConfig(queries=(1, 3)))
    whole, pieces = (evaluate(env, RandomAgent(env), Episodes.range(21), batch_size=size) for size in (21, 11))
    torch.testing.assert_close(whole, pieces, atol=1e-2, rtol=0)
    assert torch.equal(whole["utility"], pieces["utility"])


def test_prices_are_held_out_with_the_split_and_paired_across_factors():
    def terms(factors, split=Split.HELD_OUT):
        return draw_terms(ProbeConfig(factors=(factors,)), Episodes.range(200, split=split))

    assert not torch.isin(terms("none").prices, terms("none", Split.TRAIN).prices).any()
    single, full = terms("s"), terms("S + C + E")
    assert torch.equal(single.prices, full.prices)
    assert torch.equal(single.surcharge, full.surcharge)
    assert [float(off.max()) for off in (single.shift, single.change, full.miss)] == [0, 0, 0]
    assert 0.3 <= full.change.min() < 0.32 < 0.58 < full.change.max() <= 0.6


def test_the_hidden_bit_correlates_an_episodes_types():
    config = ProbeConfig(factors=("C",), prior_spread=0.0, shift=(0.3, 0.3))
    episodes = Episodes.range(20_000)
    types = draw_types(draw_terms(config, episodes), episodes)
    assert (types.flatten().bincount() / types.numel()).tolist() == pytest.approx(config.prior, abs=0.01)
    assert float((types[:, :2] == 0).all(1).float().mean()) == pytest.approx(0.55**2 + 0.3**2, abs=0.01)


def test_hidden_fields_reach_neither_the_observation_nor_the_labels():
    env, episodes = ProbeEnv(EVERYTHING), Episodes.range(16)
    state = env.reset(episodes)
    other = env.start(Episodes.range(16, seed=1), state.terms, 3 - state.hidden.types)
    assert torch.equal(env.observe(state).features, env.observe(other).features)
    assert torch.equal(env.labels(state).regret, env.labels(other).regret)


def test_features_can_be_read_back_and_labels_are_available_moves():
    env, steps = ProbeEnv(), []
    rollout(env, RandomAgent(env), Episodes.range(32), watch=steps.append)
    for step in steps:
        state, public = step.moment.state, Public.read(step.observation)
        torch.testing.assert_close(vars(public.terms), vars(state.terms), atol=0, rtol=0)
        assert torch.equal(public.revealed, state.revealed)
        assert torch.equal(step.observation.features[:, 0, FEATURES.index("built")] > 0, public.has(Fact.BUILT))
        assert step.observation.features.abs().max() < 5
        labels = env.labels(state)
        assert labels.regret.isfinite().all()
        assert labels.regret.gather(2, labels.operation[..., None]).eq(0).all()
        assert step.observation.available.gather(2, labels.operation[..., None]).all()


def test_a_move_that_is_not_available_forfeits_the_query():
    env = ProbeEnv(ProbeConfig(queries=(1,)))
    state = env.reset(Episodes.range(2))
    transition = env.step(take(state, torch.tensor([0, 0, 0])), flat_action(torch.tensor([6, 7, 9])))
    assert transition.terminated.all()
    assert transition.reward.eq(0).all()
    assert env.metrics(transition.state)["gap_regret"].tolist() == pytest.approx([float(state.values[0].max())] * 3)


def test_max_steps_truncates():
    env = ProbeEnv(ProbeConfig(queries=(2,), factors=("none",), max_steps=3))
    metrics = evaluate(env, AlwaysLarge(), Episodes.range(4))
    assert [metrics[name].tolist() for name in ("truncated", "microsteps", "success")] == [[1] * 4, [3] * 4, [0.5] * 4]


@pytest.mark.parametrize("name", RULES)
def test_a_rule_answers_rightly_whatever_the_factors(name):
    env = ProbeEnv(replace(EVERYTHING, factors=("E", "U+S+C+E"), queries=(1, 2)))
    metrics = evaluate(env, build(Kind.AGENT, {"name": name}, spec=env.spec), Episodes.range(96))
    assert metrics["success"].eq(1).all()
    queries = draw_terms(env.config, Episodes.range(96)).queries
    torch.testing.assert_close(metrics["utility"], 100 * queries - metrics["cost"], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "factors", "expected"),
    [
        ("always_large", "none", "large commit large commit"),
        ("always_large", "E", "large large commit large large commit"),
        ("probe_then_large", "none", "probe large commit probe commit"),
        ("probe_then_large", "U", "large commit large commit"),
        ("escalate", "none", "probe small large commit probe commit"),
        ("inspect_first", "none", "inspect propagate small commit inspect probe commit"),
        ("build_once", "none", "build use commit use commit"),
    ],
)
def test_what_a_rule_does_with_a_hard_query_and_then_a_heuristic_one(name, factors, expected):
    env, steps = ProbeEnv(ProbeConfig(factors=(factors,), queries=(2,), noise=(0.0, 0.0), change=(1.0, 1.0))), []
    env.reset = lambda one: env.start(one, draw_terms(env.config, one), torch.tensor([[2] + [0] * 7]))
    rollout(env, RULES[name](), Episodes.range(1), watch=steps.append)
    assert " ".join(Move(int(step.action.operation)).name.lower() for step in steps) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": [9]}, "between 1 and 8"),
        ({"queries": []}, "between 1 and 8"),
        ({"factors": ["S+X"]}, "unknown factors 'S\\+X'"),
        ({"factors": ["none+S"]}, "unknown factors"),
        ({"factors": []}, "at least one combination"),
        ({"prior": [0.5, 0.5, 0.5, 0]}, "sum to 1"),
        ({"prior": [1, 0, 0, 0]}, "not all on heuristic"),
        ({"small": [50, 8]}, "small must be .* in order"),
        ({"noise": [float("nan"), 0.2]}, "noise must be"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_settings_are_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        build(Kind.ENVIRONMENT, {"name": "probe", **options})


def test_misuse_is_refused_by_name():
    env = ProbeEnv()
    state = env.reset(Episodes.range(2))
    with pytest.raises(InputError, match="between 0 and 9, got 10"):
        env.step(state, flat_action(torch.tensor([0, 10])))
    with pytest.raises(InputError, match=r"shape \[1, 1\], expected \[2, 1\]"):
        env.step(state, flat_action(torch.tensor([0])))
    with pytest.raises(InputError, match="terms has 2 rows, expected 3"):
        env.start(Episodes.range(3), state.terms)
    with pytest.raises(InputError, match=r"shape \[2, 1\], expected \[2, 8\]"):
        env.start(Episodes.range(2), state.terms, state.hidden.types[:, :1])
    with pytest.raises(InputError, match="types must be between 0 and 3"):
        env.start(Episodes.range(2), state.terms, state.hidden.types + 4)
    with pytest.raises(InputError, match="rule for env=probe"):
        AlwaysLarge(Spec(features=3, operations=("left", "right")))
