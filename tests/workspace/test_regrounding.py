"""Binding again at every microstep, from the state, to a keyed graph that changes."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from tensegra import InputError
from tensegra.agents import GRUAgent, MaskedTransformerAgent, TransformerAgent, WorkspaceAgent, check_parts
from tensegra.attention import RuntimeGraph, align_grounding
from tensegra.batches import CPU, take
from tensegra.envs.pointers import PointersConfig, PointersEnv
from tensegra.rollout import Episodes, Observation, evaluate
from tensegra.rollout.loop import context_at
from tensegra.training import PPO, Imitation, TrainerConfig, train
from tensegra.workspace import Regrounding

ENV = PointersEnv()
WIDTH = ENV.spec.key_width


def transparent(**options):
    """A token refers to the entity whose key is its state."""
    part = Regrounding(ENV.spec, WIDTH, **options)
    torch.nn.init.eye_(part.reference.weight)
    torch.nn.init.zeros_(part.reference.bias)
    return part


def scene(entities):
    """Token 0 stands for entity 0, under a noisy key, and token 1 for nothing."""
    torch.manual_seed(0)
    keys = torch.randn(entities, WIDTH)
    own = torch.stack([keys[0] + 0.3 * torch.randn(WIDTH), torch.randn(WIDTH)])[None]
    graph = RuntimeGraph.from_edge_index(torch.tensor([[0], [1]]), keys)
    return Observation(torch.zeros(1, 2, 1), torch.ones(1, 2, dtype=torch.bool), own, graph), keys


@pytest.mark.parametrize("entities", [20, 2000])
def test_a_token_keeps_its_own_entity_and_refers_sharply_to_that_of_its_state(entities):
    (observation, keys), part, binding = scene(entities), transparent(), None
    for referents in ([3, 4], [7, 3]):
        binding = part(observation, keys[referents][None], binding)
        assert binding.key.dense(entities)[0].nonzero().tolist() == [[0, 0]]
        assert (binding.query.dense(entities)[0, [0, 1], referents] > 0.98).all()


def test_once_keeps_the_first_binding_and_hard_has_one_reference_that_still_learns():
    observation, keys = scene(20)
    once, hard, torn = transparent(once=True), transparent(hard=True), (keys[3:5] + 0.9 * keys[5:7])[None]
    first = once(observation, keys[None, 3:5], None)
    assert once(observation, keys[None, 5:7], first) is first
    assert (transparent()(observation, torn, None).query.weight[..., 1:] > 0.01).sum() >= 4
    weight = hard(observation, torn, None).query.weight[..., 1:]
    assert weight.tolist() == [[[1.0], [1.0]]]
    assert torch.autograd.grad(weight.sum(), hard.reference.weight)[0].any()


def test_commitment_pulls_only_on_matches_above_chance_and_only_in_training():
    (observation, keys), part = scene(20), transparent()
    state = torch.stack([keys[3] + 0.3 * torch.randn(WIDTH), torch.randn(WIDTH)])[None].requires_grad_()
    (gradient,) = torch.autograd.grad(part(observation, state, None).loss.sum(), state)
    assert gradient[0, 0] @ keys[3] < 0
    assert not gradient[0, 1].any()
    assert part.eval()(observation, state, None).loss is None


@pytest.mark.parametrize("kind", [WorkspaceAgent, MaskedTransformerAgent, TransformerAgent, GRUAgent])
def test_a_keyed_graph_is_read_again_when_it_changes_and_an_equal_one_is_not(kind):
    torch.manual_seed(0)
    agent, shown = kind(ENV.spec).eval(), ENV.observe(ENV.reset(Episodes.range(3)))
    if isinstance(agent, WorkspaceAgent):
        align_grounding(agent.grounding.grounding)
    context = context_at(Episodes.range(3), 0, CPU, explore=False)
    memory = agent.act(shown, None, context).memory
    cut = replace(shown, graph=replace(shown.graph, weight=shown.graph.weight * 0))
    rekeyed = replace(shown, keys=shown.keys.roll(1, 1))
    same, copied, *changed = (
        agent.act(o, memory, context) for o in (shown, take(shown, torch.arange(3)), cut, rekeyed)
    )
    assert torch.equal(same.policy.operation, copied.policy.operation)
    assert torch.equal(same.flops, copied.flops)
    for decision in changed:
        assert not torch.allclose(decision.policy.operation, same.policy.operation, atol=1e-3)


def test_it_passes_the_checks_on_parts_and_is_saved_with_its_options(tmp_path):
    agent = WorkspaceAgent(ENV.spec, grounding=partial(Regrounding, choices=3))
    check_parts(ENV, agent)
    agent.save_pretrained(tmp_path / "agent")
    assert WorkspaceAgent.from_pretrained(tmp_path / "agent").grounding.choices == 3
    with pytest.raises(InputError, match="bound graph has none"):
        Regrounding(replace(ENV.spec, bound=True, key_width=0), WIDTH)


def test_rewards_alone_reach_the_binding():
    torch.manual_seed(0)
    agent = WorkspaceAgent(ENV.spec, grounding=partial(Regrounding, commitment=0))
    before, config = agent.grounding.reference.weight.clone(), TrainerConfig(1, 4, weight_decay=0, select_episodes=1)
    train(ENV, agent, PPO(), config)
    assert not torch.equal(before, agent.grounding.reference.weight)


def test_it_learns_what_a_number_names_with_no_labels_for_that():
    torch.manual_seed(0)
    env = PointersEnv(PointersConfig(hops=(2, 2)))
    agent = WorkspaceAgent(env.spec, grounding=Regrounding)
    train(env, agent, Imitation(), TrainerConfig(70, 16, matrix_learning_rate=0.01, select_episodes=8))
    intact, misled = (
        evaluate(env, agent, Episodes.range(32), interventions=changes)["accuracy"].mean()
        for changes in ({}, {"event": lambda returns, _: env.falsify(returns)})
    )
    assert misled < 0.4
    assert intact > 0.8
