import pytest
import torch

from tensegra.agents import GRUAgent, WorkspaceAgent, WorkspaceConfig
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.halting import MaxTotalSteps
from tensegra.rollout import Episodes, rollout
from tensegra.runs import load_checkpoint
from tensegra.training import Imitation

CONFIG = ProgramConfig(operations=(1, 8), latency=(1, 2), curriculum=0)
EPISODES = Episodes.range(12, start=5)


def play(agent, **options):
    sizes = []
    with torch.no_grad():
        played = rollout(ProgramEnv(CONFIG), agent, EPISODES, watch=lambda s: sizes.append(len(s.ended)), **options)
    return played.metrics, sizes


@pytest.mark.parametrize("options", [{}, {"explore": True, "halting": MaxTotalSteps(9)}], ids=str)
def test_episodes_go_the_same_when_others_leave_the_batch(options):
    agent = load_checkpoint("builtin:program").agent()
    whole, _ = play(agent, **options)
    narrow, sizes = play(agent, narrow=True, **options)
    torch.testing.assert_close(narrow, whole, equal_nan=True, rtol=0, atol=0)
    assert "halting" in options or sizes[-1] < 3 < sizes[0]


def test_a_batch_stays_whole_for_an_agent_that_cannot_narrow_its_memory():
    assert set(play(GRUAgent(ProgramEnv.spec), narrow=True)[1]) == {len(EPISODES)}


@pytest.mark.parametrize("arm", [{}, {"structure": "none", "returns": "once"}], ids=str)
def test_imitation_gets_the_same_gradients_from_a_narrowed_batch(arm):
    def gradients(ragged):
        torch.manual_seed(0)
        env, agent = ProgramEnv(CONFIG), WorkspaceAgent(ProgramEnv.spec, WorkspaceConfig(state_noise=0.0, **arm))
        agent.grounding.load_state_dict(load_checkpoint("builtin:program").agent().grounding.state_dict())
        env.ragged = ragged
        Imitation().update(env, agent, EPISODES, None, 0.1, torch.Tensor.backward)
        return {name: weight.grad for name, weight in agent.named_parameters() if weight.grad is not None}

    torch.testing.assert_close(gradients(True), gradients(False), rtol=1e-3, atol=1e-4)
