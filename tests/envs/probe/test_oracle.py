"""The oracle against a slow expectimax that shares no code with it, and against simulation."""

from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple

import pytest
import torch

from tensegra.agents import OracleAgent, RandomAgent
from tensegra.batches import take
from tensegra.envs.probe import Escalate, ProbeConfig, ProbeEnv
from tensegra.envs.probe.scripted import Clairvoyant, flat_action
from tensegra.rollout import Episodes, evaluate

COMPUTATIONS = ("probe", "small", "large", "inspect", "propagate", "build", "use")
MOVES = (*COMPUTATIONS, "commit", "commit_infeasible", "abstain")
TYPES = ("heuristic", "easy", "hard", "infeasible")
# A world is a type, and whether the probe says solved, the inspection says easy, and propagation reduces.
WORLDS = frozenset(product(TYPES, *[(False, True)] * 3))


class Query(NamedTuple):
    built: bool
    worlds: frozenset = WORLDS
    ran: frozenset = frozenset()
    fresh: frozenset = frozenset()
    candidate: bool = False
    changed: bool = False


class BruteForce:
    def __init__(self, terms, row):
        self.t = {name: value[row].tolist() for name, value in vars(terms).items()}
        for name in ("chance", "belief", "kinds", "moves", "branches", "onward", "value"):
            setattr(self, name, cache(getattr(self, name)))

    def chance(self, world, bit):
        t, (kind, solved, easy, reduces) = self.t, world
        heuristic = min(max(t["prior"][0] + bit * t["shift"], 0.01), 0.99)
        rest = (1 - heuristic) * t["prior"][TYPES.index(kind)] / sum(t["prior"][1:])
        answers = (
            (solved, 1 if kind == "heuristic" else t["miss"]),
            (easy, 1 - t["noise"] if kind in TYPES[:2] else t["noise"]),
            (reduces, 1 - t["exposure"] * (kind == "infeasible")),
        )
        return (heuristic if kind == "heuristic" else rest) * prod(p if yes else 1 - p for yes, p in answers)

    def belief(self, seen, worlds):
        def past(bit):
            return prod(sum(self.chance(w, bit) for w in WORLDS if w[0] == kind) for kind in seen)

        if worlds == WORLDS:
            bits = {bit: past(bit) for bit in (-1, 1)}
            weight = {world: sum(p * self.chance(world, bit) for bit, p in bits.items()) for world in worlds}
        else:
            weight = {world: self.belief(seen, WORLDS)[world] for world in worlds}
        total = sum(weight.values())
        return {world: p / total for world, p in weight.items() if p > 0}

    def moves(self, query):
        barred = query.ran | {"build" if query.built else "use"} | (set() if query.candidate else {"commit"})
        return [move for move in MOVES if move not in barred]

    def reward(self, query, move, kind):
        if move in COMPUTATIONS:
            surcharge = self.t["surcharge"] * (move == "probe" and kind != "heuristic")
            return -self.t["prices"][COMPUTATIONS.index(move)] - surcharge
        sound = bool(query.fresh & {"small", "large", "use"}) or ("probe" in query.fresh and kind == "heuristic")
        right = sound if move == "commit" else kind == "infeasible"
        return 0 if move == "abstain" else 100 if right else -self.t["penalty"]

    def answer(self, query, move, world):
        kind, solved, easy, reduces = world
        if move == "small":
            return kind in TYPES[: 3 if "propagate" in query.fresh else 2]
        return {"probe": solved, "inspect": easy, "propagate": reduces, "build": True}.get(move, kind != "infeasible")

    def after(self, query, move, yes, worlds):
        result = yes and move not in ("inspect", "build")
        fresh = query.fresh | {move} if result else query.fresh
        candidate = query.candidate or (result and move != "propagate")
        return Query(query.built or move == "build", worlds, query.ran | {move}, fresh, candidate, query.changed)

    def stale(self, query):
        return query._replace(ran=query.ran - query.fresh, fresh=frozenset(), changed=True)

    def reveal(self, seen, kind):
        """The types other than heuristic keep their proportions, so one of them can stand for all."""
        return tuple(sorted((*seen, kind if kind == "heuristic" else "easy")))

    def value(self, seen, query):
        return 0 if len(seen) == self.t["queries"] else max(self.q(seen, query, move) for move in self.moves(query))

    def kinds(self, seen, worlds):
        belief = self.belief(seen, worlds)
        return {kind: sum(p for world, p in belief.items() if world[0] == kind) for kind, *_ in belief}

    def onward(self, seen, worlds, built):
        return sum(
            p * self.value(self.reveal(seen, kind), Query(built)) for kind, p in self.kinds(seen, worlds).items()
        )

    def branches(self, query, move):
        """The queries that each answer leads to."""
        possible = [world for world in query.worlds if self.chance(world, 0) > 0]
        split = {yes: frozenset(w for w in possible if self.answer(query, move, w) == yes) for yes in (True, False)}
        return {yes: self.after(query, move, yes, worlds) for yes, worlds in split.items() if worlds}

    def q(self, seen, query, move):
        total = sum(p * self.reward(query, move, kind) for kind, p in self.kinds(seen, query.worlds).items())
        if move not in COMPUTATIONS:
            return total + self.onward(seen, query.worlds, query.built)
        belief, change = self.belief(seen, query.worlds), 0 if query.changed else self.t["change"]
        for calm in self.branches(query, move).values():
            after = (1 - change) * self.value(seen, calm) + (change and change * self.value(seen, self.stale(calm)))
            total += after * sum(map(belief.get, calm.worlds))
        return total


@pytest.mark.parametrize(("factors", "queries"), [("none", 2), ("U+E", 1), ("U+S+C+E", 2), ("S+C", 8)])
def test_values_rules_and_rewards_match_brute_force_along_random_play(factors, queries):
    env = ProbeEnv(ProbeConfig(factors=(factors,), queries=(queries,), build=(0.3, 2.0)))
    episodes = Episodes.range(32 // queries)
    state = env.start(episodes, take(env.reset(episodes).terms, torch.zeros(len(episodes), dtype=torch.long)))
    slow, hidden = BruteForce(state.terms, 0), state.hidden
    mirrors = {row: ((), Query(False), 0) for row in range(len(episodes))}
    while mirrors:
        available = env.observe(state).available[:, 0]
        moves = torch.multinomial(available * torch.tensor([5.0] * 7 + [4, 1, 1]), 1)[:, 0]
        transition = env.step(state, flat_action(moves))
        for row, (seen, query, computed) in list(mirrors.items()):
            move, kind = MOVES[moves[row]], TYPES[hidden.types[row, len(seen)]]
            assert [name for name, open_ in zip(MOVES, available[row], strict=True) if open_] == slow.moves(query)
            expected = [slow.q(seen, query, name) for name in slow.moves(query)]
            assert state.values[row, available[row]].tolist() == pytest.approx(expected, abs=2e-3)
            assert float(transition.reward[row]) == pytest.approx(slow.reward(query, move, kind), abs=1e-4)
            if move in COMPUTATIONS:
                yes = slow.answer(query, move, (kind, *hidden.answers[row, len(seen), [0, 4, 5]].tolist()))
                query = slow.branches(query, move)[yes]
                mirrors[row] = (
                    seen,
                    slow.stale(query) if computed == hidden.event[row, len(seen)] else query,
                    computed + 1,
                )
            else:
                mirrors[row] = slow.reveal(seen, kind), Query(query.built), 0
            assert bool(transition.terminated[row]) == (len(mirrors[row][0]) == queries)
            if transition.terminated[row]:
                del mirrors[row]
        state = transition.state


@pytest.fixture(scope="module")
def simulation():
    env = ProbeEnv(ProbeConfig(factors=("none", "U+S+C", "U+S+C+E"), queries=(1, 2, 4)))
    episodes = Episodes.range(1024)
    start = env.reset(episodes)
    env.reset = lambda _: start  # States are immutable, so every policy can set out from the same one.
    return env, lambda agent: evaluate(env, agent, episodes, batch_size=1024), start.values.amax(1)


def standard_error(figures):
    return figures.std() / len(figures) ** 0.5


def test_the_oracle_earns_its_own_value(simulation):
    env, play, value = simulation
    metrics = play(OracleAgent(env))
    surprise = metrics["utility"] - value
    assert surprise.mean().abs() < 3 * standard_error(surprise) < 3
    assert metrics["gap_regret"].eq(0).all()
    assert metrics["optimal_actions"].eq(1).all()


@pytest.mark.parametrize("policy", [RandomAgent, lambda env: Escalate()], ids=["random", "escalate"])
def test_gap_regret_is_on_average_the_value_less_the_return(simulation, policy):
    env, play, value = simulation
    metrics = play(policy(env))
    surprise = value - metrics["utility"] - metrics["gap_regret"]
    assert surprise.mean().abs() < 3 * standard_error(surprise) < metrics["gap_regret"].mean() / 5


def test_without_events_the_ceiling_pays_for_the_cheapest_route_and_no_more():
    env = ProbeEnv(ProbeConfig(factors=("U+S+C",), queries=(4,), build=(0.3, 3.0)))
    episodes = Episodes.range(64)
    state = env.reset(episodes)
    probe, small, large, _, propagate, build, use = state.terms.prices.T
    hard = torch.minimum(large, propagate + small)
    routes = torch.stack([torch.minimum(probe, small), small, hard, 0 * hard], 1).gather(1, state.hidden.types[:, :4])
    cheapest = torch.minimum(routes.sum(1), build + routes.minimum(use[:, None]).sum(1))
    torch.testing.assert_close(evaluate(env, Clairvoyant(), episodes)["utility"].float(), 400 - cheapest)
