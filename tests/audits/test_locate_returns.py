"""Whether locate puts a wrong decision down to a lost return, on the shipped agent with one thing changed."""

from dataclasses import replace

import pytest
import torch

from tensegra.audits import LocateAudit
from tensegra.envs.program import ProgramConfig, ProgramEnv, parse
from tensegra.envs.program.encoding import Feature
from tensegra.experiments.fault_injection.injection import Edited, has, operands_of, with_first
from tensegra.rollout import Episodes
from tensegra.runs import Subject, load_checkpoint, run_audit


@pytest.mark.parametrize("reads_it", [True, False])
def test_a_return_has_faded_if_showing_it_again_helps_and_showing_the_other_does_not(reads_it):
    env = ProgramEnv(ProgramConfig(distractors=0, max_steps=12))
    env._draw = lambda episodes: [parse("(1 + 2) if 2 < 1 else (3 + 4)")] * len(episodes)

    def commits_only_as_the_condition_arrives(action, observation, context):
        condition, _, otherwise = operands_of(observation).unbind(-1)
        conditional = has(observation, "if")
        due = observation.returns.arrived.gather(1, condition.clamp(min=0))
        due &= observation.returns.arrived.gather(1, otherwise.clamp(min=0))
        action = replace(action, commit=due.where(conditional, action.commit))
        return action if reads_it else with_first(action, otherwise, conditional)

    agent = Edited(load_checkpoint("builtin:program").agent(env), action=commits_only_as_the_condition_arrives)
    found = run_audit(LocateAudit(probe_episodes=1), Subject(env, agent, Episodes.range(1))).details[0]
    assert found["tests"]["lost_return"]["faded"] is reads_it
    assert found["fault"] == ("lost_return" if reads_it else "never_commits")


def test_a_trace_that_is_too_faint_for_the_probe_is_lost():
    env = ProgramEnv(ProgramConfig(operations=(2, 3), conditional=True, distractors=0, max_steps=12))
    agent = load_checkpoint("builtin:program").agent(env)
    with torch.no_grad():
        agent.encoder.encode.weight[:, Feature.TRUTH] *= 0.001
    found = run_audit(LocateAudit(probe_episodes=64), Subject(env, agent, Episodes.range(8))).details.values()
    assert {one["fault"] for one in found} == {"lost_return"}
    assert all("margins" in one["tests"]["lost_return"] for one in found)
