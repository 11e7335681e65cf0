import pytest
import torch
from torch.nn.functional import normalize, one_hot

from tensegra.attention import Grounding, IdentityGrounding, RuntimeGraph, align_grounding, key_write, pointer_write
from tensegra.errors import InputError


@pytest.fixture
def ring():
    return RuntimeGraph.from_dense(torch.eye(5).roll(1, 1)[None, None], normalize(torch.randn(1, 5, 16), dim=-1))


def test_identity_grounding_is_a_grounding_of_tokens_with_no_content(ring):
    identity, mixed, tokens = IdentityGrounding(20, 16), Grounding(20, 16), torch.randn(1, 3, 20)
    mixed.load_state_dict(identity.state_dict())
    blank = tokens * (torch.arange(20) < 16)
    torch.testing.assert_close(identity(tokens, ring), mixed(blank, ring))
    torch.testing.assert_close(identity.logits(tokens, ring), mixed.logits(blank, ring))
    assert torch.equal(identity.top_k(tokens, ring)[0].weight, mixed.top_k(blank, ring)[0].weight)
    assert not torch.allclose(identity(tokens, ring)[0], mixed(tokens, ring)[0])


@pytest.mark.parametrize("kind", [Grounding, IdentityGrounding])
def test_an_aligned_grounding_binds_equal_keys_untrained(kind, ring):
    grounding, order = kind(20, 16), torch.tensor([3, 0, 4, 1, 2])
    align_grounding(grounding)
    for binding in grounding(torch.cat([ring.keys[:, order], 9 * torch.randn(1, 5, 4)], -1), ring):
        assert torch.equal(binding[0].argmax(-1), order)


def test_a_key_write_blends_keys_and_trains_the_weights_alone():
    keys, weights = torch.randn(1, 3, 4, requires_grad=True), torch.tensor([[[0.25, 0.0, 0.75]]], requires_grad=True)
    written = key_write(weights, keys)
    torch.testing.assert_close(written[0, 0], 0.25 * keys[0, 0] + 0.75 * keys[0, 2])
    written.sum().backward()
    torch.testing.assert_close(weights.grad[0], keys.sum(-1))
    assert keys.grad is None


def test_a_pointer_write_gives_the_successors_key_less_the_null_mass(ring):
    binding = one_hot(torch.tensor([[0, 4], [2, 2]]), 5) * torch.tensor([1.0, 0.5])[:, None]
    written = pointer_write(binding, ring.dense()[:, 0].bool(), ring.keys)
    keys = ring.keys[0]
    torch.testing.assert_close(written.flatten(0, 1), torch.stack([keys[1], keys[0] / 2, keys[3], keys[3] / 2]))


def test_a_token_narrower_than_a_key_is_refused(ring):
    with pytest.raises(InputError, match="width 8 has no room for an identity of width 16"):
        IdentityGrounding(8, 16)(torch.randn(1, 2, 8), ring)
    with pytest.raises(InputError, match="token_width=20"):
        IdentityGrounding(20, 16)(torch.randn(1, 2, 24), ring)
