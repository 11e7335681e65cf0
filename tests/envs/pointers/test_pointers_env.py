from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import OracleAgent, RandomAgent
from tensegra.batches import take
from tensegra.envs.pointers import PointersConfig, PointersEnv
from tensegra.envs.pointers.heap import DIGITS, Symbol
from tensegra.rollout import Action, Contract, Decision, Episodes, Site, evaluate, rollout
from tensegra.training import Imitation

ENV = PointersEnv(PointersConfig(hops=(12, 12)))
LOAD, INDEX, POP, ANSWER = range(4)


class Interpreter:
    """Follows the documented rules from the observation alone, with nearest keys and dense matrices."""

    contract, sites = Contract(inputs=("the observation",)), ()

    def act(self, observation, memory, context):
        graph, features = observation.graph, observation.features
        match, entity = (observation.keys @ graph.keys.mT).masked_fill(~graph.present[:, None], -1).max(2)
        stands = torch.nn.functional.one_hot(entity, graph.keys.shape[1]) * (match > 0.85)[..., None] * 1.0
        digits = observation.returns.content @ graph.keys[..., :DIGITS].mT
        named = torch.nn.functional.one_hot(digits.masked_fill(~graph.present[:, None], -9).argmax(2), digits.shape[2])
        holds, _, start, _ = graph.dense().unbind(1)
        cell = ((named * 1.0 @ holds if context.microstep else stands @ start) @ stands.mT).argmax(2)
        operation = (features[..., : len(Symbol)].argmax(2).gather(1, cell) - 1).clamp(min=0)
        own = torch.arange(cell.shape[1]).where(operation == INDEX, -1)
        moves = (features[..., Symbol.CURSOR] > 0) & (features[..., -1] == 0)
        return Decision(Action(operation, torch.stack([cell, own], 2), moves))


def success(agent, **interventions):
    return evaluate(ENV, agent, Episodes.range(24), interventions=interventions)["success"].mean()


def test_it_is_solved_from_what_is_public_and_only_with_true_returns_and_the_present_graph():
    assert success(Interpreter()) == 1
    assert success(Interpreter(), event=lambda returns, _: ENV.falsify(returns)) == 0
    assert success(Interpreter(), observation=ENV.corruptions()["stale"]) < 0.1
    assert success(RandomAgent(ENV)) == 0


@pytest.mark.parametrize("hops", [(1, 1), (1, 5), (60, 60)])
def test_the_oracle_answers_in_two_microsteps_a_hop(hops):
    env = PointersEnv(PointersConfig(hops=hops))
    metrics = evaluate(env, OracleAgent(env), Episodes.range(8))
    assert metrics["success"].all()
    assert metrics["microsteps"].max() <= 2 * hops[1] - 1


def test_only_a_pop_changes_the_graph_and_every_operation_is_needed():
    steps = []
    rollout(ENV, OracleAgent(ENV), Episodes.range(4), watch=steps.append)
    for step in steps:
        popped = bool((step.action.commit & (step.action.operation == POP)).any())
        assert (step.transition.state.graph is not step.observation.graph) == popped
    for lost in (INDEX, POP):

        def load_instead(action, moment, lost=lost):
            swapped = action.operation == lost
            operands = action.operands.masked_fill(swapped[..., None] & torch.tensor([False, True]), -1)
            return replace(action, operation=action.operation.masked_fill(swapped, LOAD), operands=operands)

        assert success(OracleAgent(ENV), **{Site.PROPOSAL: load_instead}) < 0.1


def test_no_value_is_shown_before_it_returns_and_no_entity_is_labelled():
    state = ENV.reset(Episodes.range(4))
    other = replace(state, value=state.value.where(state.value < 0, 7))
    first, second = ENV.observe(state), ENV.observe(other)
    assert torch.equal(first.features, second.features)
    assert not first.returns.content.any()
    assert ENV.labels(state).entity is None
    assert "entity" not in "".join(Imitation().supervision(ENV))


def test_an_episode_is_the_same_whatever_its_batch_and_a_branch_is_a_copy():
    env, steps, rows = PointersEnv(), [], torch.tensor([2, 2, 0])
    together, alone = (env.observe(env.reset(Episodes.range(count, start=6 - count))) for count in (6, 1))
    torch.testing.assert_close(together.keys[5][together.present[5]], alone.keys[0])
    torch.testing.assert_close(together.graph.keys[5][together.graph.present[5]], alone.graph.keys[0])
    rollout(env, RandomAgent(env), Episodes.range(4), watch=steps.append)
    for step in steps:
        branch = env.step(take(step.moment.state, rows), take(step.action, rows)).state
        assert torch.equal(branch.value, step.transition.state.value[rows])
        assert torch.equal(branch.graph.dense(), step.transition.state.graph.dense()[rows])


def test_a_heap_with_more_names_than_there_is_room_for_is_refused():
    with pytest.raises(InputError, match="room for 2,048 names"):
        PointersConfig(hops=(1, 1000))


def test_the_order_of_the_edges_does_not_show_the_path():
    graph = ENV.observe(ENV.reset(Episodes.range(8))).graph
    for source, relation, weight in zip(graph.source, graph.relation, graph.weight, strict=True):
        names = source[(relation == 0) & (weight > 0)].tolist()
        assert len(names) > 1
        assert names == sorted(names)
