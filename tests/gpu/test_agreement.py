from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from tensegra.agents import WorkspaceAgent
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.workflow import WorkflowConfig, WorkflowEnv
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint
from tensegra.training import PPO, Imitation, Improvement, SaveEvery, TrainerConfig, train

CLOSE = {"atol": 1e-4, "rtol": 1e-3, "check_device": False}


def test_the_shipped_agent_plays_as_on_the_cpu(accelerator):
    env, episodes = ProgramEnv(ProgramConfig(operations=(2, 3))), Episodes.range(6)
    agent = load_checkpoint("builtin:program").agent()
    expected = evaluate(env, agent, episodes)
    assert expected["success"].all()
    assert_close(evaluate(env, agent.to(accelerator.device), episodes), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("workspace/program", Imitation),
        pytest.param("gru/program", Imitation, marks=pytest.mark.gpu),
        ("active_inference/program", Imitation),
        ("transformer/tiger", lambda: PPO(epochs=1, minibatches=1)),
    ],
)
def test_an_update_has_the_losses_and_gradients_of_the_cpu(accelerator, make, name, algorithm):
    env, agent = make(name)
    copy = deepcopy(agent).to(accelerator.device)
    expected, found = (
        algorithm().update(env, each, Episodes.range(2), None, 0.0, torch.Tensor.backward) for each in (agent, copy)
    )
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)
    gradients = [{n: w.grad.cpu() for n, w in each.named_parameters() if w.grad is not None} for each in (copy, agent)]
    assert any(gradient.any() for gradient in gradients[1].values())
    assert_close(*gradients, **CLOSE)


def test_improvement_has_the_figures_of_the_cpu(accelerator):
    env = WorkflowEnv(WorkflowConfig(steps=(2, 3), depth=(1, 2)))
    agent = load_checkpoint("builtin:workflow").agent()
    expected, found = (
        Improvement(branches=4).update(env, each, Episodes.range(2), None, 0.0, torch.Tensor.backward)
        for each in (agent, deepcopy(agent).to(accelerator.device))
    )
    assert found == pytest.approx(expected, rel=1e-2, abs=1e-4)


def test_a_checkpoint_is_the_same_from_any_device(device, tmp_path):
    agent = WorkspaceAgent.from_pretrained("builtin:program", device=device)
    assert {weight.device.type for weight in (*agent.parameters(), *agent.buffers())} == {device.type}
    agent.save_pretrained(tmp_path)
    assert load_checkpoint(tmp_path).digest == load_checkpoint("builtin:program").digest


def test_interrupted_training_goes_on_to_the_same_weights(device, make, tmp_path):
    env, start = make("gru/tiger")
    config = TrainerConfig(steps=2, episodes=2, select_episodes=2, matrix_learning_rate=0)

    def run(**options):
        agent = deepcopy(start).to(device)
        train(env, agent, PPO(epochs=1, minibatches=1), config, **options)
        return agent.state_dict()

    def interrupt(update):
        if update.step == 2:
            raise KeyboardInterrupt

    saved = {"state_file": tmp_path / "state", "save_every": SaveEvery(steps=1)}
    with pytest.raises(KeyboardInterrupt):
        run(watch=interrupt, **saved)
    assert_close(run(**saved), run(), **CLOSE)
