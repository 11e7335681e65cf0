from itertools import pairwise

import pytest
import torch

from tensegra import InputError
from tensegra.attention import RuntimeGraph, StructuralAttention
from tensegra.batches import CPU, move, take
from tensegra.rollout import Episodes, rollout
from tensegra.training import Imitation
from tensegra.training.optimiser import Optimiser
from tensegra.training.ppo import collect

EPISODES = Episodes.range(2)


def per_microstep(env, count, play):
    """How much `count()` grows from one step of the environment to the next. Grounding comes before the first."""
    counts, step = [], env.step
    env.step = lambda state, action: (counts.append(count()), step(state, action))[1]
    play()
    return [later - earlier for earlier, later in pairwise(counts)]


@pytest.mark.parametrize("name", ["workspace/program", "gru/program", "transformer/program"])
def test_imitation_waits_once_a_microstep_gradient_steps_included(accelerator, make, name):
    env, agent = make(name)
    optimiser = Optimiser(agent.to(accelerator.device), 0.01, 0.01, 0.0, 1.0)
    waits = per_microstep(
        env,
        lambda: len(accelerator.waits),
        lambda: Imitation(window=3).update(env, agent, EPISODES, None, 1.0, optimiser.descend),
    )
    assert waits == [1, 1, 1], accelerator.waits


@pytest.mark.parametrize("name", ["arms/program", "gru/program", "workspace/tiger", "gru/tiger", "transformer/tiger"])
def test_sampling_waits_once_a_microstep(accelerator, make, name):
    env, agent = make(name)
    agent.to(accelerator.device)
    waits = per_microstep(env, lambda: len(accelerator.waits), lambda: collect(env, agent, EPISODES, None))
    assert waits == [1, 1, 1], accelerator.waits


def test_the_count_sees_each_kind_of_wait(accelerator):
    x = move(torch.arange(4), accelerator.device)
    for wait in (x.sum().item, x.cpu, x.nonzero, lambda: x[x > 1], lambda: torch.ones(2).to(accelerator.device)):
        before = len(accelerator.waits)
        wait()
        assert len(accelerator.waits) > before


def test_dense_attention_over_a_graph_never_waits(accelerator):
    graph = RuntimeGraph.from_dense(torch.rand(2, 2, 3, 3) < 0.5, torch.randn(2, 3, 2))
    graph, x, binding = move((graph, torch.randn(2, 5, 8), torch.rand(2, 5, 3)), accelerator.device)
    layer = StructuralAttention(8, 2, 2, sink=True, length_scaled=True).to(accelerator.device)
    before = len(accelerator.waits)
    layer(x, query_binding=binding, key_binding=binding, relations=graph.dense()).sum().backward()
    assert accelerator.waits[before:] == []


def test_the_graph_is_uploaded_once(simulated, make):
    env, agent = make("workspace/program")
    agent.to(simulated.device)
    simulated.uploads.clear()
    with torch.no_grad():
        rollout(env, agent, EPISODES)
    first, *later = simulated.uploads
    seen = env.observe(env.reset(EPISODES))
    assert len(later) == 3
    assert first - max(later) >= seen.keys.nbytes + seen.graph.keys.nbytes


def test_a_nest_of_any_types_and_layouts_crosses_in_one_transfer(accelerator):
    nest = {
        "odd": torch.tensor([True, False, True]),
        "wide": (torch.randn(3, 5, dtype=torch.double).T, None, "text"),
        "expanded": torch.tensor(7).expand(1),
        "strided": torch.arange(12, dtype=torch.int16)[1::3],
        "scalar": torch.tensor(0.5, dtype=torch.bfloat16),
        "empty": torch.zeros(2, 0, dtype=torch.long),
    }
    there = move(nest, accelerator.device)
    there["expanded"], there["strided"] = there["expanded"][0].expand(1), there["strided"].repeat_interleave(2)[::2]
    there["rows"] = take(there["wide"][0], torch.tensor([4, 4, 0]))
    assert not accelerator.waits
    back = move(there, CPU)
    assert len(accelerator.waits) == 1
    assert back["wide"][1:] == (None, "text")
    back["wide"], nest["wide"], nest["rows"] = back["wide"][0], nest["wide"][0], nest["wide"][0][[4, 4, 0]]
    torch.testing.assert_close(back, nest, atol=0, rtol=0)


def test_a_gradient_comes_back_across_a_move(accelerator):
    x = torch.ones(3, requires_grad=True)
    (2 * move([x], accelerator.device)[0]).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_divergence_is_reported_by_the_next_update(accelerator):
    model = torch.nn.Linear(1, 1).to(accelerator.device)
    optimiser = Optimiser(model, 0.01, 0.0, 0.0, 1.0)
    optimiser.descend(model.weight.sum() * torch.inf)
    optimiser.descend(model.bias.sum())
    with pytest.raises(InputError, match="diverged"):
        optimiser.schedule(2, 10)
