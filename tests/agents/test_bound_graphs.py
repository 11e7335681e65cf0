"""Agents on a graph whose entities are the candidates, and which grows as the episode goes on."""

from dataclasses import replace

import pytest
import torch

from tensegra.agents import GRUAgent, RandomAgent, TransformerAgent, WorkspaceAgent, WorkspaceConfig, check_parts
from tensegra.attention import RuntimeGraph
from tensegra.batches import CPU, batched, detach
from tensegra.rollout import Episodes, Observation, Returns, Spec, Transition, rollout
from tensegra.rollout.loop import context_at
from tensegra.workspace import grounding

RELATIONS = ("a", "b", "c", "d", "e")


@batched
class State:
    nodes: torch.Tensor
    last: torch.Tensor


class Growing:
    """A chain that gains a node at each microstep. Each node reads the one before it, through two parallel edges."""

    ragged = True
    spec = Spec(2, ("rest", "take"), (0, 1), RELATIONS, return_width=1, gated=True, bound=True, edge_features=1)

    def reset(self, episodes):
        return State(2 + episodes.index % 3, 4 + 2 * episodes.index)

    def observe(self, state):
        rows = torch.arange(int(state.nodes.max())).expand(len(state.nodes), -1)
        present, source = rows < state.nodes[:, None], rows[:, 1:].repeat_interleave(2, 1)
        keys, ones = torch.zeros(*rows.shape, 0), torch.ones(source.shape)
        graph = RuntimeGraph(keys, present, rows, source, source - 1, source % 5, ones, RELATIONS)
        return Observation(
            torch.stack([rows.sin(), rows.cos()], -1),
            present,
            graph=graph,
            returns=Returns(rows == state.nodes[:, None] - 1, (rows == state.nodes[:, None] - 1)[..., None].float()),
            edge_features=ones.cumsum(1).cos()[..., None],
        )

    def step(self, state, action):
        done = state.nodes >= state.last
        return Transition(replace(state, nodes=state.nodes + 1), done.float(), done, torch.zeros_like(done))

    def metrics(self, state):
        return {}


AGENTS = {
    "softmax": WorkspaceAgent,
    "sum": lambda spec: WorkspaceAgent(spec, WorkspaceConfig(aggregation="sum")),
    "max": lambda spec: WorkspaceAgent(spec, WorkspaceConfig(aggregation="max")),
    "local": lambda spec: WorkspaceAgent(spec, WorkspaceConfig(structure="local")),
    "none": lambda spec: WorkspaceAgent(spec, WorkspaceConfig(structure="none")),
    "gru": GRUAgent,
    "transformer": TransformerAgent,
}


def last_logits(agent, episodes, **options):
    found = {}

    def keep(step):
        policy = step.decision.policy
        for row in step.ended.nonzero()[:, 0]:
            found[int(step.moment.episodes.index[row])] = policy.operation[row][policy.present[row]]

    rollout(Growing(), agent, episodes, watch=keep, **options)
    return found


@pytest.mark.parametrize("name", AGENTS)
def test_an_episode_goes_the_same_alone_and_in_a_batch_that_grows_and_narrows(name):
    torch.manual_seed(0)
    agent = AGENTS[name](Growing.spec).eval()
    together = last_logits(agent, Episodes.range(4), narrow=True)
    for index in range(4):
        alone = last_logits(agent, Episodes.range(1, start=index))[index]
        assert len(alone) == 4 + 2 * index
        torch.testing.assert_close(together[index], alone, atol=1e-4, rtol=1e-4)


def test_the_random_agent_points_at_neighbours():
    def check(step):
        pointed = step.action.operands[..., 0]
        assert ((pointed == -1) | (pointed == torch.arange(pointed.shape[1]) - 1)).all()
        seen.append(int((pointed >= 0).sum()))

    seen = []
    rollout(Growing(), RandomAgent(Growing()), Episodes.range(4), watch=check)
    assert sum(seen) > 10


def two_steps(agent, first, second):
    context = context_at(Episodes.range(len(first.present)), 0, CPU, explore=False)
    memory = detach(agent.act(first, None, context).memory)
    return agent.act(second, memory, context).policy.operation[second.present]


def test_a_new_graph_or_new_features_are_read_and_an_unchanged_one_is_indexed_once(monkeypatch):
    lifts, lift = [], grounding.lift_edges
    monkeypatch.setattr(grounding, "lift_edges", lambda *given, soft: lifts.append(1) or lift(*given, soft=soft))
    env, agent = Growing(), WorkspaceAgent(Growing.spec).eval()
    shown = env.observe(env.reset(Episodes.range(3)))
    same = two_steps(agent, shown, replace(shown))
    assert len(lifts) == 2  # Once for the pointers, and once with inverses for the attention.
    cut = replace(shown, graph=replace(shown.graph, weight=shown.graph.weight * 0))
    for changed in (cut, replace(shown, edge_features=-shown.edge_features)):
        assert not torch.allclose(two_steps(agent, shown, changed), same)


def test_a_local_workspace_with_no_pointers_never_touches_the_edges(monkeypatch):
    monkeypatch.setattr(grounding, "lift_edges", lambda *given, soft: pytest.fail("the edges were lifted"))
    env = Growing()
    agent = WorkspaceAgent(replace(env.spec, arities=()), WorkspaceConfig(structure="local")).eval()
    shown = env.observe(env.reset(Episodes.range(3)))
    edgeless = replace(shown, graph=replace(shown.graph, weight=shown.graph.weight * 0), edge_features=None)
    torch.testing.assert_close(two_steps(agent, shown, edgeless), two_steps(agent, shown, shown))


@pytest.mark.parametrize("name", ["softmax", "max", "local"])
def test_the_stock_parts_pass_their_checks_and_are_saved(name, tmp_path):
    env, agent = Growing(), AGENTS[name](Growing.spec).eval()
    check_parts(env, agent)
    agent.save_pretrained(tmp_path / "agent")
    loaded, shown = WorkspaceAgent.from_pretrained(tmp_path / "agent"), env.observe(env.reset(Episodes.range(3)))
    assert loaded.spec == env.spec
    torch.testing.assert_close(two_steps(loaded, shown, shown), two_steps(agent, shown, shown))
