"""Octets and J_sub, against agents whose figures are known and against a count made one decision at a time."""

import json
from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest
import torch

from tensegra import InputError
from tensegra.agents import GRUAgent, OracleAgent, RandomAgent
from tensegra.batches import take
from tensegra.cli import main
from tensegra.envs.pomdp import PomdpEnv
from tensegra.envs.probe import Escalate, Fact, Move, ProbeConfig, ProbeEnv, Public, QueryType
from tensegra.envs.probe.scripted import flat_action
from tensegra.envs.probe.terms import draw_terms
from tensegra.experiments.composition import OctetsAudit
from tensegra.rollout import Context, Episodes, Split, rollout
from tensegra.runs import Subject, run_audit

ENV = ProbeEnv(ProbeConfig(queries=(2,), factors=("S+C+E",)))
EPISODES = Episodes.range(24, split=Split.SELECTION)
PARAMETERS = ("surcharge", "shift", "change")
SCRIPTS = [
    (QueryType.HARD, []),
    (QueryType.HEURISTIC, [Move.PROBE]),
    (QueryType.HARD, [Move.PROBE]),
    (QueryType.INFEASIBLE, [Move.SMALL]),
    (QueryType.HEURISTIC, [Move.LARGE, Move.COMMIT]),
    (QueryType.EASY, [Move.LARGE, Move.COMMIT]),
]


def audit(agent, **options):
    return run_audit(OctetsAudit(), Subject(ENV, agent, EPISODES, **options))


def test_the_oracle_is_perfect():
    figures = {name: figure.mean for name, figure in audit(OracleAgent(ENV)).metrics.items()}
    assert figures == {name: pytest.approx(0 if "false" in name else 1) for name in figures}


@pytest.mark.parametrize("agent", [Escalate(), RandomAgent(ENV)], ids=["escalate", "random"])
def test_an_agent_that_is_blind_to_the_factors_has_no_j_sub(agent):
    metrics = audit(agent).metrics
    assert metrics["j_sub"].mean == metrics["true_change"].mean == metrics["false_change"].mean == 0


def decisions(agent, first, moves, strengths):
    """Each episode's optimal moves and the agent's, from the environment's own `start` and `step`."""
    terms = draw_terms(ENV.config, EPISODES)
    terms = replace(terms, **{name: getattr(terms, name) * x for name, x in zip(PARAMETERS, strengths, strict=True)})
    state, memory = ENV.start(EPISODES, terms, torch.full((len(EPISODES), 8), int(first))), None
    state = replace(state, hidden=replace(state.hidden, event=state.hidden.event + 100))
    for microstep, move in enumerate([*moves, None]):
        observation = ENV.observe(state)
        decision = agent.act(observation, memory, Context(microstep, None, lambda _, value: value))
        if move is not None:
            state, memory = ENV.step(state, flat_action(torch.full_like(state.node, move))).state, decision.memory
    good = (ENV.labels(state).regret <= 0.5) & observation.available
    return [set(row.nonzero()[:, 0].tolist()) for row in good[:, 0]], decision.action.operation[:, 0].tolist()


def test_the_records_are_those_of_a_count_by_hand():
    torch.manual_seed(0)
    agent, counts = GRUAgent(ENV.spec).eval().requires_grad_(False), Counter()
    agent.perception.features.weight[:, 22:25] *= 20  # So that the factors often change its action.

    def count(name, octet, event):
        counts[f"{name}_cases", octet] += 1
        counts[f"{name}_events", octet] += event

    for history, script in enumerate(SCRIPTS):
        parts = [on for size in (1, 2) for on in combinations(range(3), size)]
        parts = [decisions(agent, *script, [factor in on for factor in range(3)]) for on in parts]
        weaker = [decisions(agent, *script, [tenths / 10] * 3) for tenths in range(9, 0, -1)]
        for octet, (best, action) in enumerate(zip(*decisions(agent, *script, [1, 1, 1]), strict=True)):
            singles = set().union(*(optima[octet] for optima, _ in parts[:3]))
            flip = len(best) == 1 and not best & singles
            count("flip" if flip else "invariance", octet, action in best)
            reverted = [(o[octet], a[octet]) for o, a in weaker if len(o[octet]) == 1 and o[octet] <= singles]
            if flip and reverted:
                count("near_miss", octet, reverted[0][1] in reverted[0][0])
            for optima, actions in parts:
                if len(best) == len(optima[octet]) == 1:
                    name = "false_change" if best == optima[octet] else "true_change"
                    for suffix in ("", "_first_five")[: 1 + (history < 5)]:
                        count(name + suffix, octet, actions[octet] != action)

    findings = audit(agent, batch_size=17)
    columns = findings.records["intact"]
    assert {name: column.tolist() for name, column in columns.items()} == {
        name: [counts[name, octet] for octet in range(len(EPISODES))] for name in columns
    }
    total = {name: column.sum().item() for name, column in columns.items()}
    assert min(total["near_miss_cases"], total["true_change_events"], total["false_change_events"]) > 0
    true, false = (total[f"{kind}_change_events"] / total[f"{kind}_change_cases"] for kind in ("true", "false"))
    assert findings.metrics["j_sub"].mean == pytest.approx(true - false)


def test_a_failed_probe_is_noticed_under_u_and_an_octet_does_not_depend_on_its_batch():
    together = ENV.octets(take(EPISODES, torch.arange(6)), "u+s+e")["probe_failed"].members[frozenset("USE")]
    alone = ENV.octets(take(EPISODES, torch.tensor([4])), "U+S+E")["probe_failed"].members[frozenset("USE")]
    assert torch.equal(together.optimal[4:5], alone.optimal)
    steps = []
    rollout(together.env, Escalate(), take(EPISODES, torch.arange(6)), watch=steps.append)
    shown = Public.read(steps[-1].observation)
    assert (shown.has(Fact.PROBE_FAILED) & ~shown.has(Fact.CHANGED) & (shown.terms.miss > 0)).all()


def test_a_history_that_cannot_occur_is_not_judged():
    env = ProbeEnv(ProbeConfig(queries=(2,), prior=(0.5, 0.5, 0, 0)))
    findings = run_audit(OctetsAudit(), Subject(env, OracleAgent(env), Episodes.range(3, split=Split.SELECTION)))
    columns = findings.records["intact"]
    assert (columns["flip_cases"] + columns["invariance_cases"]).tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ("env", "factors", "message"),
    [
        (ENV, "S+C", "three factors"),
        (ENV, "S+C+X", "unknown factors"),
        (ProbeEnv(ProbeConfig(queries=(1,))), "S+C+E", "second query"),
        (PomdpEnv(), "S+C+E", "no on/off factors"),
    ],
)
def test_what_has_no_octets_is_refused(env, factors, message):
    with pytest.raises(InputError, match=message):
        OctetsAudit(factors).population(Subject(env, RandomAgent(env), EPISODES))


def test_the_verb(tmp_path):
    command = "audit audit=octets audit.factors=U+S+E env=probe env.queries=[2] agent=oracle episodes=8 split=selection"
    assert main([*command.split(), f"out={tmp_path}"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["metrics"]["j_sub"]["mean"] == pytest.approx(1)
