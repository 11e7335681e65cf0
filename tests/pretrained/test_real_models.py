"""Published models, if they are in the Hub's cache already: `hf download NAME` puts one there. No test downloads."""

from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from tensegra.attention import RuntimeGraph
from tensegra.pretrained import PerceptionConfig, PretrainedPerception, StructuralTransformer, bind_names
from tensegra.rollout import Observation, Spec

ROBERTA, MINILM = "FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"
GPT2, T5 = "distilbert/distilgpt2", "google-t5/t5-small"


def downloaded(name):
    files = [try_to_load_from_cache(name, file) for file in ("config.json", "tokenizer.json", "model.safetensors")]
    if not all(isinstance(file, str) for file in files):
        pytest.skip(f"{name} is not downloaded")
    return Path(files[0]).parent


@pytest.mark.parametrize("name", [ROBERTA, GPT2, T5])
def test_a_masked_span_is_read_alike_whatever_it_held(name):
    config = PerceptionConfig(
        name, downloaded(name).name, layer=2, tuned=1, lora=2, mask_spans=True, precision="float32"
    )
    part = PretrainedPerception(Spec(features=1, operations=("rest",)), 8, config).eval()
    text = np.array(["Zoë paid $1,200 today.", "Zoë paid $7 today.", "Zoë owed $7 today."], dtype=object)
    spans = torch.tensor([[[10, 15]], [[10, 11]], [[10, 11]]])
    observation = Observation(torch.ones(3, 1, 1), torch.ones(3, 1, dtype=torch.bool), text=text, spans=spans)
    large, small, other = part.prepare(observation, None).pooled
    torch.testing.assert_close(large, small, atol=1e-4, rtol=1e-4)
    assert (small - other).abs().max() > 1e-2


@pytest.mark.parametrize("name", [GPT2, "distilbert/distilbert-base-uncased", "HuggingFaceTB/SmolLM2-135M"])
@torch.no_grad()
def test_zero_strength_gives_the_original_and_another_does_not(name):
    folder = downloaded(name)
    tokenizer, original = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder, dtype=torch.float32)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts, names = ["Ann met Wojciech.", "Wojciech, Ann"], ["Ann", "Wojciech"]
    text = tokenizer(texts, padding=True, return_tensors="pt")
    binding = bind_names(text, texts, [names, names])
    assert tokenizer.decode(text["input_ids"][0, binding[0, :, 1] > 0]).strip().lower() == "wojciech"

    original.set_attn_implementation("eager")
    output = original(**text, output_attentions=True)
    expected, eager = output.last_hidden_state, output.attentions
    graph = RuntimeGraph.from_edge_index(torch.tensor([[1], [0]]), torch.eye(2))
    model = StructuralTransformer(original, graph.relation_names)
    same = model(**text, graph=graph, binding=binding).last_hidden_state
    torch.testing.assert_close(same, expected, atol=1e-3, rtol=1e-4)
    weights = model(**text, graph=graph, binding=binding, output_attentions=True).attentions
    torch.testing.assert_close(weights, eager, atol=1e-3, rtol=0)
    model.strength.fill_(5)
    assert (model(**text, graph=graph, binding=binding).last_hidden_state - expected).abs().max() > 0.1


@pytest.mark.parametrize(("name", "lora"), [(MINILM, 0), (ROBERTA, 0), (GPT2, 0), (GPT2, 2), (T5, 0), (T5, 2)])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@torch.no_grad()
def test_the_bias_installs_generates_with_a_static_cache_and_reloads(name, lora, tmp_path):
    folder, kind = downloaded(name), {GPT2: AutoModelForCausalLM, T5: AutoModelForSeq2SeqLM}.get(name, AutoModel)
    tokenizer, base = AutoTokenizer.from_pretrained(folder), kind.from_pretrained(folder, dtype=torch.float32)
    if name == T5 and not base._supports_sdpa:
        pytest.skip("this release of transformers gives T5 an attention of its own")
    if lora:
        peft = pytest.importorskip("peft")
        base = peft.get_peft_model(base, peft.LoraConfig(r=lora, lora_alpha=1, init_lora_weights=False)).eval()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts, names = ["translate English to German: Ann met Bob, and then", "Ann and Bob thanked"], ["Ann", "Bob"]
    text = tokenizer(texts, padding=True, padding_side="left" if name == GPT2 else "right", return_tensors="pt")
    graph = RuntimeGraph.from_edge_index(torch.tensor([[1], [0]]), torch.eye(2))
    structure = {"graph": graph, "binding": bind_names(text, texts, [names, names])}
    inputs = {**text, "decoder_input_ids": torch.tensor([[0, 6206]] * 2)} if name == T5 else text
    real = slice(None) if name == T5 else text["attention_mask"].bool()

    original, model = base(**inputs)[0][real], StructuralTransformer(base, graph.relation_names)
    torch.testing.assert_close(model(**inputs, **structure)[0][real], original, atol=1e-3, rtol=1e-4)
    model.strength.fill_(5)
    biased = model(**inputs, **structure)[0][real]
    assert (biased - original).abs().max() > 0.1
    model.save_pretrained(tmp_path / "saved")
    loaded = StructuralTransformer.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(loaded(**inputs, **structure)[0][real], biased, atol=1e-3, rtol=1e-4)
    if name in (GPT2, T5):
        entity_tokens = torch.tensor([[tokenizer.encode(f" {one}", add_special_tokens=False)[-1] for one in names]])
        options = {**text, "max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
        structure["entity_tokens"] = entity_tokens
        expected = model.generate(**options, **structure, use_cache=False).logits
        assert (torch.stack(expected) - torch.stack(model.generate(**options).logits)).abs().max() > 0.1
        for one in (model, loaded):
            static = one.generate(**options, **structure, cache_implementation="static").logits
            torch.testing.assert_close(static, expected, atol=1e-3, rtol=1e-4)
