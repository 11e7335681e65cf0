"""Our matrix product, against torch's."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensegra.attention import products
from tensegra.attention.products import Linear, matmul
from tensegra.workspace.flops import traced_flops

pytestmark = pytest.mark.skipif(not products.can_multiply(), reason="this processor has no AVX2")


@pytest.fixture(autouse=True)
def at_any_size_on_any_make(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_WORK", 1)
    monkeypatch.setattr(products, "_LEAST_ROWS", 0)
    monkeypatch.setattr(products, "_outruns_blas", lambda: True)
    yield
    torch.set_num_threads(1)


def whole(*shape):
    """Small whole numbers, whose products are exact in any order."""
    return torch.randint(-3, 4, shape).float().requires_grad_()


def with_gradients(out, leaves):
    pull = torch.arange(out.numel()).view_as(out) % 5.0
    return out, *torch.autograd.grad(out, leaves, pull)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((101, 300), (300, 119)),  # Every kind of tile, and more than one block of rows and of depth.
        ((6, 5), (5, 64)),
        ((3, 7, 5), (3, 5, 17)),
        ((3, 7, 5), (5, 17)),
        ((2, 1, 7, 5), (1, 3, 5, 17)),
    ],
    ids=str,
)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_product_and_its_gradients_are_torchs(left, right, threads):
    torch.set_num_threads(threads)
    leaves = whole(*left), whole(*right)
    assert "_Product" in matmul(*leaves).grad_fn.name()
    for one, other in (leaves, (x.mT.contiguous().mT for x in leaves)):
        assert_close(with_gradients(matmul(one, other), leaves), with_gradients(one @ other, leaves), atol=0, rtol=0)


def test_a_row_has_the_same_bits_whatever_the_rows_around_it_and_the_threads():
    left, right = torch.randn(200, 300), torch.randn(300, 70)
    alone = matmul(left, right)
    torch.set_num_threads(3)
    assert_close(matmul(left[5:], right), alone[5:], atol=0, rtol=0)


@pytest.fixture(params=[True, False], ids=["bias", "none"])
def layers(request):
    ours, theirs = Linear(5, 19, bias=request.param), nn.Linear(5, 19, bias=request.param)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def test_a_layer_has_torchs_first_and_second_derivatives(layers):
    x = torch.randn(2, 7, 10, requires_grad=True)

    def derivatives(layer):
        leaves, out = [x, *layer.parameters()], layer(x[..., ::2])
        slopes = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
        return out, slopes, torch.autograd.grad(sum(slope.square().sum() for slope in slopes), leaves)

    assert_close(*map(derivatives, layers), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_layer_has_torchs_gradients_over_many_rows(layers, threads):
    torch.set_num_threads(threads)
    x = whole(5, 400).T
    assert_close(*(with_gradients(layer(x), [x, *layer.parameters()]) for layer in layers))


def test_a_layer_gives_way_to_torch_where_the_kernel_cannot_serve(layers):
    x = torch.randn(7, 5, requires_grad=True)

    def results(layer):
        with torch.autocast("cpu", torch.bfloat16):
            half = layer(x)
        batched = torch.autograd.grad(layer(x), x, torch.eye(7 * 19).view(-1, 7, 19), is_grads_batched=True)
        zeros = torch.autograd.grad(layer(x).sgn().sum(), x)
        mapped, flops = torch.func.vmap(layer)(x[None]), traced_flops(lambda: layer(x))[1]
        return half, batched, zeros, mapped, flops, layer(x[:0]), layer.double()(x.double())

    assert_close(*map(results, layers))


@pytest.mark.parametrize("rows", [7, 400])
def test_a_weights_gradient_is_contiguous_as_torchs_is(layers, rows):
    x = whole(rows, 5)
    assert all(torch.autograd.grad(layer(x).sum(), [x, layer.weight])[1].is_contiguous() for layer in layers)


def test_a_layer_takes_a_negated_view_a_nested_tensor_and_a_symbolic_trace(layers, unchecked):
    x = torch.randn(7, 5, dtype=torch.complex64).conj().imag
    nested = torch.nested.nested_tensor([torch.randn(2, 5), torch.randn(3, 5)], layout=torch.jagged)
    assert_close(*((layer(x), layer(nested).values(), torch.fx.symbolic_trace(layer)(x)) for layer in layers))


def test_shapes_that_disagree_are_refused():
    for left, right in (((7, 5), (6, 4)), ((2, 7, 5), (3, 5, 4))):
        with pytest.raises(RuntimeError):
            matmul(whole(*left), whole(*right))
