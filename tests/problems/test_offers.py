"""The dry runs that an environment keeps, against ones from scratch and against a slow, obvious version."""

from itertools import product
from typing import Annotated

import networkx as nx
import numpy as np
import pytest
import torch

from tensegra.problems import Problem, ProblemEnv
from tensegra.problems.moves import ALL, OWN, RIVAL, Choice, Timing
from tensegra.problems.offers import Offers
from tensegra.rollout import Action, Episodes, Split
from tensegra.symbolic import Consumed, Rewires


def wander(env, seed, microsteps=12):
    """The states under random actions, most of which leave a node's move standing, and each action that led to one."""
    random, state = np.random.default_rng(seed), env.reset(Episodes.range(12))
    # Each operation is as likely as another, and so is each way to choose among rivals.
    _, kind, counts = np.unique(env.moves.function * 4 + env.moves.choice, return_inverse=True, return_counts=True)
    prior = -np.log(counts[kind])
    for microstep in range(microsteps):
        shape, offers = state.store.present.shape, state.offers
        fresh = (random.gumbel(prior, size=(*shape, len(prior))) + 99 * env.observe(state).available.numpy()).argmax(2)
        stays = random.random(shape) < 0.8 * bool(microstep)
        move = np.where(stays, offers.move, fresh)
        pointed = np.where(stays, offers.pointed, random.integers(shape[1], size=shape))[..., None]
        action = Action(*map(torch.from_numpy, (move, pointed, random.random(shape) < 0.2)))
        before, state = state, env.step(state, action).state
        yield before, action, state


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("edits", [False, True])
def test_dry_runs_that_are_kept_equal_those_from_scratch(tangled, edits, seed):
    env = ProblemEnv(tangled(edits=edits, pointers=True))
    for _, _, state in wander(env, seed):
        kept, present = state.offers, state.store.present
        everyone = np.ones_like(present)
        scratch = env.dry_runs[Split.HELD_OUT].refreshed(
            Offers.none(*present.shape), state.store, kept.move, kept.pointed, everyone
        )
        assert np.array_equal(kept.shows, scratch.shows)
        assert np.array_equal(kept.rank, scratch.rank)
        assert not kept.shows[~present].any()
    assert state.commits.sum() > 12
    assert (state.store.size > [len(example.ids) for example in state.examples]).any() == edits


def edges_of(store, row, node):
    """(relation, target, value), in order."""
    edges = store.edges
    columns = (column[row].tolist() for column in (edges.source, edges.relation, edges.target, edges.value))
    return [rest for source, *rest in zip(*columns, strict=True) if source == node and rest[0] >= 0]


def offer(moves, store, row, node, number, pointed):
    """The result of a node's move, or None; and the rival that it took."""
    move, values, edges = moves.all[number], store.value[row], edges_of(store, row, node)
    if move.function < 0:
        return None, None

    def under(operand):
        return [edge for edge in edges if operand.relation in (edge[0], len(moves.relations))]

    rivals = next((under(operand) for operand in move.operands if operand.place == RIVAL), [None])
    results = []
    for rival in [edge for edge in rivals if move.choice != Choice.CHOSEN or edge[1] == pointed]:
        operands = []
        for operand in move.operands:
            along = {OWN: [(None, node, None)], RIVAL: [rival], ALL: under(operand)}.get(operand.place)
            if along is None:
                along = under(operand)[operand.place :][:1] or [None]
            operands += [edge and (edge[2] if operand.on_edge else values[edge[1]]) for edge in along]
        function = moves.functions[move.function]
        if all(type(value) is int for value in operands) and not (function.name == "divide" and operands[1] == 0):
            results.append((function.source(*operands), rival and rival[1]))
    sign = -1 if move.choice == Choice.GREATEST else 1
    return min(results, key=lambda result: (sign * result[0], result[1])) if results else (None, None)


def timings(moves, state, row):
    """The nodes of one episode for which each timing has come."""
    store, come, ranks = state.store, {timing: [] for timing in Timing}, {}
    values, computed = store.value[row], store.computed[row]
    for node in range(store.size[row]):
        number = state.offers.move[row, node]
        result, _ = offer(moves, store, row, node, number, state.offers.pointed[row, node])
        if result is None:
            continue
        sign, held = {Choice.LEAST: 1, Choice.GREATEST: -1}.get(moves.all[number].choice, 0), values[node]
        done = [
            computed[other] or (values[other] is not None and not edges_of(store, row, other))
            for _, other, _ in edges_of(store, row, node)
        ]
        facts = {
            Timing.UNWRITTEN: not computed[node],
            Timing.EMPTY: held is None,
            Timing.SETTLED: not computed[node] and all(done),
            Timing.BETTER: held is None or sign * result < sign * held,
            Timing.DIFFERENT: result != held,
        }
        for timing in filter(facts.get, facts):
            come[timing].append(node)
        if sign:
            ranks[node] = sign * result
    for among in (Timing.UNWRITTEN, Timing.EMPTY, Timing.BETTER):
        come[Timing[f"FIRST_{among.name}"]] = sorted(filter(ranks.__contains__, come[among]), key=ranks.get)[:1]
    return come


@pytest.mark.parametrize("seed", range(2))
def test_each_timing_comes_when_a_slow_version_says(tangled, seed):
    env, seen = ProblemEnv(tangled(pointers=True)), set()
    for (_, _, state), row in product(wander(env, seed), range(12)):
        expected = timings(env.moves, state, row)
        assert {timing: state.offers.shows[row, :, timing].nonzero()[0].tolist() for timing in Timing} == expected
        seen |= set(filter(expected.get, Timing))
    assert seen == set(Timing)


def test_a_commit_writes_what_was_offered_and_takes_the_first_of_equal_rivals(tangled):
    env, ordered = ProblemEnv(tangled(pointers=True)), 0
    for before, action, after in wander(env, 0, microsteps=20):
        for row, node in np.argwhere(before.store.present).tolist():
            number, pointed = int(action.operation[row, node]), int(action.operands[row, node, 0])
            result, rival = offer(env.moves, before.store, row, node, number, pointed)
            written = bool(action.commit[row, node]) and result is not None
            assert after.arrived[row, node] == written
            assert after.store.value[row, node] == (result if written else before.store.value[row, node])
            if written and rival is not None and all(o.place < 0 for o in env.moves.all[number].operands):
                assert after.store.parent[row, node] == rival
                ordered += 1
    assert ordered > 10


def test_an_offer_to_rewire_lapses_when_a_far_node_that_it_names_is_consumed():
    def absorb(own: int, other: Consumed[int]) -> int:
        return own + other

    def point(own: int) -> Annotated[int, Rewires("next")]:
        return own

    graphs = [nx.DiGraph([(0, 1, {"relation": "next"})]) for _ in range(3)]
    for first, graph in enumerate(graphs):
        graph.add_nodes_from(range(3), symbol="a", value=1)
        graph.nodes[0].update(value=first, answer=first + 1)
    env = ProblemEnv(Problem([absorb, point], train=graphs[:1], selection=graphs[1:2], test=graphs[2:]))
    state, names = env.reset(Episodes.range(1)), [name.partition("(")[0] for name in env.spec.operations]
    moves = torch.tensor([[names.index("absorb"), 0, names.index("point")]])
    for commits in (False, True):
        commit = torch.tensor([[commits, False, False]])
        state = env.step(state, Action(moves, torch.zeros(1, 3, 0, dtype=torch.long), commit)).state
        assert state.offers.shows[0, 2].any() == state.store.present[0, 1] == (not commits)
