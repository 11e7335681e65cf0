from itertools import pairwise

import pytest
import torch

from tensegra.agents.active_inference import ActiveInferenceConfig, TabularAgent
from tensegra.batches import CPU, move
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.probe import ProbeConfig, ProbeEnv
from tensegra.experiments.composition.planner.agent import PlannerAgent, PlannerConfig
from tensegra.inference import GenerativeModel, Objective, action_log_probabilities, decide, filter_sequence
from tensegra.rollout import Episodes, rollout


def tabular(make):
    env = PomdpEnv(PomdpConfig(max_steps=3))
    return env, TabularAgent(env.spec, ActiveInferenceConfig(states=4, outcomes=4, depth=2))


def planner(make):
    env = ProbeEnv(ProbeConfig(queries=(4,), max_steps=3))
    return env, PlannerAgent(env, PlannerConfig(width=2, regimes=1, max_states=8))


def learned(make):
    return make("active_inference/program")


# Every agent waits once, for its action. The planner also fetches the observation, since it plans on the host.
@pytest.mark.parametrize(("build", "expected"), [(learned, 1), (tabular, 1), (planner, 2)])
def test_planning_agents_wait_no_more_than_they_must_and_act_as_on_the_cpu(accelerator, make, build, expected):
    env, agent = build(make)
    counts, actions, step = [], [], env.step

    def counted(state, action):
        counts.append(len(accelerator.waits))
        actions.append(action)
        return step(state, action)

    env.step = counted
    with torch.no_grad():
        rollout(env, agent, Episodes.range(2))
        steps = len(counts)
        rollout(env, agent.to(accelerator.device), Episodes.range(2))
    assert {later - earlier for earlier, later in pairwise(counts[steps:])} == {expected}, accelerator.waits
    for here, there in zip(actions[:steps], actions[steps:], strict=True):
        assert torch.equal(here.operation, there.operation.cpu())


@pytest.mark.parametrize(("validate", "expected"), [(False, 0), (True, 1)])
def test_a_step_of_the_engine_waits_only_to_check_the_belief(accelerator, validate, expected):
    model = GenerativeModel(torch.randn(3, 2).softmax(0), torch.randn(2, 2, 2).softmax(0), validate=validate)
    arguments = 1, torch.tensor([0, 2]), 2, Objective(cost=[0.0, 1.0])
    here, there = decide(model, model.initial_belief(2), *arguments), model.to(accelerator.device)
    before = len(accelerator.waits)
    step = decide(there, there.initial_belief(2), *arguments)
    assert len(accelerator.waits) - before == expected, accelerator.waits
    torch.testing.assert_close(vars(move(step, CPU)), vars(here))


def test_training_through_the_engine_never_waits(accelerator):
    given = torch.randn(3, 2), torch.randn(2, 2, 2), torch.tensor(0.5), torch.ones(4, 3, dtype=torch.long)
    *weights, ones = move(given, accelerator.device)
    A, B, share = (weight.detach().requires_grad_() for weight in weights)
    model = GenerativeModel(A.softmax(0), B.softmax(0), validate=False)
    belief = filter_sequence(model, ones, ones, share).belief[:, -1]
    scores = decide(model, belief, 0, 1, 2).expected_free_energy
    action_log_probabilities(model, scores, share)[:, 0].sum().backward()
    assert not accelerator.waits
