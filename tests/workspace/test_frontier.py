"""Incremental microsteps against their plain twin: the same agent with `resting=False`."""

import json
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from tempfile import mkdtemp

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensegra import InputError
from tensegra.agents import WorkspaceAgent, WorkspaceConfig, check_parts
from tensegra.attention import RuntimeGraph
from tensegra.cli.main import main
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.program.config import SHAPES
from tensegra.envs.program.generator import generate
from tensegra.rollout import Context, Episodes, Observation, Returns, Spec, evaluate
from tensegra.runs import load_checkpoint
from tensegra.workspace import Regrounding, WorkspaceCell, frontier
from tensegra.workspace.copies import Copies

ROWS, MICROSTEPS = 200, 6
SPEC = Spec(
    features=5,
    operations=("nullary", "binary"),
    arities=(0, 2),
    relations=("next", "near"),
    return_width=3,
    reports=3,
    hints=("hint",),
    gated=True,
    stoppable=True,
    bound=True,
    edge_features=2,
    readout=2,
)
KEYED = replace(SPEC, bound=False, key_width=32, edge_features=0)
PLAIN = Context(1, lambda stream, shape: torch.rand(2, *shape))


class Flood(nn.Module):
    """A cell that does reach a fixed point: each row keeps the most that has come its way."""

    reads_locally = True

    def forward(self, state, inputs, read):
        return torch.maximum(state, torch.maximum(inputs, read(state) - 1))


class Greatest(nn.Module):
    reads_locally = True

    def forward(self, rows, scope):
        flat, edges = rows.flatten(0, 1), scope.edges
        readers = edges.query[:, None].expand(-1, flat.shape[1])
        return flat.scatter_reduce(0, readers, flat[edges.key], "amax").view_as(rows)


class Centred(WorkspaceCell):
    """Reads every row, though its base class is local."""

    def forward(self, state, inputs, read):
        return super().forward(state, inputs - inputs.amax(1, keepdim=True), read)


class Boastful(Centred):
    reads_locally = True


class ReadsTwice(WorkspaceCell):
    reads_locally = True

    def forward(self, state, inputs, read):
        return super().forward(state, inputs, lambda rows: read(read(rows)))


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    """The number of rows of each window that has acted. Rows may rest in small episodes too."""
    sizes, act = [], frontier._Window.act
    monkeypatch.setattr(frontier, "MIN_ROWS", 16)
    monkeypatch.setattr(frontier, "_COST", 0)
    monkeypatch.setattr(frontier, "_SLACK", 0)
    monkeypatch.setattr(frontier, "_RETRY", 1)
    monkeypatch.setattr(frontier, "_ROW_COST", 1.5)
    monkeypatch.setattr("tensegra.workspace.copies._WORTH_REUSING", 500)
    monkeypatch.setattr(frontier._Window, "act", lambda self, *rest: sizes.append(len(self.rows)) or act(self, *rest))
    torch.manual_seed(0)
    with torch.no_grad():
        yield sizes


def observations(spec, microsteps=MICROSTEPS, every=1):
    """Two paths with some parallel edges, one of them padded. Now and then, each field changes in one row."""
    source = torch.cat([torch.arange(ROWS - 1), torch.arange(0, ROWS - 1, 3)]).expand(2, -1)
    present = torch.arange(ROWS) < torch.tensor([[ROWS], [ROWS - 9]])
    keys, relation = torch.randn(2, ROWS, spec.key_width), torch.randint(2, source.shape)
    edges = source, source + 1, relation, torch.ones(source.shape)
    graph = RuntimeGraph(keys, present, torch.arange(ROWS).expand(2, -1), *edges, spec.relations)
    lasting = {"keys": keys if spec.key_width else None, "graph": graph, "present": present}
    lasting["edge_features"] = torch.randn(*source.shape, spec.edge_features) if spec.edge_features else None
    features, available = torch.randn(2, ROWS, 5), torch.ones(2, ROWS, 2, dtype=torch.bool)
    for microstep in range(microsteps):
        one = [(torch.randperm(2 * ROWS) == 0).view(2, ROWS) & (microstep % every == 0) for _ in range(3)]
        features, available = features + 3 * one[0][..., None], available ^ (one[1][..., None] & (torch.arange(2) > 0))
        returns = Returns(one[2], torch.randn(2, ROWS, 3) * one[2][..., None])
        yield Observation(features, verdicts=one[2].long(), returns=returns, available=available, **lasting)


def make(spec=SPEC, parts=None, **options):
    agent = WorkspaceAgent(spec, WorkspaceConfig(width=16, **{"compute": "fixed", **options}), **parts or {}).eval()
    for weight in agent.parameters():  # Some start at zero, and the heads would hardly ever commit or stop.
        weight.data = 0.4 * torch.randn_like(weight)
    return agent


def play(agent, shown, tolerance, context=PLAIN, carry=lambda memory: memory):
    agent.resting, agent.tolerance, decisions = tolerance is not None, tolerance, []
    torch.manual_seed(1)
    for observation in shown:
        decisions.append(agent.act(observation, carry(decisions[-1].memory) if decisions else None, context))
    return decisions


def assert_same(ours, plain):
    for decisions in zip(ours, plain, strict=True):
        seen = [(d.memory.state, d.memory.held, d.policy.parts(), vars(d.action), d.flops) for d in decisions]
        assert_close(*seen, atol=1e-4, rtol=1e-4)
        assert_close(*(decision.conclusions for decision in decisions))


@pytest.mark.parametrize(
    ("spec", "parts", "options"),
    [
        (SPEC, {}, {}),
        (SPEC, {}, {"depth": 2, "aggregation": "max"}),
        (SPEC, {}, {"structure": "local", "returns": "once"}),
        (replace(SPEC, arities=(0, 0), gated=False, stoppable=False), {}, {"depth": 3}),
        (replace(SPEC, arities=(0, 0)), {}, {"structure": "local"}),
        (KEYED, {"grounding": partial(Regrounding, once=True, choices=1)}, {}),
    ],
    ids=["stock", "deep", "pointers alone", "attention alone", "neither", "soft bindings"],
)
def test_with_no_carried_state_resting_changes_nothing(spec, parts, options, windows):
    agent, shown = make(spec, parts, **options), list(observations(spec))
    assert_same(play(agent, shown, 0.0), play(agent, shown, None))
    assert len(windows) >= 3


def test_a_change_of_state_alone_spreads_and_then_everything_rests(windows):
    agent = make(parts={"cell": Flood, "attention": Greatest}, compute="recurrent")
    shown = list(observations(SPEC, 22, every=11))
    ours = play(agent, shown, 0.0)
    assert_same(ours, play(agent, shown, None))
    assert len(windows) > 4
    assert ours[-1].memory.state is ours[-2].memory.state


def test_an_earlier_memory_can_be_played_on_from():
    agent, shown = make(), list(observations(SPEC))
    ours, plain = play(agent, shown, 0.0), play(agent, shown, None)
    dense = agent.act(shown[-1], plain[3].memory, PLAIN)
    agent.resting, agent.tolerance = True, 0.0
    assert_same([agent.act(shown[-1], ours[3].memory, PLAIN)], [dense])


def test_memory_is_used_again_only_once_nothing_can_see_it():
    copies, latest, plain, addresses, kept = Copies(), torch.zeros(2, 5, 30), torch.zeros(10, 30), [], []
    for step in range(1, 10):
        latest = copies.replacing("name", latest, np.array([step]), np.full((1, 30), step))
        plain[step] = step
        assert_close(latest.flatten(0, 1), plain)
        addresses.append(latest.data_ptr())
        if step == 5:
            kept = latest[1].numpy(), plain[5:].clone().numpy()
    assert_close(*kept)
    assert addresses[:5] == [*addresses[:2] * 2, addresses[0]]
    other = copies.replacing("name", torch.ones(2, 5, 30), np.array([0]), np.zeros((1, 30)))
    assert other.sum() == 270


def test_decisions_that_are_let_go_are_right_too():
    agent, shown, memory = make(), list(observations(SPEC, 8)), None
    for observation, plain in zip(shown, play(deepcopy(agent), shown, None), strict=True):
        decision = agent.act(observation, memory, PLAIN)
        assert_same([decision], [plain])
        memory = decision.memory


def test_one_window_serves_until_a_change_leaves_it(monkeypatch):
    monkeypatch.setattr(frontier, "_SLACK", 30)
    agent, shown = make(), list(observations(SPEC, 1))
    for row in range(20, 36):
        shown.append(replace(shown[-1], features=shown[-1].features + (torch.arange(ROWS) == row)[:, None]))
    quiet = Returns(*map(torch.zeros_like, vars(shown[0].returns).values()))
    shown = [replace(one, returns=quiet) for one in shown]
    ours = play(agent, shown, 0.0)
    assert_same(ours, play(agent, shown, None))
    used = [decision.memory.last.window for decision in ours[2:]]
    assert None not in used
    assert 1 < len(set(used)) < len(used)  # At a tolerance of 0, rounding too can move a row, and end a window.


def test_while_every_row_changes_a_window_is_seldom_looked_for_and_is_found_once_they_settle(windows, monkeypatch):
    monkeypatch.setattr(frontier, "_RETRY", 4)
    agent, shown, ours, memory = make(), list(observations(SPEC, 12)), [], None
    shown[:7] = [replace(one, features=torch.randn_like(one.features)) for one in shown[:7]]
    for microstep, observation in enumerate(shown):
        ours.append(agent.act(observation, memory, replace(PLAIN, microstep=microstep)))
        memory = ours[-1].memory
    assert [microstep for microstep, decision in enumerate(ours) if decision.memory.last] == [4, 8, 9, 10, 11]
    assert len(windows) == 3
    assert_same(ours, play(agent, shown, None))


@pytest.mark.parametrize(
    ("line", "off"),
    [
        ("eval checkpoint=builtin:program env.executed=12 env.shape=chain episodes=1 out=run", "resting=false"),
        ("run chain.py", "--no-resting"),
    ],
)
def test_the_command_line_switches_it_off_and_a_run_records_which(line, off, windows, tmp_path, monkeypatch):
    monkeypatch.setattr(frontier, "_ROW_COST", 0)
    for resting in (False, True):
        monkeypatch.chdir(mkdtemp(dir=tmp_path))
        Path("chain.py").write_text("x = 1\n" + "x = x + 2\n" * 10 + "x")
        assert main([*line.split(), *[off] * (not resting)]) == 0
        assert bool(windows) is resting
        if "out=" in line:
            assert json.loads(Path("run/run.json").read_text())["config"]["resting"] is resting
            assert main(["verify", "run"]) == 0


def rewired(shown):
    return [replace(one, graph=replace(one.graph, target=one.graph.target.roll(i, 1))) for i, one in enumerate(shown)]


@pytest.mark.parametrize(
    "case",
    [
        {"options": {"gate": "global"}},
        {"options": {"critic": True}},
        {"options": {"transitions": "learned"}},
        {"options": {"structure": "none"}},
        {"parts": {"cell": Centred}},
        {"spec": KEYED, "parts": {"grounding": Regrounding}},
        {"context": replace(PLAIN, explore=True)},
        {"context": replace(PLAIN, site=lambda name, value: value)},
        {"carry": lambda memory: replace(memory, state=-memory.state)},
        {"shown": rewired},
        {"agent": lambda agent: agent.train()},
        {"agent": lambda agent: agent.cell.expand.register_forward_hook(lambda *_: None)},
        {"within": torch.enable_grad},
        {"within": partial(torch.autocast, "cpu")},
    ],
    ids=lambda case: " ".join(case),
)
def test_no_row_rests_where_that_could_be_wrong(case, windows):
    spec = case.get("spec", SPEC)
    agent = make(spec, case.get("parts"), **case.get("options", {}))
    shown = case.get("shown", list)(list(observations(spec, 5)))
    case.get("agent", id)(agent)
    with case.get("within", torch.no_grad)():
        play(agent, shown, 0.0, **{name: case[name] for name in ("context", "carry") if name in case})
    assert not windows


def test_a_small_episode_is_exact_beside_a_large_one(windows):
    agent, shown = make(compute="recurrent"), list(observations(SPEC, every=100))
    agent.proposer.readiness.bias.data[:] = agent.proposer.stop.bias.data[:] = -100
    present = shown[0].present & (torch.arange(ROWS) < torch.tensor([[ROWS], [10]]))
    graph = replace(shown[0].graph, present=present)
    shown = [replace(one, present=present, graph=graph) for one in shown]
    ours, plain = (play(agent, shown, tolerance)[-1].memory.state for tolerance in (100.0, None))
    assert windows
    assert_close(ours[1, :10], plain[1, :10])
    assert not torch.allclose(ours[0], plain[0])


def test_a_row_that_may_act_does_not_rest(windows):
    agent = make(compute="recurrent")
    agent.proposer.readiness.weight.data[:], agent.proposer.stop.bias.data[:] = 0, -100
    agent.proposer.readiness.bias.data[:], agent.proposer.fit.bias.data[:] = -3, 100
    play(agent, observations(SPEC, 4), 100.0)
    assert not windows


def test_the_shipped_agent_commits_as_its_dense_twin_does_on_every_shape(windows, monkeypatch):
    monkeypatch.setattr(frontier, "_SLACK", 32)
    agent, played = load_checkpoint("builtin:program").agent(), []
    env = ProgramEnv(programs=[generate(ProgramConfig(executed=20, shape=shape), Random(0)) for shape in SHAPES])
    # These programs are short. With ten times the tolerance, their rows come to rest in time to be woken.
    agent.tolerance *= 10
    for resting in (True, False):
        agent.resting, commits = resting, []

        def keep(step, commits=commits):
            chosen = step.action.commit
            commits.append((chosen.nonzero(), step.action.operation[chosen], step.action.operands[chosen]))

        played.append((evaluate(env, agent, Episodes.range(len(SHAPES)), watch=keep, narrow=True), commits))
    assert_close(*played)
    assert len(windows) > 10


@pytest.mark.parametrize(("cell", "fault"), [(Boastful, "a change in one row"), (ReadsTwice, "calls read more than")])
def test_the_check_finds_a_part_that_is_not_as_local_as_it_says(cell, fault):
    env = ProgramEnv(ProgramConfig(operations=(8, 8), shape="chain", distractors=0.0))
    with pytest.raises(InputError, match=f"{cell.__name__} says that it is local, but {fault}"):
        check_parts(env, WorkspaceAgent(env.spec, cell=cell))
