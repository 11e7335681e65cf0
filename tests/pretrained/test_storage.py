import json
from copy import deepcopy

import pytest
import torch
from safetensors.torch import load_file, save_file

from tensegra.errors import InputError
from tensegra.pretrained import StructuralTransformer


def edit(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


@pytest.mark.parametrize("kind", ["gpt2", "distilbert", "llama"])
def test_a_saved_model_reloads_exactly(kind, biased, batch, tmp_path):
    model, (text, structure) = biased(kind), batch()
    model.save_pretrained(tmp_path)
    assert {file.suffix for file in tmp_path.rglob("*.*")} == {".json", ".safetensors"}
    loaded = StructuralTransformer.from_pretrained(tmp_path)
    assert torch.equal(loaded(**text, **structure).logits, model(**text, **structure).logits)
    plain = type(model.model).from_pretrained(tmp_path / "base")
    assert plain.config._attn_implementation == "sdpa"
    assert torch.equal(plain(**text).logits, model(**text).logits)


def test_shards_the_type_and_generation_defaults_survive(biased, batch, tmp_path):
    model, (text, structure) = biased("llama"), batch()
    model.model.bfloat16().generation_config.max_new_tokens = 3
    model.save_pretrained(tmp_path)
    (tmp_path / "base/model.safetensors").unlink()
    model.model.save_pretrained(tmp_path / "base", max_shard_size=2000)
    loaded = StructuralTransformer.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert loaded.generate(**text, **structure).shape == (3, 9)


def test_strengths_alone_go_on_a_frozen_base(tiny, batch, tmp_path):
    base, (text, structure) = tiny("llama"), batch()
    model = StructuralTransformer(deepcopy(base), ["left", "right"])
    torch.nn.init.normal_(model.strength)
    model.save_pretrained(tmp_path, base=False)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["strengths.safetensors", "structure.json"]
    loaded = StructuralTransformer.from_pretrained(tmp_path, base)
    assert torch.equal(loaded(**text, **structure).logits, model(**text, **structure).logits)
    for other, message in [
        (None, "strengths alone"),
        (tiny("gpt2"), "for a llama model, not for gpt2"),
        (tiny("llama", num_hidden_layers=1), r"\[2, 4, 2\], but this model needs \[1, 4, 2\]"),
    ]:
        with pytest.raises(InputError, match=message):
            StructuralTransformer.from_pretrained(tmp_path, other)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: edit(at / "structure.json", format=2), "upgrade"),
        (lambda at: (at / "structure.json").unlink(), "is missing"),
        (lambda at: (at / "strengths.safetensors").write_bytes(b"cut"), "corrupt"),
        (lambda at: save_file({"strength": torch.tensor(torch.nan)}, at / "strengths.safetensors"), "finite"),
        (lambda at: edit(at / "base/config.json", architectures=["pipeline"]), "does not ship"),
        (lambda at: edit(at / "base/config.json", model_type="mine", auto_map={"AutoModel": "a.B"}), "does not ship"),
        (lambda at: edit(at / "base/config.json", n_layer=3), "missing or misshapen"),
        (lambda at: edit(at / "base/config.json", vocab_size=30), "missing or misshapen"),
        (lambda at: edit(at / "base/config.json", n_layer="many"), "config.json"),
    ],
)
def test_a_damaged_folder_is_named(damage, message, biased, tmp_path):
    biased("gpt2").save_pretrained(tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=message):
        StructuralTransformer.from_pretrained(tmp_path)


def test_a_config_can_choose_neither_a_kernel_nor_a_pickle(biased, tmp_path):
    biased("gpt2").save_pretrained(tmp_path)
    base = tmp_path / "base"
    torch.save(load_file(base / "model.safetensors"), base / "pytorch_model.bin")
    edit(base / "config.json", attn_implementation="unknown", _attn_implementation="unknown")
    assert StructuralTransformer.from_pretrained(tmp_path).strength.abs().min() > 0
    (base / "model.safetensors").unlink()
    with pytest.raises(InputError, match="safetensors only"):
        StructuralTransformer.from_pretrained(tmp_path)
    index = {"weight_map": {"transformer.wte.weight": "pytorch_model.bin"}}
    (base / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="corrupt"):
        StructuralTransformer.from_pretrained(tmp_path)
