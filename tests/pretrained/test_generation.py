"""`generate`, against whole forward passes with no cache."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close
from transformers import CompileConfig, GenerationConfig, StaticCache

from tensegra.attention.shapes import Axes
from tensegra.batches import take
from tensegra.errors import InputError
from tensegra.pretrained.generation import CACHE

NEW = 5
DETAIL = {"max_new_tokens": NEW, "return_dict_in_generate": True, "output_logits": True, "output_scores": True}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def whole(model, sequences, text, structure, entity_tokens=None):
    """The logits of each generated token, from one pass over the finished sequences."""
    rows = torch.arange(3).repeat_interleave(len(sequences) // 3)
    mask = pad(text["attention_mask"][rows], (0, NEW), value=1)
    binding = pad(structure["binding"][rows], (0, 0, 0, NEW))
    if entity_tokens is not None:
        for row, prompt in enumerate(rows):
            for entity, token in enumerate(entity_tokens[prompt]):
                binding[row, -NEW:, entity] = sequences[row, -NEW:] == token
    inputs = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0), "use_cache": False}
    return model(sequences, **inputs, graph=take(structure["graph"], rows), binding=binding).logits[:, -NEW - 1 : -1]


def likely_tokens(model, text, structure):
    """For each prompt, four tokens that the model tends to generate, so that binding them matters."""
    logits = torch.stack(model.generate(**text, **structure, **DETAIL).logits)
    return logits.softmax(-1).sum(0).topk(4).indices


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"prefill_chunk_size": 4},
        {"guidance_scale": 1.0},
        {"do_sample": True, "num_return_sequences": 2},
    ],
    ids=lambda options: next(iter(options), "greedy"),
)
def test_each_step_equals_a_whole_pass(kind, options, biased, batch):
    model, (text, structure) = biased(kind), batch()
    out = model.generate(**text, **structure, **options, **DETAIL)
    assert_close(torch.stack(out.logits, 1), whole(model, out.sequences, text, structure), **CLOSE)


@pytest.mark.parametrize("cache", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral"])
def test_generated_tokens_bind_to_their_entities_on_request(kind, cache, biased, batch):
    model, (text, structure) = biased(kind), batch()
    tokens = likely_tokens(model, text, structure)
    out = model.generate(**text, **structure, entity_tokens=tokens, **cache, **DETAIL)
    logits = torch.stack(out.logits, 1)
    assert_close(logits, whole(model, out.sequences, text, structure, tokens), **CLOSE)
    assert not torch.allclose(logits, whole(model, out.sequences, text, structure), atol=1e-2)


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_beams_score_is_its_log_probability(kind, bound, biased, batch):
    model, (text, structure) = biased(kind), batch()
    tokens = likely_tokens(model, text, structure) if bound else None
    options = {"num_beams": 4, "num_return_sequences": 3, "length_penalty": 0.0, "entity_tokens": tokens, **DETAIL}
    out = model.generate(**text, **structure, **options)
    chosen = (
        whole(model, out.sequences, text, structure, tokens).log_softmax(-1).gather(2, out.sequences[:, -NEW:, None])
    )
    assert_close(out.sequences_scores, chosen.sum((1, 2)), **CLOSE)
    for cache in ({"use_cache": False}, {"cache_implementation": "static"}):
        assert torch.equal(model.generate(**text, **structure, **options, **cache).sequences, out.sequences)


@pytest.fixture
def tracer(monkeypatch, unchecked):
    """A backend for `torch.compile` that generates no code, and lists its graphs."""

    def backend(graph, inputs, **options):
        backend.graphs.append(graph)
        return graph.forward

    backend.graphs = []
    for name, method in vars(Axes).items():
        if inspect.isfunction(method):
            monkeypatch.setattr(Axes, name, inspect.unwrap(method))
    yield backend
    torch.compiler.reset()


def test_one_compiled_graph_serves_every_step_with_a_static_cache(biased, batch, tracer):
    model, (text, structure) = biased("llama", num_hidden_layers=1), batch()
    tokens = likely_tokens(model, text, structure)
    config = CompileConfig(fullgraph=True, backend=tracer, mode=None)
    config._compile_all_devices = True  # transformers compiles only on an accelerator.
    options = {"cache_implementation": "static", "compile_config": config, "entity_tokens": tokens}
    out = model.generate(**text, **structure, **options, **DETAIL)
    assert len(tracer.graphs) == 1
    assert_close(torch.stack(out.logits, 1), whole(model, out.sequences, text, structure, tokens), **CLOSE)


@torch.no_grad()
def test_a_decoding_loop_of_ones_own_compiles_whole(biased, batch, tracer):
    model, (text, structure) = biased("llama", num_hidden_layers=1), batch()
    tokens, cache = text["input_ids"], {CACHE: StaticCache(model.model.config, max_cache_len=8)}
    model(tokens[:, :3], graph=structure["graph"], binding=structure["binding"][:, :3], **cache)
    step = torch.compile(model, fullgraph=True, backend=tracer)
    logits = [step(tokens[:, at : at + 1].clone(), **structure, **cache).logits for at in range(3, 6)]
    assert len(tracer.graphs) == 1
    assert_close(torch.cat(logits, 1), model(tokens, **structure).logits[:, 3:], **CLOSE)
    with pytest.raises(InputError, match="token=7"):
        model(tokens[:, :1], **structure, **cache)


def test_a_prompt_alone_equals_itself_in_a_padded_batch(biased, batch):
    model, (text, structure) = biased("gpt2"), batch()
    together = torch.stack(model.generate(**text, **structure, **DETAIL).logits)
    second = {"graph": take(structure["graph"], torch.tensor([1])), "binding": structure["binding"][1:2, 2:]}
    alone = model.generate(text["input_ids"][1:2, 2:], **second, **DETAIL)
    assert_close(torch.stack(alone.logits), together[:, 1:2], **CLOSE)


def test_a_models_own_cache_setting_holds_and_its_prompt_can_be_given_as_inputs(biased, batch):
    model, (text, structure) = biased("llama"), batch()
    options = {**structure, "entity_tokens": likely_tokens(model, text, structure), "max_new_tokens": NEW}
    expected = model.generate(**text, **options)
    model.model.generation_config.cache_implementation = "static"
    prompt = {"inputs": text["input_ids"], "attention_mask": text["attention_mask"]}
    assert torch.equal(model.generate(**prompt, **options), expected)


def test_a_cache_of_ones_own_continues_a_text(biased, batch):
    model, (text, structure) = biased("llama"), batch()
    tokens, (graph, binding) = text["input_ids"], structure.values()
    cache = model(tokens[:, :4], graph=graph, binding=binding[:, :4], use_cache=True)[CACHE]
    with pytest.raises(InputError, match="token=6"):
        model(tokens[:, 4:], graph=graph, binding=binding[:, 4:], **{CACHE: cache})
    rest = model(tokens[:, 4:], **structure, **{CACHE: cache}).logits
    assert_close(rest, model(tokens, **structure).logits[:, 4:], **CLOSE)


def test_the_graph_reaches_neither_another_thread_nor_a_later_call(biased, batch):
    model, (text, structure) = biased("llama"), batch()
    expected, seen = model(**text).logits, []

    def interrupt(tokens, scores):
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(lambda: model(**text).logits).result())
        raise TimeoutError

    with pytest.raises(TimeoutError):
        model.generate(**text, **structure, logits_processor=[interrupt], max_new_tokens=2)
    assert_close([*seen, model(**text).logits], [expected, expected])


def test_what_would_bind_the_wrong_tokens_is_refused(biased, batch):
    model, (text, structure) = biased("gpt2"), batch()
    tokens = torch.arange(4)[None]
    for options, message in [
        ({**structure, "guidance_scale": 2.0}, "guidance_scale"),
        ({"entity_tokens": tokens}, "needs a graph"),
        ({**structure, "entity_tokens": tokens[:, :3]}, "entity_tokens must have shape"),
    ]:
        with pytest.raises(InputError, match=message):
            model.generate(**text, **options, max_new_tokens=1)
    model.model.generation_config.guidance_scale = 2.0
    with pytest.raises(InputError, match="guidance_scale"):
        model.generate(**text, **structure, generation_config=GenerationConfig(max_new_tokens=1))
    with pytest.raises(InputError, match="cannot generate"):
        biased("distilbert").generate(**text, **structure)
