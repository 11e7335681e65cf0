import warnings
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import WorkspaceAgent, WorkspaceConfig
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Episodes, Split, evaluate
from tensegra.runs import load_checkpoint
from tensegra.training import Imitation, TrainerConfig, train

ENV = ProgramEnv(ProgramConfig(operations=(1, 2), shape="tree"))
BRIEF = TrainerConfig(steps=2, episodes=4, select_episodes=2)


def test_imitation_closes_the_loop_from_random_weights():
    agent = WorkspaceAgent(ENV.spec)
    assert evaluate(ENV, agent, Episodes.range(64))["success"].mean() < 0.05
    train(ENV, agent, Imitation(), TrainerConfig(steps=45, episodes=16, select_episodes=8))
    assert evaluate(ENV, agent, Episodes.range(64))["exact"].mean() > 0.5


@pytest.mark.parametrize(
    "arm", [{}, {"gate": "global"}, {"compute": "fixed"}, {"transitions": "learned"}, {"returns": "once"}], ids=str
)
def test_every_part_of_every_arm_gets_a_gradient(arm):
    env = ProgramEnv(ProgramConfig(operations=(4, 8), delay=(1, 2), conditional=True))
    agent = WorkspaceAgent(env.spec, WorkspaceConfig(**arm))
    # An untrained grounding binds no token, so attention would have nothing to read.
    agent.grounding.load_state_dict(load_checkpoint("builtin:program").agent().grounding.state_dict())
    Imitation(window=2).update(env, agent, Episodes.range(4), None, 0.0, torch.Tensor.backward)
    starved = [
        name
        for name, part in agent.named_modules()
        if list(part.parameters(recurse=False))
        if not any(weight.grad is not None and weight.grad.any() for weight in part.parameters())
    ]
    assert starved == []


def test_a_seed_gives_the_same_weights():
    def weights(seed):
        torch.manual_seed(0)
        agent = WorkspaceAgent(ENV.spec)
        train(ENV, agent, Imitation(), BRIEF, seed=seed)
        return torch.cat([weight.flatten() for weight in agent.parameters()])

    assert torch.equal(weights(0), weights(0))
    assert not torch.equal(weights(0), weights(1))


def test_training_never_sees_a_held_out_episode_or_the_same_one_twice():
    seen = []

    class Watched(ProgramEnv):
        def reset(self, episodes):
            seen.extend((episodes.split, index) for index in episodes.index.tolist())
            return super().reset(episodes)

    train(Watched(ENV.config), WorkspaceAgent(ENV.spec), Imitation(), BRIEF)
    assert seen == [(Split.TRAIN, i) for i in range(8)] + [(Split.SELECTION, i) for i in range(2)]


@pytest.mark.parametrize(
    ("success", "utility"),
    [
        ([0.5, 0.99, 1.0, 0.0], [0.1, 0.6, 0.5, 0.9]),  # Step 4 has given up, so it spends nothing.
        ([torch.nan] * 4, [0.1, 0.6, 0.5, 0.2]),  # Success applies to no episode.
    ],
)
def test_selection_takes_the_best_utility_above_the_success_floor(success, utility, monkeypatch):
    scores = zip(success, utility, strict=True)

    def scripted(*_, **__):
        return dict(zip(("success", "utility"), torch.tensor(next(scores))[:, None], strict=True))

    monkeypatch.setattr("tensegra.training.trainer.evaluate", scripted)
    agent, kept = WorkspaceAgent(ENV.spec), {}
    config = TrainerConfig(steps=4, episodes=2, select_every=1)
    step = train(ENV, agent, Imitation(), config, watch=lambda u: kept.update({u.step: agent.cell.gate.bias.clone()}))
    assert step == 2
    assert torch.equal(agent.cell.gate.bias, kept[2])
    assert not torch.equal(kept[2], kept[4])


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="steps must not be negative"):
        TrainerConfig(steps=-1)
    with pytest.raises(InputError, match="guided"):
        Imitation(guided=2)


class Unbound(ProgramEnv):
    def labels(self, state):
        return replace(super().labels(state), entity=None)


@pytest.mark.parametrize(("env", "count"), [(ENV, 0), (Unbound(ENV.config), 1)], ids=["given", "omitted"])
def test_a_missing_entity_label_is_warned_of_once(env, count):
    with warnings.catch_warnings(record=True, action="always") as caught:
        train(env, WorkspaceAgent(env.spec), Imitation(), BRIEF)
    assert sum("Unbound.labels gives no Labels.entity" in str(warning.message) for warning in caught) == count
