"""A problem with tensor operations plays on the device as it does on the host, and without waiting for it."""

import random
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

from tensegra import InputError, Problem
from tensegra.agents import WorkspaceAgent, WorkspaceConfig
from tensegra.audits.heads import HeadsAudit
from tensegra.audits.returns import ReturnsAudit
from tensegra.batches import CPU, move, pytree
from tensegra.halting import AnyPolicy, MaxTotalSteps
from tensegra.jobs import evaluation
from tensegra.jobs.console import episode_progress
from tensegra.problems import ProblemEnv
from tensegra.rollout import Action, Episodes, Recording, Site, at, rollout
from tensegra.rollout.loop import POLL_EVERY
from tensegra.runs import Subject
from tensegra.symbolic import Consumed
from tensegra.training import Imitation
from tensegra.training.answers.on_device import RuledAnywhere
from tensegra.training.answers.rules import OUTCOMES, Rules, possible_tests

EPISODES = Episodes.range(12)
WEIGHTS = torch.ones(2)


def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def less(a: Tensor, b: Tensor) -> Tensor:
    return a < b


def minus(a: Tensor, b: Tensor) -> Tensor:
    return a - b  # It fails for truth values, and gives NaN for two infinities.


def root(a: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a) * torch.where(a < 0, torch.nan, 1.0).sum()  # Floats only, and one row at a time.


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1)


def turn(a: Tensor) -> Tensor:
    return a.flip(1)


CASES = {
    "numbers": ([add, less, minus, root], [None, -1, 0, 1, 2, 2.0, 0.5, True, np.inf]),
    "large integers": ([minus, less], [None, 2**62 + 1, 2**62, 2**63 - 1, 2.0**62, 1]),
    "lists": ([add, dot, turn], [None, 1, [1, 2, 0], [1, 2.0, 0.5], [1, -1, 3], [0.0, 0.0, 0.0]]),
}


def tangle(seed, values):
    """A small graph with empty slots, ties, loops and parallel edges."""
    rng, graph = random.Random(seed), nx.MultiDiGraph()
    for node in range(size := rng.randint(3, 7)):
        graph.add_node(node, symbol=rng.choice("ab"), value=rng.choice(values), features=[rng.random()])
    graph.nodes[0].update(value=1, answer=1)
    graph.add_edge(0, 1, relation="near", value=1)
    for node in graph:
        for _ in range(rng.randrange(6)):
            graph.add_edge(node, rng.randrange(size), relation="near", value=rng.choice(values))
        if rng.random() < 0.7:
            graph.add_edge(node, rng.randrange(size), relation="next")
    return graph


def environment(operations, values, kind=ProblemEnv, *, pointers=False, **options):
    train, selection, test = ([tangle(seed, values) for seed in range(*r)] for r in ((20,), (20, 22), (22, 34)))
    return kind(Problem(operations, train, test, selection=selection, pointers=pointers), **options)


def tensors(nest):
    leaves = (leaf for leaf in pytree.tree_leaves(move(nest, CPU)) if isinstance(leaf, Tensor | np.ndarray))
    return [repr(leaf.tolist()) if leaf.dtype == object else torch.as_tensor(leaf) for leaf in leaves]


def assert_same(found, expected):
    for one, other in zip(tensors(found), tensors(expected), strict=True):
        if isinstance(one, str):
            assert one == other
        else:
            assert_close(one, other, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("case", CASES)
def test_any_moves_give_the_observations_and_the_store_of_the_host(device, case):
    env = environment(*CASES[case], pointers=True, commit_price=0.25, max_steps=12)
    state = env.reset(EPISODES)
    twin, shape = env.on_device(state, device), state.store.present.shape
    there = twin.state
    for _ in range(12):
        seen = env.observe(state)
        assert_same(twin.observe(there), seen)
        operation = (torch.rand(seen.available.shape) * seen.available).argmax(2)
        operation = operation.where(torch.rand(shape) < 0.7, torch.from_numpy(state.offers.move))
        action = Action(operation, torch.randint(-1, 4, (*shape, 1)), torch.rand(shape) < 0.5)
        expected, found = env.step(state, action), twin.step(there, move(action, device))
        state, there = expected.state, found.state
        assert_same(replace(found, state=None, reward=None), replace(expected, state=None, reward=None))
        assert_close(found.reward.cpu(), expected.reward - torch.from_numpy(state.accuracy == 1).float())
    assert min(state.commits.sum(), state.rejected.sum()) > 20
    assert_same(replace(twin.finish(there)[0], accuracy=None), replace(state, accuracy=None))


def played(env, device, **options):
    torch.manual_seed(0)
    agent = WorkspaceAgent(env.spec, WorkspaceConfig(width=8)).eval().to(device)
    agent.proposer.readiness.bias.data.zero_()
    return agent, torch.no_grad()(lambda: rollout(env, agent, EPISODES, **options))


@pytest.mark.parametrize("options", [{}, {"explore": True, "halting": AnyPolicy([MaxTotalSteps(POLL_EVERY + 3)])}])
def test_a_rollout_waits_only_to_poll_and_has_the_results_of_the_host(accelerator, options):
    env = environment([add], [None, 0, 1, 2], commit_price=0.01)
    expected, (agent, play) = played(env, CPU, **options)[1](), played(env, accelerator.device, **options)
    counts = counting(agent, accelerator)
    found = play()
    # The agent indexes the graph in the first microstep.
    polls = [int(microstep % POLL_EVERY == 0) for microstep in range(2, len(counts))]
    assert np.diff(counts[1:]).tolist() == polls, accelerator.waits
    assert len(polls) >= POLL_EVERY - 2
    assert expected.metrics["commits"].any()
    assert_close(found.metrics, expected.metrics, atol=1e-6, rtol=0)
    assert_same(found.state, expected.state)


def drawn_rules(env, seed=0):
    """A table with any tests, and any of each symbol's moves."""
    menu, rng = env.menu, np.random.default_rng(seed)
    test = np.array([[rng.choice(tests.nonzero()[0]) for tests in possible_tests(menu)]])
    moves = np.array([[rng.choice(prior.nonzero()[0], OUTCOMES) for prior in menu.move_prior]])
    return Rules(test, moves, rng.integers(len(menu.timings), size=moves.shape), rng.random(test.shape) < 0.5)


@pytest.mark.parametrize("price", [0.0, 0.25])
def test_any_rules_give_the_labels_of_the_host(device, price):
    problem, committed = environment(*CASES["numbers"], commit_price=price), 0
    for seed in range(8):
        env = RuledAnywhere(problem, drawn_rules(problem, seed))
        twin = env.on_device(state := env.reset(EPISODES), device)
        there = twin.state
        for _ in range(4):
            assert_same(env.labels(there), labels := env.labels(state))
            state, there = env.step(state, labels.action()).state, twin.step(there, move(labels.action(), device)).state
            committed += int(labels.ready.sum())
    assert committed > 20


def counting(agent, accelerator):
    """The waits so far, at each of the agent's microsteps."""
    counts, act = [], agent.act
    agent.act = lambda *arguments: (counts.append(len(accelerator.waits)), act(*arguments))[1]
    return counts


def test_imitating_rules_waits_for_a_gradient_step_or_a_poll_and_learns_what_the_host_does(accelerator):
    problem = environment([add], [None, 0, 1, 2], commit_price=0.01, max_steps=7)
    env, results = RuledAnywhere(problem, drawn_rules(problem)), []
    for device in (CPU, accelerator.device):
        torch.manual_seed(0)
        agent, losses = WorkspaceAgent(env.spec, WorkspaceConfig(width=8, state_noise=0.0)).to(device), []
        counts, optimiser = counting(agent, accelerator), torch.optim.SGD(agent.parameters(), 0.01, momentum=0.9)

        def descend(loss, optimiser=optimiser, losses=losses):
            optimiser.zero_grad(), loss.backward(), optimiser.step(), losses.append(loss.detach())

        figures = Imitation().update(env, agent, EPISODES, None, 0.25, descend)
        results.append(move((figures, losses, [weight.detach() for weight in agent.parameters()]), CPU))
    assert_close(*results, atol=1e-4, rtol=1e-4)
    assert len(counts) == POLL_EVERY
    assert len(losses) > 1
    assert counts[-1] - counts[1] <= 2, accelerator.waits


@pytest.mark.parametrize(
    ("audit", "staying"),
    [
        (HeadsAudit("mean", heads=(0,)), [True, True]),
        (HeadsAudit("restore", source="drop", heads=(0,)), [True, True, False, False]),
        (ReturnsAudit(), [False, True, False, True]),
    ],
    ids=["mean", "restore", "returns"],
)
def test_an_audit_finds_what_the_host_does_and_where_it_stays_waits_only_to_poll(accelerator, audit, staying):
    env, found, plays = environment([add], [None, 0, 1, 2], commit_price=0.01, max_steps=3), [], []
    agent = played(env, CPU)[0]
    for weight in agent.parameters():  # As it starts, its actions hardly depend on what it reads.
        weight.data = 0.5 * torch.randn_like(weight)
    for device in (CPU, accelerator.device):
        agent, plays = deepcopy(agent).to(device), []
        with episode_progress("auditing", None) as progress:

            def watch(step, progress=progress, plays=plays):
                progress(step)
                plays += [] if step.moment.microstep else [[]]
                plays[-1].append(len(accelerator.waits))

            found.append(audit.run(Subject(env, agent, EPISODES, progress=watch)).records)
    assert_close(*found, atol=1e-6, rtol=0, equal_nan=True)
    assert len({float(columns["utility"].nansum()) for columns in found[0].values()}) > 1
    assert [len(counts) == POLL_EVERY and counts[0] == counts[-2] for counts in plays] == staying, accelerator.waits


def test_limits_and_recordings_work_in_a_rollout_on_the_device_and_one_that_never_applies_is_refused(simulated):
    env, found = environment([add], [None, 0, 1, 2], commit_price=0.01, max_steps=2), []
    for device in (CPU, simulated.device):
        blanked, kept = at(lambda state, _: 0 * state, microsteps=1, episodes=[2, 3], rows=0), Recording()
        sites = {Site.TOKENS: blanked, Site.WORKSPACE: kept}
        found.append((played(env, device, interventions=sites, on_device=True)[1]().metrics, dict(kept)))
    assert_close(*found, atol=1e-5, rtol=0)
    with pytest.raises(InputError, match="never applied"):
        played(env, simulated.device, interventions={Site.TOKENS: at(blanked, microsteps=5)}, on_device=True)[1]()


def test_the_eval_command_takes_only_the_episodes_that_it_narrates_to_the_host(simulated, tmp_path, monkeypatch):
    env, kept = environment([add], [None, 0, 1, 2], max_steps=2), []
    monkeypatch.setattr(evaluation, "_COUNTED", 5)
    monkeypatch.setattr(evaluation, "_derivations", lambda *_: ())
    folder = SimpleNamespace(path=tmp_path, record=lambda episodes, records: kept.append(records))
    for device in (CPU, simulated.device):
        counts = counting(agent := played(env, device)[0], simulated)
        job = SimpleNamespace(env=env, agent=agent, episodes=EPISODES, halting=None, batch_size=None, device=device)
        evaluation.evaluate_into(folder, job)
    assert_close(*kept, atol=1e-6, rtol=0, equal_nan=True)
    assert counts[1 - POLL_EVERY] == counts[-1]


def quotient(a: Tensor, b: Tensor) -> Tensor:
    return a // b


def branching(a: Tensor) -> Tensor:
    return a if a.sum() > 0 else -a


def weighted(a: Tensor) -> Tensor:
    return (a[:, None] * WEIGHTS).sum(1)


def listed(a: Tensor) -> Tensor:
    return a * a.tolist()[0]


def total(*parts: Tensor) -> Tensor:
    return sum(parts)


def absorb(own: Tensor, other: Consumed[Tensor]) -> Tensor:
    return own + other


@pytest.mark.parametrize(
    ("operation", "value", "reason"),
    [
        (quotient, 0, "floor_divide on integers"),
        (branching, 0, "_local_scalar_dense"),
        (weighted, 0, "a tensor that is no operand"),
        (listed, 0, "torch.vmap"),
        (total, 0, "a fixed number of tensors"),
        (absorb, 0, "only write its slot"),
        (add, 2**70, "no number of 64 bits"),
        (add, [[1], [1, 2]], "no number of 64 bits"),
        (add, [0] * 300, "lists must have one shape"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_what_cannot_stay_on_the_device_says_why(operation, value, reason):
    env = environment([operation], [1, value])
    with pytest.warns(UserWarning, match=reason):
        assert env.on_device(env.reset(EPISODES), CPU) is None


@pytest.mark.filterwarnings("ignore:.*it has its own `step`")
def test_a_users_own_step_strategy_or_hook_meets_the_host(simulated):
    seen = []

    class Own(ProblemEnv):
        def step(self, state, action):
            seen.append(action.commit.device)
            return super().step(state, action)

    def strategy(view, counter):
        seen.append(counter.step.device)
        return MaxTotalSteps(1)(view, counter)

    plain, own = (environment([add], [1, 2], kind, max_steps=1) for kind in (ProblemEnv, Own))
    watch = {"watch": lambda step: seen.append(step.transition.reward.device)}
    for env, options in ((own, {}), (plain, {"halting": AnyPolicy([strategy])}), (plain, watch)):
        played(env, simulated.device, **options)[1]()
    assert seen == [CPU] * 3


def test_an_unknown_move_is_refused_at_the_end():
    env = environment([add], [1, 2])
    twin = env.on_device(state := env.reset(EPISODES), CPU)
    present = torch.from_numpy(state.store.present)
    after = twin.step(twin.state, Action(10_000 * present, present[..., :0].long(), present)).state
    with pytest.raises(InputError, match="must be one of this problem's"):
        twin.finish(after)
