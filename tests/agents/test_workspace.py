from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tensegra import InputError
from tensegra.agents import WorkspaceAgent, WorkspaceConfig
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Context, Episodes, Returns, Site, evaluate, rollout
from tensegra.runs import load_checkpoint

ENV = ProgramEnv(ProgramConfig(operations=(2, 6)))
ARMS = [
    {"gate": "global"},
    {"compute": "fixed", "depth": 2},
    {"transitions": "learned"},
    {"returns": "once"},
    {"structure": "none"},
]


def make(**arm):
    torch.manual_seed(0)
    return WorkspaceAgent(ENV.spec, WorkspaceConfig(**arm)).eval()


def states(agent, observations, erase=None):
    """The workspace after each observation. `erase` is a microstep after which the carried state is zeroed."""
    seen, memory = [], None
    for microstep, observation in enumerate(observations):

        def site(name, value, microstep=microstep):
            if name != Site.WORKSPACE:
                return value
            seen.append(value)
            return torch.zeros_like(value) if microstep == erase else value

        memory = agent.act(observation, memory, Context(microstep, torch.rand, site)).memory
    return seen


def one_return(value):
    quiet = ENV.observe(ENV.reset(Episodes.range(1)))
    return [replace(quiet, returns=Returns(quiet.present, torch.full_like(quiet.returns.content, value))), quiet]


@pytest.mark.parametrize(
    ("arm", "erase", "remembers"),
    [
        ({}, 0, True),
        ({"returns": "once"}, None, True),
        ({"returns": "once"}, 0, False),
        ({"returns": "once", "compute": "fixed"}, None, False),
        ({"transitions": "learned"}, None, False),
    ],
    ids=str,
)
def test_each_arm_keeps_a_return_only_by_its_own_route(arm, erase, remembers):
    agent = make(**arm)
    first, second = (states(agent, one_return(value), erase)[1] for value in (1.0, -1.0))
    assert torch.equal(first, second) != remembers


@pytest.mark.parametrize("arm", ARMS, ids=str)
def test_arms_of_one_seed_start_from_the_same_weights(arm):
    default, other = make().state_dict(), make(**arm).state_dict()
    assert all(name.startswith("attention.") for name in default.keys() - other.keys())
    assert all(torch.equal(default[name], other[name]) for name in default.keys() & other.keys())


def test_a_local_gate_commits_several_at_once_and_a_global_gate_one():
    def most_at_once(gate):
        agent, steps = make(gate=gate), []
        agent.load_state_dict(load_checkpoint("builtin:program").weights)
        evaluate(ProgramEnv(ProgramConfig(executed=15, shape="tree")), agent, Episodes.range(2), watch=steps.append)
        return max(int(step.action.commit.sum(1).max()) for step in steps)

    assert most_at_once("local") > 2
    assert most_at_once("global") == 1


@pytest.mark.parametrize("explore", [False, True])
def test_an_episode_goes_the_same_whatever_the_batch_around_it(explore):
    agent = load_checkpoint("builtin:program").agent()
    with torch.no_grad():
        agent.proposer.norm.weight *= 0.3  # Unsure enough that sampling matters.
        together = rollout(ENV, agent, Episodes.range(6), explore=explore).metrics
        alone = [rollout(ENV, agent, episode, explore=explore).metrics for episode in Episodes.range(6).batches(1)]
    for name, figures in together.items():
        torch.testing.assert_close(figures, torch.cat([metrics[name] for metrics in alone]), equal_nan=True)


def test_flops_agree_with_torchs_own_count():
    with FlopCounterMode(display=False) as counter:
        ours = evaluate(ENV, make(depth=2), Episodes.range(1))["flops"].item()
    assert ours == pytest.approx(counter.get_total_flops(), rel=0.03)


def test_an_unknown_arm_lists_the_choices():
    with pytest.raises(InputError, match="unknown gate 'both'; choose from local, global"):
        WorkspaceConfig(gate="both")


@pytest.mark.gpu
def test_cuda_plays_as_the_cpu_does():
    checkpoint = load_checkpoint("builtin:program")
    cpu, cuda = (evaluate(ENV, checkpoint.agent(device=device), Episodes.range(16)) for device in ("cpu", "cuda"))
    torch.testing.assert_close(cpu, cuda, equal_nan=True)
