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
    assert not (tmp_path / "refused").exists()
    assert main([*command, "trainer.steps=0", f"out={tmp_path / 'untrained'}"]) == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("env=gymnasium env.id=CartPole-v1 agent=gru algorithm=imitation", "imitation needs an oracle"),
        ("env=traversal agent=walker algorithm=ppo", "ppo needs an environment"),
        ("env=probe agent=gru algorithm=supervised", "supervised needs a task"),
        ("env=probe agent=gru algorithm=improvement", "give init_from"),
        ("env=probe agent=gru algorithm=consumption", "trains agent=consumer"),
        ("env=probe agent=planner algorithm=ppo", "the planner has no policy for ppo to train"),
    ],
)
def test_what_an_algorithm_cannot_train_is_refused_before_any_folder(command, message, tmp_path, capsys):
    assert main(["train", *command.split(), f"out={tmp_path / 'run'}"]) == 1
    assert message in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "run").exists()


def test_an_algorithm_of_ones_own_is_asked_first_and_told_whether_it_resumes(tmp_path):
    class Fussy(Own):
        def check_setup(self, setup):
            asked.append((setup.env, setup.agent, setup.resumed))
            setup.require_grounding()

    asked, agent, state = [], workspace(WORKFLOWS), tmp_path / "state"
    with pytest.raises(InputError, match="Fussy cannot train"):
        train(WORKFLOWS, agent, Fussy(PPO()), ONCE, state_file=state)
    assert asked == [(WORKFLOWS, agent, False)]
    assert not state.exists()

    agent = GRUAgent(WORKFLOWS.spec, GRUConfig(width=8))
    for _ in range(2):
        train(WORKFLOWS, agent, Fussy(PPO()), ONCE, state_file=state)
    assert [resumed for *_, resumed in asked[1:]] == [False, True]
