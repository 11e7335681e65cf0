import math

import pytest
import torch
from torch.distributions import Categorical
from torch.testing import assert_close

from tensegra.attention import DensePointer, EdgePointer, TokenEdges, lift_edges
from tensegra.errors import InputError

# Token 0 may point at 1 or 2; the others at nothing.
FORK = TokenEdges(torch.tensor([0, 0]), torch.tensor([1, 2]), torch.ones(2, 1), batch=1, tokens=3)


def spread(edges, values, fill):
    full = values.new_full((edges.batch * edges.tokens, edges.tokens, values.shape[1]), fill)
    full[edges.query, edges.key % edges.tokens] = values
    return full.unflatten(0, (edges.batch, edges.tokens)).mT


@pytest.mark.parametrize("count", [0, 4, 30])
def test_the_edge_pointer_equals_its_dense_twin(count, sparse_case, assert_twins):
    edges = lift_edges(*sparse_case(edges=count)[:3])
    free = torch.randn(len(edges.query), 3, dtype=torch.double).round().requires_grad_()  # rounded, to have ties
    logits = free.masked_fill(torch.rand(free.shape) < 0.3, -torch.inf)
    fast, plain = EdgePointer(edges, logits), DensePointer(spread(edges, logits, -torch.inf))
    target, gumbel = torch.randint(-2, 11, (2, 9, 3)), -torch.empty_like(free).exponential_().log()
    assert fast.mode().equal(plain.mode())
    assert fast.sample(gumbel).equal(plain.sample(spread(edges, gumbel, 0)))
    assert_twins(fast.log_prob(target), plain.log_prob(target), [free])
    assert_twins(fast.entropy(), plain.entropy(), [free])


def test_the_dense_pointer_is_a_categorical():
    logits, target = torch.randn(2, 4, 3, 5), torch.randint(5, (2, 4, 3))
    ours, theirs = DensePointer(logits), Categorical(logits=logits)
    assert_close((ours.mode(), ours.log_prob(target)), (theirs.mode, theirs.log_prob(target)))
    assert_close(ours.entropy(), theirs.entropy())


def test_samples_follow_the_probabilities():
    logits = torch.tensor([[0.0], [math.log(3)]]).expand(2, 4000)
    draws = EdgePointer(FORK, logits).sample(-torch.empty(2, 4000).exponential_().log())[0]
    assert (draws[0] == 2).float().mean().item() == pytest.approx(0.75, abs=0.03)
    assert draws[1:].eq(-1).all()


@pytest.mark.parametrize("target", [-1, 0, 3])
def test_a_target_off_the_edges_has_no_likelihood_and_no_gradient(target):
    logits = torch.randn(2, 1, requires_grad=True)
    log_prob = EdgePointer(FORK, logits).log_prob(torch.full((1, 3, 1), target))
    log_prob.sum().backward()
    assert log_prob.eq(0).all()
    assert logits.grad.eq(0).all()


@pytest.mark.parametrize("low", [-1e4, -math.inf])
def test_a_certain_pointer_has_no_entropy_and_finite_gradients(low):
    logits = torch.tensor([[low], [1e4]], requires_grad=True)
    entropy = EdgePointer(FORK, logits).entropy()
    entropy.sum().backward()
    assert entropy.eq(0).all()
    assert logits.grad.isfinite().all()


@pytest.mark.usefixtures("unchecked")
def test_a_bad_argument_is_named():
    with pytest.raises(InputError, match=r"logits must have shape \[pair=2, slot\], but has \[3, 1\]"):
        EdgePointer(FORK, torch.zeros(3, 1))
    with pytest.raises(InputError, match=r"target must .*slot=1"):
        EdgePointer(FORK, torch.zeros(2, 1)).log_prob(torch.zeros(1, 3, 2, dtype=torch.long))
