"""The governor round agents in our environments."""

import json
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import OracleAgent, RandomAgent
from tensegra.cli import main
from tensegra.envs.program import ProgramEnv
from tensegra.envs.workflow import CostAware, ValidateAll, WorkflowConfig, WorkflowEnv
from tensegra.envs.workflow.public import Move
from tensegra.envs.workflow.scripted import Rule, action_of
from tensegra.governor import Governed, GovernedConfig
from tensegra.registry import Kind, build
from tensegra.rollout import Action, Decision, Episodes, evaluate
from tensegra.runs import load_checkpoint

EPISODES = Episodes.range(6)


def workflow(rule=False):
    return WorkflowEnv(WorkflowConfig(steps=(4, 6), depth=(2, 3), no_progress=rule))


class Fussy(Rule):
    """Goes on only when it has nothing to revise."""

    def choices(self, view, observation):
        revisable = observation.available[..., Move.REVISE]
        done = view["result"] & ~view["open"] & ~view.inapplicable()
        work = view["ready"] & ~revisable.any(1, keepdim=True)
        return [(Move.STOP, done), (Move.REVISE, revisable), (Move.COMPUTE, work)]


class Stubborn(Fussy):
    def act(self, observation, memory, context):
        return Decision(action_of(torch.full(observation.present.shape, Move.REVISE)))


def test_a_looping_policy_is_held_to_the_very_rule_of_training():
    env = workflow()
    alone, governed = (evaluate(env, agent, EPISODES) for agent in (Fussy(), Governed(Fussy(), env.spec)))
    assert alone["truncated"].all()
    assert governed["success"].all()
    torch.testing.assert_close(governed, evaluate(workflow(rule=True), Fussy(), EPISODES), equal_nan=True)


def test_an_agent_that_ignores_the_mask_is_denied_and_then_stopped_but_not_helped():
    env, steps = workflow(), []
    metrics = evaluate(env, Governed(Stubborn(), env.spec), EPISODES, watch=steps.append)
    assert [bool((step.action.commit & step.observation.present).any()) for step in steps] == [True] + [False] * 4
    assert not metrics["success"].any()
    patient = Governed(Stubborn(), env.spec, GovernedConfig(patience=3, give_up=None))
    steps.clear()
    assert evaluate(env, patient, EPISODES, watch=steps.append)["truncated"].all()
    assert [bool(step.action.commit[0, 0]) for step in steps[:5]] == [True, True, True, False, False]


@pytest.mark.parametrize("name", ["cost_aware", "validate_all", "builtin:program"])
def test_a_competent_agent_plays_as_it_did(name):
    env = ProgramEnv() if name == "builtin:program" else workflow()
    agent = {"cost_aware": CostAware(), "validate_all": ValidateAll()}.get(name) or load_checkpoint(name).agent(env)
    governed = evaluate(env, Governed(agent, env.spec), EPISODES)
    torch.testing.assert_close(governed, evaluate(env, agent, EPISODES), equal_nan=True)


def test_a_refused_proposal_is_barred_only_with_the_same_operands():
    class Guesser(RandomAgent):
        def act(self, observation, memory, context):
            zeros = torch.zeros_like(observation.present, dtype=torch.long)
            operands = zeros[..., None].repeat(1, 1, self.spec.arity) + 10_000 + context.microstep // 2
            return Decision(Action(zeros + self.spec.arities.index(2), operands, observation.present))

    env, steps = ProgramEnv(), []
    evaluate(env, Governed(Guesser(env), env.spec), Episodes.range(1), watch=steps.append)
    assert [bool(step.action.commit.any()) for step in steps[:4]] == [True, False, True, False]


@pytest.mark.parametrize(
    "settings",
    [{"name": "probe", "queries": [1, 2]}, {"name": "pomdp", "max_steps": 8}, {"name": "gymnasium", "max_steps": 6}],
)
def test_an_episode_is_the_same_whatever_its_batch(settings):
    env = build(Kind.ENVIRONMENT, settings | ({"id": "FrozenLake-v1"} if settings["name"] == "gymnasium" else {}))
    agent = Governed(RandomAgent(env), env.spec)
    together, apart = (evaluate(env, agent, Episodes.range(4), batch_size=size) for size in (4, 1))
    torch.testing.assert_close(together, apart, equal_nan=True)


def test_what_cannot_be_governed_is_refused():
    env = workflow()
    with pytest.raises(InputError, match="hidden state"):
        Governed(OracleAgent(env), env.spec)
    with pytest.raises(InputError, match="give_up"):
        replace(GovernedConfig(), patience=9)


def test_eval_takes_the_governor_from_its_config(tmp_path):
    line = "eval agent=random env=pomdp env.max_steps=200 episodes=4 governor=default governor.give_up=1"
    assert main([*line.split(), f"out={tmp_path}/out"]) == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["metrics"]["microsteps"]["mean"] < 100
    assert any("governor" in prior for prior in summary["contract"]["priors"])
