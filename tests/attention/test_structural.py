import itertools
import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from tensegra.attention import reference_attention, structural, structural_attention, tiles
from tensegra.attention.forms import Form
from tensegra.errors import InputError


def reference(**arguments):
    return reference_attention(**arguments)[0]


both_paths = pytest.mark.parametrize("attend", [structural_attention, reference])
READS = torch.tensor([[True, False], [True, True], [False, False]])
MASKS = [None, (7,), (5, 7), (2, 1, 1, 7), (2, 1, 5, 1), (3, 5, 7), (2, 3, 5, 7)]


def inputs(queries=5, keys=7, value=6, sink=False):
    tensors = {
        "q": torch.randn(2, 3, queries, 4),
        "k": torch.randn(2, 3, keys, 4),
        "v": torch.randn(2, 3, keys, value),
        "query_binding": torch.rand(2, queries, 4) * (torch.rand(2, queries, 4) < 0.5),
        "key_binding": torch.rand(2, keys, 4) * (torch.rand(2, keys, 4) < 0.5),
        "relations": torch.randn(2, 2, 4, 4) * (torch.rand(2, 2, 4, 4) < 0.4),
        "strength": torch.randn(3, 2),
    } | ({"sink": torch.randn(3)} if sink else {})
    return {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}


def by_loops(tensors, allowed, hard, threshold, length_scaled):
    q, k, v, pq, pk, a, strength = (tensor.tolist() for tensor in list(tensors.values())[:7])
    out = torch.zeros(2, 3, 5, 6, dtype=torch.double)
    for b, h, i in itertools.product(range(2), range(3), range(5)):
        entries = []
        for j in range(7):
            links = {
                r: sum(pq[b][i][s] * a[b][r][s][t] * pk[b][j][t] for s in range(4) for t in range(4))
                for r in range(2)
                if READS[h, r]
            }
            if allowed[i, j] and (not hard or any(abs(link) > threshold for link in links.values())):
                content = sum(x * y for x, y in zip(q[b][h][i], k[b][h][j], strict=True)) / 2
                entries.append((content + sum(strength[h][r] * link for r, link in links.items()), v[b][h][j]))
        factor = 1 + math.log(len(entries)) if length_scaled and entries else 1
        if "sink" in tensors:
            entries.append((tensors["sink"][h].item(), [0.0] * 6))
        total = sum(math.exp(factor * logit) for logit, _ in entries)
        for logit, value in entries:
            out[b, h, i] += math.exp(factor * logit) / total * torch.tensor(value, dtype=torch.double)
    return out


@pytest.mark.parametrize("sink", [False, True])
@pytest.mark.parametrize("length_scaled", [False, True])
@pytest.mark.parametrize(("hard", "threshold"), [(False, 0.0), (True, 0.0), (True, 0.2)])
def test_the_reference_equals_the_formula_in_loops(sink, length_scaled, hard, threshold):
    tensors = inputs(sink=sink)
    options = {"allowed": torch.rand(5, 7) < 0.7, "hard": hard, "threshold": threshold, "length_scaled": length_scaled}
    assert_close(reference(**tensors, **options, reads=READS), by_loops(tensors, **options), atol=1e-5, rtol=1e-5)


@pytest.fixture(params=[Form.EXPLICIT, Form.FOLDED], ids=lambda form: form.name.lower())
def every_form(request, monkeypatch):
    """Of those that take float64."""
    monkeypatch.setattr(structural, "_ranked", lambda call: [request.param])


@pytest.fixture
def tiled(monkeypatch):
    """The tiled form comes first."""
    monkeypatch.setattr(structural, "_ranked", lambda call: [Form.TILED, Form.FOLDED])
    if not tiles.can_tile():
        pytest.skip("this processor has no AVX2")


def in_float32(tensors, frozen=()):
    return {name: x.detach().float().requires_grad_(name not in frozen) for name, x in tensors.items()}


def assert_tiled_twins(tensors, **options):
    outputs = structural_attention(**tensors, **options), reference(**tensors, **options)
    leaves, pull = [x for x in tensors.values() if x.requires_grad], torch.randn_like(outputs[0])
    assert_close(*((out, torch.autograd.grad(out, leaves, pull)) for out in outputs), atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("tiled")
@pytest.mark.parametrize("held", [0, 4])
@pytest.mark.parametrize("mask", MASKS, ids=str)
def test_tiles_equal_the_reference_whether_or_not_the_weights_are_held(mask, held, monkeypatch):
    monkeypatch.setattr("tensegra.attention.forms.MAX_LOGITS_RATIO", held)
    for hard, sink, causal in itertools.product([False, True], repeat=3):
        options = {"hard": hard, "threshold": 0.1 * hard, "length_scaled": sink == hard, "causal": causal}
        allowed = None if mask is None else torch.rand(mask) < 0.6
        assert_tiled_twins(in_float32(inputs(sink=sink)), allowed=allowed, **options)


@pytest.mark.usefixtures("tiled")
@pytest.mark.parametrize("held", [0, 100])
@pytest.mark.parametrize(("queries", "keys"), [(200, 270), (330, 128)])
def test_several_tiles_equal_the_reference_on_any_strides_and_threads(queries, keys, held, monkeypatch, request):
    monkeypatch.setattr("tensegra.attention.forms.MAX_LOGITS_RATIO", held)
    tensors = in_float32(inputs(queries, keys, value=21))
    tensors["k"] = tensors["k"].mT.contiguous().mT
    tensors["v"] = tensors["v"].transpose(1, 2).contiguous().transpose(1, 2)
    late = (torch.arange(keys) >= torch.arange(queries)[:, None]) & (torch.rand(3, queries, keys) < 0.5)
    for options in ({}, {"causal": True}, {"allowed": late}):
        assert_tiled_twins(tensors, **options)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    one = {name: x[:1, :1] if name in "qkv" else x[:1] for name, x in tensors.items()}
    assert_tiled_twins(in_float32(one), causal=True)  # The threads share its one head.


@pytest.mark.usefixtures("tiled")
def test_tiles_take_huge_logits_and_keep_a_nan_to_the_rows_that_read_it():
    tensors = in_float32(inputs(keys=200))
    tensors["q"].data *= 1e4
    tensors["k"].data[0, 1, 150] = math.nan
    allowed = torch.rand(5, 200) < 0.5
    allowed[:, 150] = torch.arange(5) < 2
    out = structural_attention(**tensors, allowed=allowed)
    assert out.isnan().any(-1).sum() == 2
    assert_close(out, reference(**tensors, allowed=allowed), atol=1e-2, rtol=0, equal_nan=True)


@pytest.mark.usefixtures("tiled")
def test_tiles_give_the_same_gradient_if_it_is_taken_under_autocast():
    tensors = in_float32(inputs())
    out = structural_attention(**tensors).square().sum()
    expected = torch.autograd.grad(out, tensors["k"], retain_graph=True)
    with torch.autocast("cpu"):
        assert_close(torch.autograd.grad(out, tensors["k"]), expected)


@pytest.mark.usefixtures("tiled")
def test_tiles_keep_memory_linear_in_tokens():
    def kept(tokens):
        out = structural_attention(**in_float32(inputs(tokens, tokens)))
        return sum(x.untyped_storage().nbytes() for x in out.grad_fn.saved_tensors)

    assert kept(512) <= 4 * kept(128)


@pytest.mark.usefixtures("tiled")
def test_tiles_give_any_gradient_alone_and_share_a_graph():
    tensors = inputs(queries=9) | {"relations": torch.randn(1, 2, 4, 4)}
    assert "Tiled" in structural_attention(**in_float32(tensors)).grad_fn.name()
    for name in tensors:
        assert_tiled_twins(in_float32(tensors, frozen=set(tensors) - {name}), causal=True, length_scaled=True)


@pytest.mark.usefixtures("tiled")
@pytest.mark.parametrize("options", [{"causal": True}, {"allowed": torch.ones(5, 7, dtype=torch.bool).tril(-1)}])
def test_tiles_have_a_second_derivative(options):
    tensors = in_float32(inputs(keys=5 if "causal" in options else 7)) | options | {"length_scaled": True}
    if "causal" in options:
        tensors["key_binding"] = tensors["query_binding"]
    assert_close(curvature(structural_attention, tensors), curvature(reference, tensors), atol=1e-3, rtol=1e-3)


@pytest.mark.usefixtures("tiled")
def test_tiles_give_way_to_torch_func():
    tensors = in_float32(inputs())
    slope = torch.func.grad(lambda strength: structural_attention(**tensors | {"strength": strength}).sum())
    assert_close(slope(tensors["strength"]), torch.autograd.grad(reference(**tensors).sum(), tensors["strength"])[0])


@pytest.mark.usefixtures("tiled")
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_a_vectorised_jacobian_where_tiles_are_cheapest(strategy, monkeypatch):
    monkeypatch.setattr(structural, "_ranked", lambda call: [Form.TILED, Form.FOLDED, Form.EXPLICIT])
    tensors = in_float32(inputs())

    def jacobian(attend):
        return torch.autograd.functional.jacobian(
            lambda q: attend(**tensors | {"q": q}), tensors["q"], vectorize=True, strategy=strategy
        )

    assert_close(jacobian(structural_attention), jacobian(reference))


@pytest.mark.usefixtures("every_form")
@both_paths
@pytest.mark.parametrize(("queries", "sink"), [(5, False), (9, False), (7, True)])
def test_causal_is_the_lower_triangle_as_a_mask(attend, queries, sink, assert_twins):
    tensors, triangle = inputs(queries, sink=sink), torch.ones(queries, 7, dtype=torch.bool).tril()
    for allowed in (None, torch.rand(2, 1, 1, 7) < 0.7):
        expected = reference(**tensors, allowed=triangle if allowed is None else triangle & allowed, length_scaled=True)
        assert_twins(attend(**tensors, allowed=allowed, causal=True, length_scaled=True), expected, [*tensors.values()])


@pytest.mark.usefixtures("every_form")
@pytest.mark.parametrize("mask", MASKS, ids=str)
def test_every_form_equals_the_reference(mask, assert_twins):
    for hard, sink, length_scaled in itertools.product([False, True], repeat=3):
        reads = READS if hard == sink else None
        tensors = inputs(sink=sink)
        options = {"hard": hard, "threshold": 0.1 * hard, "length_scaled": length_scaled, "reads": reads}
        options["allowed"] = None if mask is None else torch.rand(mask) < 0.6
        assert_twins(structural_attention(**tensors, **options), reference(**tensors, **options), [*tensors.values()])


@pytest.mark.usefixtures("every_form")
@pytest.mark.parametrize("sizes", [{"value": 1}, {"value": 19}, {"queries": 1}, {"keys": 1}, {"keys": 9}], ids=str)
def test_values_may_have_any_width_and_queries_any_count(sizes, assert_twins):
    tensors = inputs(**sizes)
    assert_twins(structural_attention(**tensors), reference(**tensors), [*tensors.values()])


@pytest.mark.usefixtures("every_form")
@pytest.mark.parametrize("count", [1, 3, 4])
@pytest.mark.parametrize("graphs", [1, 2])
def test_there_may_be_fewer_relations_than_heads_or_more(count, graphs, assert_twins):
    relations, strength = (torch.randn(size).double().requires_grad_() for size in ((graphs, count, 4, 4), (3, count)))
    tensors, options = inputs() | {"relations": relations, "strength": strength}, {"length_scaled": True}
    assert_twins(structural_attention(**tensors, **options), reference(**tensors, **options), [*tensors.values()])


@both_paths
def test_zero_strength_is_ordinary_attention(attend):
    tensors = inputs() | {"strength": torch.zeros(3, 2)}
    assert_close(attend(**tensors), scaled_dot_product_attention(tensors["q"], tensors["k"], tensors["v"]))


@pytest.mark.usefixtures("every_form")
@both_paths
def test_one_boolean_graph_may_serve_the_whole_batch(attend):
    tensors, shared = inputs(), torch.rand(1, 2, 4, 4) < 0.5
    repeated = shared.double().repeat(2, 1, 1, 1)
    assert_close(attend(**tensors | {"relations": shared}), attend(**tensors | {"relations": repeated}))


@both_paths
@pytest.mark.parametrize("sink", [False, True])
def test_a_row_with_nothing_to_read_gives_zeros_and_finite_gradients(attend, sink):
    tensors, allowed = inputs(sink=sink), torch.ones(5, 7, dtype=torch.bool)
    allowed[2] = False
    out = attend(**tensors, allowed=allowed, length_scaled=True)
    assert out[:, :, 2].eq(0).all()
    assert out[:, :, 1].ne(0).all()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(out.sum(), [*tensors.values()]))


@pytest.mark.usefixtures("every_form")
def test_a_row_with_nothing_to_read_gives_zeros_without_gradients_too():
    tensors, allowed = inputs(value=4), torch.ones(5, 7, dtype=torch.bool).tril(-1)
    with torch.no_grad():
        out = structural_attention(**tensors, allowed=allowed)
    assert out[:, :, 0].eq(0).all()
    assert_close(out, reference(**tensors, allowed=allowed))


def curvature(attend, tensors):
    (slope,) = torch.autograd.grad(attend(**tensors).sum(), tensors["query_binding"], create_graph=True)
    return torch.autograd.grad(slope.square().sum(), tensors["strength"])


@pytest.mark.usefixtures("every_form")
def test_a_second_derivative_is_right_or_refused():
    tensors = inputs()
    expected = curvature(reference, tensors)
    with sdpa_kernel(SDPBackend.MATH):
        assert_close(curvature(structural_attention, tensors), expected)
    try:
        found = curvature(structural_attention, tensors)
    except RuntimeError:
        return
    assert_close(found, expected)


@pytest.mark.usefixtures("every_form")
def test_torch_func_gives_the_same_gradient():
    tensors = {name: tensor.detach() for name, tensor in inputs().items()}
    found, expected = (
        torch.func.grad(lambda strength, attend=attend: attend(**tensors | {"strength": strength}).square().sum())
        for attend in (structural_attention, reference)
    )
    assert_close(found(tensors["strength"]), expected(tensors["strength"]))


@pytest.mark.usefixtures("every_form")
@both_paths
def test_no_keys_at_all_give_zeros(attend):
    assert_close(attend(**inputs(keys=0)), torch.zeros(2, 3, 5, 6, dtype=torch.double))


def test_weights_sum_to_one_or_to_zero_on_an_empty_row():
    allowed = torch.ones(5, 7, dtype=torch.bool).tril(-1)
    _, weights = reference_attention(**inputs(), allowed=allowed)
    assert weights[..., ~allowed].eq(0).all()
    assert_close(weights.sum(-1), torch.tensor([0.0, 1, 1, 1, 1]).double().expand(2, 3, 5))


@pytest.mark.parametrize(("masked", "causal"), [(False, False), (True, False), (False, True)])
def test_memory_is_linear_in_tokens(masked, causal, largest_tensor):
    def largest(tokens):
        tensors = inputs(tokens, tokens, sink=not causal)
        allowed = torch.rand(2, 1, 1, tokens) < 0.8 if masked else None
        with largest_tensor() as seen:
            structural_attention(**tensors, allowed=allowed, length_scaled=True, causal=causal).sum().backward()
        return seen.bytes

    assert largest(640) <= 4 * largest(160)


@pytest.mark.usefixtures("unchecked")
@both_paths
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": torch.zeros(2, 5, 4)}, r"q must have shape \[batch, head, query, dim\], but has \[2, 5, 4\]"),
        ({"v": torch.zeros(2, 3, 6, 6)}, r"v must .*key=7.*\[2, 3, 6, 6\]"),
        ({"query_binding": torch.zeros(2, 5, 5)}, r"query_binding must .*entity=4.*\[2, 5, 5\]"),
        ({"relations": torch.zeros(2, 2, 4, 3)}, r"relations must .*\[2, 2, 4, 3\]"),
        ({"strength": torch.zeros(2, 3)}, r"strength must have shape \[head=3, relation=2\]"),
        ({"allowed": torch.ones(2, 7, dtype=torch.bool)}, "allowed must .*query=5 or 1"),
        ({"allowed": torch.ones(5, 7)}, "allowed must have type torch.bool"),
        ({"sink": torch.zeros(2)}, "sink must .*head=3"),
        ({"threshold": 0.5}, "pass hard=True"),
        ({"threshold": -1.0, "hard": True}, "at least 0"),
    ],
)
def test_a_bad_argument_is_named(attend, change, message):
    with pytest.raises(InputError, match=message):
        attend(**inputs() | change)
