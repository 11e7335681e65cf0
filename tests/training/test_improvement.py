import json

import pytest
import torch

from tensegra.batches import take
from tensegra.cli import main
from tensegra.envs.workflow import WorkflowConfig, WorkflowEnv
from tensegra.rollout import Context, Contract, Decision, Episodes, Observation, Spec, Transition
from tensegra.runs import load_checkpoint
from tensegra.training import Improvement, TrainerConfig, train
from tensegra.training.branches import contrasts, grow
from tensegra.workspace import Policy
from tensegra.workspace.gates import OpenGate


class Shortcut:
    """Two candidates. A shortcut saves 0.05; on the second candidate it fails one time in four."""

    spec = Spec(features=1, operations=("detour", "shortcut"))

    def reset(self, episodes):
        return episodes.uniform("luck") < 0.25

    def observe(self, state):
        return Observation(torch.zeros(len(state), 2, 1), torch.ones(len(state), 2, dtype=torch.bool))

    def step(self, state, action):
        failed, over = state & (action.operation[:, 1] == 1), torch.ones_like(state)
        return Transition(failed, ~failed + 0.05 * action.operation.sum(1), over, ~over)

    def metrics(self, state):
        return {"success": ~state}


class Table(torch.nn.Module):
    """Sure of the detour, at first. A candidate's two logits share a weight, as a network's do."""

    contract, sites = Contract(()), ()

    def __init__(self):
        super().__init__()
        self.lead = torch.nn.Parameter(torch.tensor([[3.0], [3.0]]))

    @property
    def logits(self):
        return torch.cat([self.lead, -self.lead], 1)

    def act(self, observation, memory, context):
        present = observation.present
        gate, takes = OpenGate(present.float(), present), torch.zeros(2, 0, dtype=torch.bool)
        policy = Policy(present, self.logits.expand(len(present), 2, 2), takes, gate)
        return Decision(policy.choose()[0], policy=policy)


def improved(**options):
    agent, updates, algorithm = Table(), [], Improvement(**options)
    config = TrainerConfig(steps=15, episodes=8, learning_rate=1.0, clip=100, select_every=5, select_episodes=16)
    train(Shortcut(), agent, algorithm, config, watch=updates.append, bootstrapped=True)
    return agent.logits.argmax(1).tolist(), updates, algorithm


def test_it_takes_the_safe_gain_and_leaves_the_gamble_though_the_bootstrap_was_sure():
    choices, updates, algorithm = improved()
    assert choices == [1, 0]
    curve = [update.figures["selection/utility"] for update in updates if update.step % 5 == 0]
    assert (curve[0], min(curve), curve[-1]) == pytest.approx((1, 1, 1.05))
    assert torch.equal(algorithm._anchor.logits, Table().logits)


def test_a_heavy_anchor_holds_the_policy():
    _, updates, _ = improved(anchor_weight=50)
    assert updates[-1].figures["selection/utility"] == 1


def test_a_replayed_branch_is_the_same_as_one_from_a_copy_of_the_state():
    env, episodes = WorkflowEnv(WorkflowConfig(steps=(3, 6))), Episodes.range(3)
    agent = load_checkpoint("builtin:workflow").agent(env)
    trunk = grow(env, agent, episodes, None)
    possible = trunk.deviations()
    deviations = take(possible, torch.randperm(len(possible.episode))[:6])
    expected = []
    for row, time, candidate, _, other in zip(*vars(deviations).values(), strict=True):
        state, utility = take(env.reset(episodes), row[None]), 0
        for microstep in range(100):
            action = agent.act(env.observe(state), None, Context(microstep, None, lambda _, value: value)).action
            if microstep == time:
                action.operation[0, candidate] = other
            transition = env.step(state, action)
            state, utility = transition.state, utility + transition.reward.item()
            if transition.terminated | transition.truncated:
                break
        expected.append(utility - trunk.metrics["utility"][row].item())
    assert any(expected)
    assert contrasts(env, agent, trunk, deviations, None)["utility"].tolist() == pytest.approx(expected, abs=1e-6)


def test_init_from_carries_on_the_weights_and_the_supervision(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = "train env=workflow env.steps=[2,4] trainer.episodes=2 trainer.select_episodes=8 episodes=2 trainer.steps=1"
    assert main(f"{line} algorithm=improvement init_from=builtin:workflow out=run".split()) == 0
    assert "update 0 of 1, on the selection split: success 1.000" in capsys.readouterr().err
    supervision = json.loads((tmp_path / "run/summary.json").read_text())["contract"]["supervision"]
    assert "oracle labels" in supervision[0]
    assert "branches" in supervision[-1]
    for mistake, message in [("algorithm=improvement", "give init_from"), ("init_from=run agent.width=8", "width=32")]:
        assert main(f"{line} {mistake} out=other".split()) != 0
        assert message in capsys.readouterr().err
