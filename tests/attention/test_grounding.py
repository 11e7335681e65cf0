import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.testing import assert_close

from tensegra.attention import Grounding, RuntimeGraph
from tensegra.attention import grounding as module
from tensegra.attention.identity import align_grounding
from tensegra.errors import InputError


def graph_of(keys):
    return RuntimeGraph.from_dense(torch.zeros(len(keys), 1, 1, 1).expand(-1, -1, *keys.shape[1:2] * 2), keys)


def test_logits_are_scaled_cosines_with_null_last(sparse_case):
    graph, *_ = sparse_case(batch=4)
    grounding, tokens = Grounding(5, 4, 3, temperature=0.5, threshold=0.25).double(), torch.randn(4, 7, 5).double()
    for logits, role in zip(grounding.logits(tokens, graph), (grounding.query_role, grounding.key_role), strict=True):
        for b, present in enumerate(graph.present):
            scale = (1 + math.log(present.sum())) / 0.5
            cosine = cosine_similarity(role(tokens[b])[:, None], grounding.entity(graph.keys[b]), dim=-1)
            assert_close(logits[b, :, :-1], (scale * cosine).masked_fill(~present, -torch.inf), atol=1e-5, rtol=1e-5)
            assert logits[b, :, -1].tolist() == pytest.approx([0.25 * scale] * 7)


def test_bindings_are_the_softmax_less_null_and_absent_tokens(sparse_case):
    graph, *_ = sparse_case()
    grounding, tokens, present = Grounding(5, 4).double(), torch.randn(2, 7, 5).double(), torch.rand(2, 7) < 0.6
    for binding, logits in zip(grounding(tokens, graph, present), grounding.logits(tokens, graph), strict=True):
        assert_close(binding, logits.softmax(-1)[..., :-1] * present[..., None])


@pytest.mark.parametrize("k", [1, 3, 20])
@pytest.mark.parametrize("chunk", [1, 45, 10_000])
def test_top_k_equals_the_largest_dense_weights(k, chunk, sparse_case, assert_twins, monkeypatch):
    monkeypatch.setattr("tensegra.attention.grounding.CHUNK_LOGITS", chunk)
    graph, *_ = sparse_case()
    grounding, present = Grounding(5, 4, threshold=0.5).double(), torch.rand(2, 7) < 0.8
    tokens = torch.randn(2, 7, 5, dtype=torch.double, requires_grad=True)
    fast, plain = [], []
    for binding, logits in zip(
        grounding.top_k(tokens, graph, k, present), grounding.logits(tokens, graph), strict=True
    ):
        assert binding.entity.shape == (2, 7, k)
        assert binding.entity.max() < 6
        rank = logits.argsort(descending=True).argsort()
        fast.append(binding.dense(6))
        plain.append((logits.softmax(-1) * (rank < k))[..., :-1] * present[..., None])
    assert_twins(torch.cat(fast), torch.cat(plain), [tokens, *grounding.parameters()])


def test_top_k_refuses_a_second_derivative():
    tokens = torch.randn(1, 6, 4, requires_grad=True)
    weight = Grounding(4, 4).top_k(tokens, graph_of(torch.randn(1, 3, 4)))[0].weight
    with pytest.raises(InputError, match="no second derivative"):
        torch.autograd.grad(weight.sum(), tokens, create_graph=True)


def test_top_k_never_holds_all_logits(largest_tensor, monkeypatch):
    monkeypatch.setattr("tensegra.attention.grounding.CHUNK_LOGITS", 40_000)
    graph, tokens, kept = graph_of(torch.randn(1, 1000, 4)), torch.randn(1, 1000, 4), []

    def keep(tensor):
        kept.append(tensor.numel())
        return tensor

    with largest_tensor() as seen, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        Grounding(4, 4).top_k(tokens, graph)[0].weight.sum().backward()
    assert seen.bytes <= 4 * 40_000
    assert sum(kept) < 1000 * 1000 / 5


@pytest.mark.parametrize("entities", [0, 3])
def test_with_no_entity_present_every_token_is_null(entities):
    graph = replace(graph_of(torch.randn(1, entities, 4)), present=torch.zeros(1, entities, dtype=torch.bool))
    grounding, tokens = Grounding(5, 4), torch.randn(1, 6, 5)
    weights = torch.cat([*grounding(tokens, graph), *(x.weight for x in grounding.top_k(tokens, graph, 2))], -1)
    weights.sum().backward()
    assert weights.eq(0).all()
    assert all(parameter.grad.isfinite().all() for parameter in grounding.parameters())


def test_roles_learned_among_8_entities_stay_sharp_among_1000():
    def task(batch, entities):
        # A token names one entity in its first half and another in its second.
        keys, wanted = torch.randn(batch, entities, 32), torch.randint(entities, (2, batch, 16))
        return torch.cat(list(keys[torch.arange(batch)[:, None], wanted]), -1), graph_of(keys), wanted

    grounding = Grounding(64, 32)
    optimiser = torch.optim.Adam(grounding.parameters(), 0.01)
    for _ in range(80):
        tokens, graph, wanted = task(8, 8)
        optimiser.zero_grad()
        cross_entropy(torch.stack(grounding.logits(tokens, graph)).flatten(0, 2), wanted.flatten()).backward()
        optimiser.step()
    tokens, graph, wanted = task(1, 1000)
    for binding, entity in zip(grounding.top_k(tokens, graph), wanted, strict=True):
        assert binding.entity[..., 0].equal(entity)
        assert binding.weight.mean() > 0.95


@pytest.mark.usefixtures("unchecked")
def test_a_bad_argument_is_named():
    graph = graph_of(torch.randn(2, 3, 4))
    with pytest.raises(InputError, match=r"tokens must .*token_width=5.*\[2, 7, 6\]"):
        Grounding(5, 4)(torch.zeros(2, 7, 6), graph)
    with pytest.raises(InputError, match=r"graph\.keys must .*key_width=8"):
        Grounding(5, 8).logits(torch.zeros(2, 7, 5), graph)
    with pytest.raises(InputError, match="k must be positive"):
        Grounding(5, 4).top_k(torch.zeros(2, 7, 5), graph, 0)


@pytest.mark.parametrize("above_chance", [False, True])
def test_strangers_bind_to_null_among_thousands_of_entities_only_above_chance(above_chance):
    keys = torch.randn(4000, 32)
    graph = RuntimeGraph.from_edge_index(torch.zeros(2, 0, dtype=torch.long), keys=keys[:2000])
    grounding = Grounding(32, 32, threshold=0.6, above_chance=above_chance)
    grounding.query_role.load_state_dict(grounding.entity.state_dict())
    binding, _ = grounding.top_k(keys[None], graph)
    assert binding.entity[0, :2000, 0].tolist() == list(range(2000))
    assert binding.weight[0, 2000:].any() != above_chance


def test_likeliest_compares_only_the_tokens_that_it_cannot_look_up(monkeypatch):
    torch.manual_seed(0)
    keys, grounding = torch.randn(2, 40, 64), Grounding(64, 64, threshold=0.5, above_chance=True)
    keys[0, 1] = keys[0, 0]
    graph = replace(graph_of(keys), present=torch.arange(40) < torch.tensor([[40], [36]]))
    # Keys as they are, among them a shared one and absent ones; noisy keys; and strangers.
    tokens = torch.cat([keys.flip(1), keys[:, 5:10] + 0.2 * torch.randn(2, 5, 64), torch.randn(2, 5, 64)], 1)
    present, compared = torch.arange(50).expand(2, -1) != 20, []
    top_k = module._top_k
    monkeypatch.setattr(module, "_top_k", lambda rows, *rest: compared.append(rows.shape[1]) or top_k(rows, *rest))
    monkeypatch.setattr(module, "LOOKUP_FROM", 40)

    def check():
        found = grounding.likeliest(tokens, graph, present)
        for ours, plain in zip(found, grounding.top_k(tokens, graph, 1, present), strict=True):
            assert_close((ours.entity, ours.weight), (plain.entity, plain.weight.sign()))
        return int(found[0].weight.sum()), compared[-3:-1]

    assert check() == (0, [2 * 49] * 2)  # Untrained, an equal key counts for nothing.
    align_grounding(grounding)
    assert check() == (44 + 40, [2 * 12, 2 * 14])
