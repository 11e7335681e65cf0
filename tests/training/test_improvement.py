import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, save

from tensegra.batches import take
from tensegra.cli import main
from tensegra.envs.workflow import Move, WorkflowConfig, WorkflowEnv
from tensegra.rollout import Context, Contract, Decision, Episodes, Observation, Site, Spec, Transition
from tensegra.runs import load_checkpoint
from tensegra.training import Improvement, TrainerConfig, train
from tensegra.training.branch_critic import BranchCritic, BranchResults
from tensegra.training.branches import contrasts, grow
from tensegra.training.optimiser import Optimiser
from tensegra.workspace import Policy
from tensegra.workspace.gates import OpenGate


class Shortcut:
    """Two candidates. A shortcut saves 0.05; on the second candidate it fails one time in four."""

    spec = Spec(features=2, operations=("detour", "shortcut"))

    def reset(self, episodes):
        return episodes.uniform("luck") < 0.25

    def observe(self, state):
        return Observation(torch.eye(2).expand(len(state), 2, 2), torch.ones(len(state), 2, dtype=torch.bool))

    def step(self, state, action):
        failed, over = state & (action.operation[:, 1] == 1), torch.ones_like(state)
        return Transition(failed, ~failed + 0.05 * action.operation.sum(1), over, ~over)

    def metrics(self, state):
        return {"success": ~state}


class Watchmen(Shortcut):
    """Either of two like candidates may drop its watch for nothing. If both do, one episode in four fails."""

    def observe(self, state):
        return replace(super().observe(state), features=torch.ones(len(state), 2, 2))

    def step(self, state, action):
        failed, over = state & (action.operation == 1).all(1), torch.ones_like(state)
        return Transition(failed, ~failed + 0.05 * action.operation.sum(1), over, ~over)


class Table(torch.nn.Module):
    """Sure of the detour, at first."""

    contract, sites = Contract(()), (Site.POLICY,)

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor([[3.0, -3.0], [3.0, -3.0]]))

    def act(self, observation, memory, context):
        present = observation.present
        gate, takes = OpenGate(present.float(), present), torch.zeros(2, 0, dtype=torch.bool)
        policy = context.site(Site.POLICY, Policy(present, self.logits.expand(len(present), 2, 2), takes, gate))
        return Decision(policy.choose()[0], policy=policy)


def improved(env=None, **options):
    agent, updates, algorithm = Table(), [], Improvement(**options)
    config = TrainerConfig(steps=6, episodes=128, learning_rate=3.0, select_every=1, select_episodes=32)
    train(env or Shortcut(), agent, algorithm, config, watch=updates.append, bootstrapped=True)
    return agent.logits.argmax(1).tolist(), [update.figures["selection/utility"] for update in updates], algorithm


def test_it_takes_the_safe_gain_and_leaves_the_gamble_though_the_bootstrap_was_sure():
    choices, curve, algorithm = improved()
    assert choices == [1, 0]
    assert (curve[0], min(curve), curve[-1]) == pytest.approx((1, 1, 1.05))
    assert torch.equal(algorithm.state_dict()["anchor.logits"], Table().logits)


def test_the_unit_of_utility_does_not_matter():
    class InCents(Shortcut):
        def step(self, state, action):
            transition = super().step(state, action)
            return replace(transition, reward=100 * transition.reward)

    assert improved(InCents())[0] == [1, 0]


def test_that_the_anchors_choice_was_seldom_tried_is_no_reason_to_leave_it():
    generator, chosen = torch.Generator().manual_seed(0), (torch.arange(1000) >= 8) * 2
    no, loss = torch.zeros(1000), torch.full((1000,), -0.02)
    critic = BranchCritic(1, 3, generator)
    critic.fit(
        BranchResults(no[:, None], chosen, chosen, torch.ones_like(chosen), no.bool(), loss, no), 1000, generator
    )
    assert not critic.blame.any()
    assert critic.advantage(no[:1, None], chosen[:1], caution=1)[0, 1] < 0


def test_an_agent_that_remembers_its_moves_remembers_the_branchs():
    class Repeater(Table):
        def act(self, observation, memory, context):
            decision = super().act(observation, memory, context)
            remembered.append(decision.action.operation.tolist())
            return decision

    agent, remembered = Repeater(), []
    trunk = grow(Shortcut(), agent, Table(), Episodes.range(1), None)
    first = take(trunk.deviations(), torch.tensor([0]))
    contrasts(Shortcut(), agent, trunk, first, None)
    contrasts(Watchmen(), agent, trunk, replace(first, sweeping=torch.tensor([True])), None)
    assert remembered == [[[0, 0]], [[1, 0]], [[1, 1]]]


def test_a_gain_below_the_threshold_leaves_the_anchors_choice():
    assert improved(threshold=0.06)[1] == [1] * 7


def test_a_change_that_is_safe_only_alone_is_not_made():
    assert improved(Watchmen())[1] == [1] * 7


def test_a_replayed_branch_is_the_same_as_one_from_a_copy_of_the_state():
    env, episodes = WorkflowEnv(WorkflowConfig(steps=(3, 6))), Episodes.range(3)
    agent = load_checkpoint("builtin:workflow").agent(env)
    trunk = grow(env, agent, agent, episodes, None)
    possible = trunk.deviations()
    deviations = take(possible, torch.randperm(len(possible.episode))[:6])
    expected = []
    for row, time, candidate, _, other, _ in zip(*vars(deviations).values(), strict=True):
        state, utility, seen = take(env.reset(episodes), row[None]), 0, None
        for microstep in range(100):
            observation = env.observe(state)
            action = agent.act(observation, None, Context(microstep, None, lambda _, value: value)).action
            looks = observation.features[0, candidate].tolist()
            seen = looks if microstep == time or seen == looks else None
            if seen and observation.available[0, candidate, other]:
                action.operation[0, candidate] = other
            transition = env.step(state, action)
            state, utility = transition.state, utility + transition.reward.item()
            if transition.terminated | transition.truncated:
                break
        expected.append(utility - trunk.metrics["utility"][row].item())
    assert any(expected)
    assert contrasts(env, agent, trunk, deviations, None)["utility"].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_branch_that_waits_for_nothing_stalls():
    env = WorkflowEnv(WorkflowConfig(steps=(1, 1)))
    agent = load_checkpoint("builtin:workflow").agent(env)
    trunk = grow(env, agent, agent, Episodes.range(4), None)
    possible = trunk.deviations()
    waits = take(possible, (possible.other == Move.WAIT) & (possible.chosen == Move.STOP))
    assert contrasts(env, agent, trunk, waits, None)["success"].tolist() == [-1] * 4


def test_its_state_carries_a_run_on_exactly():
    def after(interrupted):
        agent, algorithm = Table(), Improvement()
        optimiser = Optimiser(agent, 0.5, 0, 0, 100)
        for step in range(4):
            if step == interrupted:
                state, algorithm = load(save(algorithm.state_dict())), Improvement()
                algorithm.load_state_dict(state, agent)
            algorithm.update(Shortcut(), agent, Episodes.range(8, start=8 * step), None, step / 4, optimiser.descend)
        return algorithm.state_dict() | agent.state_dict()

    torch.testing.assert_close(after(2), after(None), rtol=0, atol=0)


def test_init_from_carries_on_the_weights_and_the_supervision(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = "train env=workflow env.steps=[2,4] trainer.episodes=2 trainer.select_episodes=8 episodes=2 trainer.steps=1"
    line += " tuning=workflow-aggregated"
    assert main(f"{line} algorithm=improvement init_from=builtin:workflow out=run".split()) == 0
    assert "update 0 of 1, on the selection split: success 1.000" in capsys.readouterr().err
    supervision = json.loads((tmp_path / "run/summary.json").read_text())["contract"]["supervision"]
    assert "oracle labels" in supervision[0]
    assert "branches" in supervision[-1]
    for mistake, message in [("algorithm=improvement", "give init_from"), ("init_from=run agent.width=8", "width=32")]:
        assert main(f"{line} {mistake} out=other".split()) != 0
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("checkpoint", "line", "option"),
    [
        ("active_inference-learned", "env=program agent=active_inference agent.factors=2", "shortcut=true"),
        ("workspace-workflow", "env=workflow env.features=aggregated agent.depth=1", 'aggregation="softmax"'),
    ],
)
def test_init_from_names_an_option_that_is_newer_than_the_checkpoint(checkpoint, line, option, tmp_path, capsys):
    folder = Path(__file__).parents[1] / "fixtures/0.1/checkpoints" / checkpoint
    width = load_checkpoint(folder).settings.agent["width"]
    arguments = ["train", *line.split(), f"agent.width={width}", f"init_from={folder}", f"out={tmp_path}"]
    arguments += ["trainer.steps=0", "trainer.select_episodes=2", "episodes=2"]
    assert main(arguments) != 0
    assert f"was trained with agent.{option}" in capsys.readouterr().err
    assert main([*arguments, f"agent.{option}"]) == 0
