import pytest
import torch

from tensegra import InputError
from tensegra.agents import GRUAgent, GRUConfig, WorkspaceAgent, WorkspaceConfig
from tensegra.agents.active_inference import ActiveInferenceConfig, LearnedAgent
from tensegra.cli import main
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.workflow import WorkflowConfig, WorkflowEnv
from tensegra.runs import load_checkpoint
from tensegra.training import PPO, Imitation, Improvement, TrainerConfig, train

PROGRAMS = ProgramEnv(ProgramConfig(operations=(2, 3), max_steps=2))
WORKFLOWS = WorkflowEnv(WorkflowConfig(steps=(2, 3), depth=(1, 2), max_steps=2))
ONCE = TrainerConfig(steps=1, episodes=2, select_episodes=2)


class Own:
    """A user's algorithm, of which the trainer knows nothing."""

    def __init__(self, algorithm):
        self.supervision, self.update = algorithm.supervision, algorithm.update


def workspace(env, **options):
    return WorkspaceAgent(env.spec, WorkspaceConfig(width=24, **options))


@pytest.mark.parametrize(
    ("env", "make", "algorithm"),
    [
        (PROGRAMS, workspace, PPO()),
        (PROGRAMS, lambda env: workspace(env, structure="none"), PPO()),  # Its pointers keep to neighbours.
        (PROGRAMS, lambda env: LearnedAgent(env.spec, ActiveInferenceConfig(width=12, factors=2)), PPO()),
        (WORKFLOWS, workspace, PPO()),
        (WORKFLOWS, workspace, Improvement()),
        (WORKFLOWS, workspace, Own(PPO())),
    ],
)
def test_rewards_alone_are_refused_for_an_untrained_grounding(env, make, algorithm):
    with pytest.raises(InputError, match=r"binds no tokens.*algorithm=imitation"):
        train(env, make(env), algorithm, ONCE)


@pytest.mark.parametrize(
    ("env", "make", "algorithm"),
    [
        (PROGRAMS, lambda env: load_checkpoint("builtin:program").agent(env), PPO()),
        (WORKFLOWS, lambda env: load_checkpoint("builtin:workflow").agent(env), Own(PPO())),
        (WORKFLOWS, lambda env: workspace(env, structure="none"), PPO()),
        (WORKFLOWS, lambda env: GRUAgent(env.spec, GRUConfig(width=8)), PPO()),
        (PROGRAMS, workspace, Own(Imitation())),
    ],
)
def test_an_agent_that_is_grounded_or_will_be_or_need_not_be_is_trained(env, make, algorithm):
    agent = make(env)
    before = [weight.detach().clone() for weight in agent.parameters()]
    assert train(env, agent, algorithm, ONCE) == 1
    assert not all(map(torch.equal, before, agent.parameters()))


def test_the_command_is_refused_unless_it_asks_for_no_training(tmp_path, capsys):
    command = ["train", "env=program", "agent=workspace", "algorithm=ppo", "env.max_steps=2", "episodes=2"]
    assert main([*command, f"out={tmp_path / 'refused'}"]) == 1
    assert "init_from" in capsys.readouterr().err
    assert main([*command, "trainer.steps=0", f"out={tmp_path / 'untrained'}"]) == 0
