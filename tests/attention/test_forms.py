from itertools import product

import pytest
import torch
from torch.backends.cuda import cudnn_sdp_enabled
from torch.nn.attention import SDPBackend, sdpa_kernel

from tensegra.attention.forms import Call, Form, costs, folded_widths, without_cudnn_attention


def call(tokens, entities, heads=4, relations=8, **others):
    return Call(heads, tokens, tokens, 64, 64, entities, relations)._replace(**others)


@pytest.mark.parametrize(
    ("sizes", "form"),
    [
        (call(16, 4), Form.EXPLICIT),
        (call(2048, 32), Form.TILED),
        (call(512, 512), Form.TILED),
        (call(512, 256, heads=12, relations=1), Form.EXPLICIT),
        (call(2048, 32, itemsize=8), Form.FOLDED),
        (call(16, 4, itemsize=2), Form.FOLDED),
        (call(16, 4, device="mps"), Form.FOLDED),
        (call(2048, 32, device="cuda", itemsize=2), Form.FOLDED),
        (call(512, 32, device="cuda", itemsize=2), Form.FOLDED),
        (call(2048, 512, heads=12, relations=2, device="cuda", itemsize=2), Form.EXPLICIT),
        (call(2048, 512, heads=12, relations=2, device="cuda"), Form.EXPLICIT),
        (call(8192, 512, heads=12, relations=2, device="cuda"), Form.FOLDED),
        (call(2048, 32, queries=1, device="cuda", itemsize=2), Form.EXPLICIT),
    ],
    ids=str,
)
def test_the_cheapest_form(sizes, form):
    found = costs(sizes)
    assert min(found, key=found.get) is form


def test_no_device_holds_the_logits_of_many_tokens():
    for device, itemsize in product(("cpu", "cuda"), (2, 4, 8)):
        assert Form.EXPLICIT not in costs(call(4 * (64 + 512) + 1, 512, device=device, itemsize=itemsize))


@pytest.mark.parametrize(
    ("sizes", "widths"),
    [
        (call(9, 300), (368, 368)),
        (call(9, 30, device="cuda", itemsize=2), (96, 96)),
        (call(9, 140, device="cuda", itemsize=2), (256, 256)),
        (call(9, 192, device="cuda", itemsize=2), (256, 256)),
        (call(9, 193, device="cuda", itemsize=2), (264, 64)),
        (call(9, 30, device="cuda", itemsize=2, masked=True), (96, 64)),
        (call(9, 30, device="cuda", value=3), (96, 8)),
    ],
    ids=str,
)
def test_values_are_widened_only_for_a_kernel_that_needs_it(sizes, widths):
    assert folded_widths(sizes) == widths


def test_cudnn_is_kept_out_for_a_while_unless_it_was_asked_for():
    card = torch.device("cuda")
    with without_cudnn_attention(card):
        with without_cudnn_attention(card):
            pass
        assert not cudnn_sdp_enabled()
    assert cudnn_sdp_enabled()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), without_cudnn_attention(card):
        assert cudnn_sdp_enabled()
