import pytest
import torch
from torch.testing import assert_close

from tensegra.errors import InputError
from tensegra.pretrained import StructuralTransformer

peft = pytest.importorskip("peft")

RELATIONS, CLOSE = ("left", "right"), {"atol": 1e-4, "rtol": 1e-4}


def lora(**options):
    """It changes the outputs from the start."""
    return peft.LoraConfig(
        **{"target_modules": ["c_attn"], "fan_in_fan_out": True, "init_lora_weights": False} | options
    )


def adapt(model, way, config):
    if way == "before":
        return StructuralTransformer(peft.get_peft_model(model, config), RELATIONS)
    model = StructuralTransformer(model, RELATIONS)
    if way == "inside":
        model.model = peft.get_peft_model(model.model, config)
    elif way == "add_adapter":
        model.model.add_adapter(config)
    else:
        peft.get_peft_model(model if way == "around" else model.model, config)
    return model


def assert_reloads(model, folder, text, structure):
    torch.nn.init.normal_(model.eval().strength, std=3)
    expected, names = model(**text, **structure).logits, list(model.state_dict())
    model.save_pretrained(folder)
    loaded = StructuralTransformer.from_pretrained(folder)
    assert_close(loaded(**text, **structure).logits, expected, **CLOSE)
    assert list(model.state_dict()) == names
    assert model(**text, **structure).logits.equal(expected)
    return loaded


@pytest.mark.parametrize("way", ["before", "inside", "in_place", "around", "add_adapter"])
def test_a_model_with_lora_saves_and_reloads(way, tiny, batch, tmp_path):
    base, (text, structure) = tiny("gpt2"), batch()
    plain = base(**text).logits
    model = adapt(base, way, lora())
    loaded = assert_reloads(model, tmp_path, text, structure)
    assert not torch.allclose(loaded(**text).logits, plain, atol=1e-2)
    tokens = model.generate(**text, **structure, max_new_tokens=4)
    assert tokens.equal(loaded.generate(**text, **structure, max_new_tokens=4))
    assert not tokens.equal(model.generate(**text, max_new_tokens=4))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["wte"]},
        {"target_modules": ["lm_head"]},
        {"modules_to_save": ["lm_head"]},
        {"use_dora": True},
    ],
)
def test_tied_embeddings_and_other_kinds_of_adapter_reload(options, tiny, batch, tmp_path):
    model = adapt(tiny("gpt2"), "before", lora(**options))
    for name, weight in model.named_parameters():
        if "modules_to_save" in name or "lora_embedding" in name:
            torch.nn.init.normal_(weight)
    assert_reloads(model, tmp_path, *batch())


def test_adapters_that_are_switched_off_are_not_merged(tiny, batch, tmp_path):
    model = adapt(tiny("gpt2"), "before", lora())
    with model.model.disable_adapter():
        assert_reloads(model, tmp_path, *batch())


def test_adapters_and_strengths_can_be_kept_apart(tiny, batch, tmp_path):
    (text, structure), base = batch(), tiny("gpt2")
    base.save_pretrained(tmp_path / "base")
    model = adapt(base, "before", lora()).eval()
    torch.nn.init.normal_(model.strength)
    model.save_pretrained(tmp_path / "strengths", base=False)
    model.model.save_pretrained(tmp_path / "lora")
    adapted = peft.PeftModel.from_pretrained(type(base).from_pretrained(tmp_path / "base"), tmp_path / "lora")
    loaded = StructuralTransformer.from_pretrained(tmp_path / "strengths", adapted)
    assert loaded(**text, **structure).logits.equal(model(**text, **structure).logits)
    with pytest.raises(InputError, match="PEFT's adapters alone"):
        StructuralTransformer.from_pretrained(tmp_path / "lora")


def test_what_cannot_work_says_why(tiny, tmp_path):
    prompted = peft.get_peft_model(tiny("gpt2"), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(InputError, match="prompt tuning"):
        StructuralTransformer(prompted, RELATIONS)
    activated = adapt(tiny("gpt2"), "before", lora(task_type="CAUSAL_LM", alora_invocation_tokens=[2]))
    with pytest.raises(InputError, match=r"cannot merge.*base=False"):
        activated.save_pretrained(tmp_path / "model")
    assert not (tmp_path / "model").exists()
