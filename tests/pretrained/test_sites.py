"""Sites inside a Hugging Face model."""

import pytest
import torch
from torch.testing import assert_close

from tensegra.rollout import Recording, Tap, at, inner_sites, intervene


def zero(value, moment):
    return value * 0


def named(model, suffix):
    return [name for name, part in inner_sites(model).items() if isinstance(part, Tap) and name.endswith(suffix)]


@pytest.fixture(params=["gpt2", "llama", "roberta", "t5"])
def case(request, biased, batch):
    model, (text, structure) = biased(request.param), batch("right")
    extra = {"decoder_input_ids": text["input_ids"]} if request.param == "t5" else {}
    return model, lambda **changes: model(**text, **extra, **(structure | changes)).logits


@torch.no_grad()
def test_reading_every_pattern_and_head_changes_nothing(case):
    model, run = case
    seen, expected = {name: Recording() for name in named(model, "pattern") + named(model, "head_output")}, run()
    with intervene(model, seen):
        assert_close(run(), expected, atol=1e-4, rtol=1e-4)
    assert_close(seen[named(model, "pattern")[0]][0, 0].sum(-1), torch.ones(1, 6, 4))


@torch.no_grad()
def test_a_zero_bias_is_a_zero_strength(case):
    model, run = case
    intact = run()
    with intervene(model, {named(model, "relation_bias")[0]: at(zero, relations="right")}):
        found = run()
    model.strength[0, :, 1] = 0
    assert_close(found, run(), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(found, intact, atol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("structure", [{}, {"graph": None, "binding": None}], ids=["biased", "plain"])
def test_a_head_is_silenced_alike_at_its_pattern_and_its_output(case, structure):
    (model, run), found = case, []
    for suffix in ("pattern", "head_output"):
        with intervene(model, {named(model, suffix)[0]: at(zero, heads=2)}):
            found.append(run(**structure))
    assert_close(*found, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(found[0], run(**structure), atol=1e-3)
