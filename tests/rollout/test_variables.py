"""What every built-in environment's variables must do."""

import pytest
import torch

from tensegra.agents import OracleAgent
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.program.language import evaluate, same
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, Task, rollout
from tensegra.rollout.variables import variables_of

EPISODES = Episodes.range(12)


def states_of(env):
    if isinstance(env, Task):
        return [env.examples(EPISODES)]
    states = []
    rollout(env, OracleAgent(env), EPISODES, watch=lambda step: states.append(step.moment.state))
    return states


@pytest.mark.parametrize("name", ["program", "probe", "traversal", "chains"])
def test_each_variable_varies_and_reads_back_what_is_assigned(name):
    env = build(Kind.ENVIRONMENT, {"name": name}, trusted=True)
    states = states_of(env)
    for label, variable in variables_of(env).items():
        readings = [variable.values(state, len(EPISODES), label) for state in states]
        seen = torch.cat([reading[~reading.isnan()] for reading in readings])
        assert len(seen.unique()) > 1, label
        for state, reading in zip(states, readings, strict=True) if variable.assign else ():
            flipped = variable.values(variable.assign(state, 1 - reading), len(EPISODES), label)
            torch.testing.assert_close(flipped, 1 - reading, equal_nan=True)
            torch.testing.assert_close(variable.values(state, len(EPISODES), label), reading, equal_nan=True)


def test_the_oracle_under_an_assigned_condition_gives_the_interpreters_other_branch():
    env, checked = ProgramEnv(ProgramConfig(conditional=True, shape="conditionals")), 0
    condition = env.variables()["condition"]
    for episode in EPISODES.batches(1):
        state, (program,), flipped, over = env.reset(episode), env._draw(episode), None, False
        while not over:
            reading = condition.values(state, 1, "condition")
            if flipped is None and (~reading.isnan()).sum() == 1:
                flipped, state = int(state.layout.node[~reading.isnan()]), condition.assign(state, 1 - reading)
            transition = env.step(state, env.labels(state).action())
            state, over = transition.state, transition.terminated
        readers = [node for node in program.nodes if node.operands[:1] == program.nodes[flipped or 0].operands[:1]]
        if flipped is not None and len(readers) == 1:
            expected, unflipped = (evaluate(program, flip)[len(program.nodes) - 1] for flip in (flipped, None))
            assert same(state.store.values[0, int(state.answer)], expected)
            checked += not same(expected, unflipped)
    assert checked >= 3
