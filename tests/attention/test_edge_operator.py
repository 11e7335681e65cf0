"""The fused kernel against its plain twin, and as a torch operator."""

import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from tensegra import InputError
from tensegra.attention import EdgeAttention, TokenEdges, edge_operator, layers
from tensegra.attention.paths import list_paths, plain_paths, select_rows
from tensegra.workspace.flops import traced_flops

ROWS, HEADS, DIM, RELATIONS, FEATURES = 30, 3, 5, 2, 2
ATTEND = torch.ops.tensegra.edge_attention.default
each_aggregation = pytest.mark.parametrize("aggregation", ["softmax", "sum", "max"])


def example(aggregation="softmax", pairs=90, dtype=torch.double):
    """Every option at once, with a row that reads nothing and two parallel edges that tie. Tests share its kernels."""
    layer = EdgeAttention(8, HEADS, RELATIONS, edge_features=FEATURES, aggregation=aggregation, head_width=DIM).to(
        dtype
    )
    for parameter in layer.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    query, key = torch.randint(ROWS - 1, (pairs,)).sort().values, torch.randint(ROWS, (pairs,))
    weight = torch.randn(RELATIONS, pairs, dtype=dtype).T * (torch.rand(pairs, RELATIONS) < 0.6)
    floats = weight, torch.randn(FEATURES, pairs, dtype=dtype).T, torch.rand(pairs, dtype=dtype) + 0.1
    for column in (query, key, *floats):
        column[1:2] = column[:1]
    x = torch.randn(1, ROWS, 8, dtype=dtype)
    for leaf in (x, *floats):
        leaf.requires_grad_()
    return layer, x, TokenEdges(query, key, weight, 1, ROWS, *floats[1:]), [x, *floats, *layer.parameters()]


def arguments(layer, x, edges):
    plan, qkv = layer.plan(edges), layer.qkv(x).view(ROWS, HEADS, -1)
    floats = qkv, edges.weight, layer.strength, layer.sink, plan.factor, edges.certainty, edges.features
    floats = [tensor.detach().requires_grad_() for tensor in (*floats, layer.edge.weight)]
    return edge_operator._Arguments(*floats, plan.start, edges.key, plan.seen, DIM, layer.aggregation)


def results(layer, x, edges, leaves):
    out = layer(x, layer.plan(edges))
    return out, *torch.autograd.grad(out.sin().sum(), leaves)


@pytest.fixture
def plain(monkeypatch):
    def call(function, *given):
        with monkeypatch.context() as patch:
            patch.setattr(layers, "has_kernel", lambda x: False)
            return function(*given)

    return call


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(edge_operator, "_BLOCK", 16)
    yield torch.set_num_threads
    torch.set_num_threads(1)


@each_aggregation
@pytest.mark.parametrize("pairs", [0, 90])
def test_values_and_every_gradient_match_the_plain_form(aggregation, pairs, plain):
    case = example(aggregation, pairs)
    assert case[0](case[1], case[0].plan(case[2])).ne(0).any() == (pairs > 0)
    assert_close(results(*case), plain(results, *case), atol=1e-12, rtol=1e-12)


def test_single_precision_and_autocast_match_the_plain_form(plain):
    case = example(dtype=torch.float)
    assert_close(results(*case), plain(results, *case), atol=2e-5, rtol=1e-5)
    exact = results(*case)[0]
    with torch.autocast("cpu", torch.bfloat16):
        out, *gradients = results(*case)
    assert out.dtype == torch.bfloat16
    assert_close(out.float(), exact, atol=0.1, rtol=0.05)
    assert all(gradient.isfinite().all() for gradient in gradients)


@each_aggregation
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_a_wild_value_reaches_the_rows_that_it_does_in_the_plain_form(aggregation, value):
    given = arguments(*example(aggregation)[:3])
    given.qkv.data[3, 0, DIM] = given.qkv.data[4, 1, -1] = value
    assert_close(ATTEND(*given)[0], edge_operator._plain(*given), equal_nan=True)


@pytest.mark.parametrize("aggregation", ["softmax", "max"])
def test_the_bits_are_the_same_on_any_number_of_threads(aggregation, threads):
    given = arguments(*example(aggregation)[:3])
    pull = torch.randn(ROWS, HEADS, DIM, dtype=torch.double)

    def run(_=None):
        out = ATTEND(*given)[0]
        return out, *torch.autograd.grad(out, given.floats, pull)

    alone = run()
    assert_close(
        alone[1:], [*torch.autograd.grad(edge_operator._plain(*given), given.floats, pull, materialize_grads=True)]
    )
    for count in (2, 3):
        threads(count)
        assert_close(run(), alone, atol=0, rtol=0)
    with ThreadPoolExecutor(2) as callers:
        assert_close([*callers.map(run, range(2))], [alone] * 2, atol=0, rtol=0)
    with pytest.raises(InputError, match="key is out of range"):
        ATTEND(*given._replace(key=given.key.index_fill(0, torch.tensor([89]), ROWS)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_threads(threads):
    given = arguments(*example()[:3])
    threads(2)
    expected = ATTEND(*given)[0]
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_close(ATTEND(*given)[0], expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_second_derivatives_and_function_transforms_match_the_plain_form(plain):
    layer, x, edges, leaves = example()

    def curvature():
        slopes = torch.autograd.grad(layer(x, layer.plan(edges)).sin().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), leaves)

    assert_close(curvature(), plain(curvature))
    plan, slope = layer.plan(edges), results(layer, x, edges, [x])[1]
    assert_close(torch.func.grad(lambda x: layer(x, plan).sin().sum())(x), slope)
    with forward_ad.dual_level():
        out = layer(forward_ad.make_dual(x, torch.ones_like(x)), plan).sin().sum()
        assert_close(forward_ad.unpack_dual(out).tangent, slope.sum())
    out = layer(x, plan).sin().sum()
    (batched,) = torch.autograd.grad(out, x, torch.tensor([1.0, 2.0]).double(), is_grads_batched=True)
    assert_close(batched, torch.stack([slope, 2 * slope]))


def test_the_flop_counter_sees_the_products_of_the_plain_form(plain):
    layer, x, edges, _ = example()

    def flops():
        return traced_flops(lambda: layer(x, layer.plan(edges)))[1]

    assert flops() == plain(flops)


def test_the_operator_is_well_formed_for_autograd_and_the_compiler():
    torch.library.opcheck(ATTEND, tuple(arguments(*example()[:3])))


def test_the_projection_of_features_is_still_a_site():
    layer, x, edges, _ = example()
    expected = layer(x, layer.plan(replace(edges, features=torch.zeros_like(edges.features))))
    layer.edge.register_forward_hook(lambda module, inputs, output: output * 0)
    assert_close(layer(x, layer.plan(edges)), expected)


def test_a_call_keeps_one_number_for_each_edge_and_head():
    def kept(pairs):
        layer, x, edges, _ = example(pairs=pairs)
        plan, sizes = layer.plan(edges), []
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()) or saved, lambda x: x):
            layer(x, plan)
        return sum(sizes)

    # The rest is the plan's own: the weights, the features, the certainty, the key and the heads that read.
    assert kept(200) - kept(100) == 100 * (HEADS + RELATIONS + FEATURES + 2 + HEADS)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("key", lambda x: x - 1_000_000, "key is out of range"),
        ("start", lambda x: x + 1, "start must rise"),
        ("start", lambda x: x.flip(0), "start must rise"),
        ("start", lambda x: x[:-1], r"start must be torch.int64 of shape \[31\]"),
        ("key", lambda x: x.int(), "key must be torch.int64"),
        ("sink", lambda x: x.float(), "sink must be torch.float64"),
        ("qkv", lambda x: x.half(), "float32 or float64"),
        ("features", lambda x: None, "together with a projection"),
    ],
)
def test_a_bad_argument_is_refused_before_it_is_followed(name, change, message):
    given = arguments(*example()[:3])
    with pytest.raises(InputError, match=message):
        ATTEND(*given._replace(**{name: change(getattr(given, name))}))


def test_a_plan_refuses_queries_that_are_unsorted_or_out_of_range():
    layer, _, edges, _ = example()
    with pytest.raises(InputError, match="sorted by query"):
        layer.plan(replace(edges, query=edges.query.flip(0)))
    with pytest.raises(InputError, match="less than 30"):
        layer.plan(replace(edges, query=edges.query + 5))


@pytest.mark.parametrize("sizes", [{"edges": 0}, {"edges": 40}, {"k": 1, "batch": 3}, {"tokens": 0}])
def test_paths_are_those_of_the_plain_form_in_its_order(sizes, sparse_case):
    case = sparse_case(**sizes)[:3]
    assert_close(list_paths(*case), plain_paths(*case))


def test_many_short_rows_are_selected_as_torch_selects_them():
    rows, index = torch.randn(3, 50).T, torch.randint(50, (10_000,))
    assert_close(select_rows(rows, index), rows[index], atol=0, rtol=0)
    with pytest.raises(InputError, match="out of range"):
        select_rows(rows, index + 1)
    assert select_rows(rows.requires_grad_(), index).requires_grad


def test_an_edge_to_no_entity_is_refused(sparse_case):
    graph, query, key, _ = sparse_case()
    with pytest.raises(InputError, match="not among the graph's entities"):
        list_paths(replace(graph, target=graph.target + 6), query, key)
