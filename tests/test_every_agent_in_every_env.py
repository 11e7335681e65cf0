"""The protocols' promises, over every decision environment and every general agent."""

import json
import random
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tensegra.agents import RandomAgent
from tensegra.batches import take
from tensegra.cli import main
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, evaluate, rollout

EXAMPLE = Path(__file__).parents[1] / "examples/problems"
ENVS = {
    "program": {"operations": [1, 4]},
    "probe": {"queries": [1, 2]},
    "pomdp": {"max_steps": 6},
    "workflow": {"steps": [2, 4], "depth": [1, 2]},
    "gymnasium": {"id": "CartPole-v1", "max_steps": 6},
    "problem": {"operations": str(EXAMPLE / "operations.py"), "train": "train.jsonl", "test": "test.jsonl"},
}
BRIEFLY = "trainer.steps=1 trainer.episodes=4 trainer.select_episodes=2 answers.effort=1e-6"


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    """With the problem's files, and a module `operations` that no other test has imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    write, rng = runpy.run_path(EXAMPLE / "write_formulas.py")["write"], random.Random(0)
    write(Path("train.jsonl"), [1] * 30, rng)
    write(Path("test.jsonl"), [2] * 6, rng)
    yield
    sys.modules.pop("operations", None)


def make(name, **options):
    return build(Kind.ENVIRONMENT, {"name": name, **ENVS[name], **options}, trusted=True)


@pytest.mark.filterwarnings("ignore::tensegra.training.answers.NotLearned")
@pytest.mark.parametrize("agent", ["workspace", "gru", "transformer", "active_inference", "random"])
@pytest.mark.parametrize("env", ENVS)
def test_only_the_agents_name_changes(env, agent, tmp_path):
    """Train, reload, and play the same episodes again, in batches of another size."""
    short = ENVS[env] | {"max_steps": 6}  # An agent that has learned nothing plays on to the limit.
    options = " ".join(f"env.{key}={json.dumps(value, separators=',:')}" for key, value in short.items())
    assert main(f"train env={env} {options} agent={agent} {BRIEFLY} episodes=4 out=first".split()) == 0
    trust = ["trust_code=true"] * (env == "problem")
    assert main(["eval", "checkpoint=first/checkpoint", "episodes=4", "batch_size=3", "out=again", *trust]) == 0

    one, two = (json.loads((tmp_path / out / "summary.json").read_text()) for out in ("first", "again"))
    assert one["contract"]["inputs"]
    assert one["metrics"]["microsteps"]["mean"] >= 1
    for name in ("utility", "microsteps"):
        assert two["metrics"][name] == pytest.approx(one["metrics"][name], abs=1e-4)


@pytest.mark.parametrize("name", ENVS)
def test_an_episode_is_the_same_whatever_its_batch(name):
    env = make(name)
    together = evaluate(env, RandomAgent(env), Episodes.range(6))
    alone = evaluate(env, RandomAgent(env), Episodes.range(2, start=4), batch_size=1)
    torch.testing.assert_close({key: x[4:] for key, x in together.items()}, alone, equal_nan=True, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", [name for name in ENVS if name != "gymnasium"])
def test_a_step_is_pure_and_a_branch_is_a_copy(name):
    env, steps, rows = make(name), [], torch.tensor([2, 2, 0])
    rollout(env, RandomAgent(env), Episodes.range(4), watch=steps.append)
    for step in steps:
        branch = env.step(take(step.moment.state, rows), take(step.action, rows))
        original = take(step.transition, rows)
        torch.testing.assert_close(vars(replace(branch, state=0)), vars(replace(original, state=0)))
        torch.testing.assert_close(env.observe(branch.state).features, env.observe(original.state).features)


@pytest.mark.parametrize("name", ENVS)
def test_observations_fit_the_spec_and_a_cap_truncates(name):
    env, steps = make(name, max_steps=1), []
    rollout(env, RandomAgent(env), Episodes.range(8), watch=steps.append)
    (step,) = steps
    assert step.observation.features.shape == (*step.observation.present.shape, env.spec.features)
    assert step.observation.features.isfinite().all()
    assert step.transition.truncated.any()
    assert torch.equal(step.transition.truncated, ~step.transition.terminated)
