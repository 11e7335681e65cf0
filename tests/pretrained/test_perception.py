from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer
from transformers.models.roberta.modeling_roberta import RobertaIntermediate

from tensegra.agents import WorkspaceAgent, WorkspaceConfig
from tensegra.attention import RuntimeGraph
from tensegra.batches import CPU, concatenate, take
from tensegra.errors import InputError
from tensegra.pretrained import PerceptionConfig, PretrainedPerception
from tensegra.pretrained.mentions import tokenise
from tensegra.rollout import Episodes, Observation, Spec, values
from tensegra.rollout.loop import context_at

SPEC = Spec(features=2, operations=("rest", "eat"), relations=("next",), gated=True, bound=True)
TEXTS = ["ann has 12 pears and eats 3", "bob had 7 figs"]
SPANS = [[(8, 10), (26, 27), (0, 0)], [(8, 9), (0, 3), (0, 0)]]
KINDS = ["roberta", "distilbert", "gpt2", "llama", "t5", "bart"]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def shown(texts=TEXTS, spans=SPANS, edges=((0, 0, 1), (1, 0, 1))):
    spans = torch.tensor(spans)
    batch, rows = spans.shape[:2]
    relations = torch.zeros(batch, 1, rows, rows)
    for episode, source, target in edges:
        relations[episode, 0, source, target] = 1
    graph = RuntimeGraph.from_dense(relations, torch.zeros(batch, rows, 0), relation_names=SPEC.relations)
    present, text = torch.ones(batch, rows, dtype=torch.bool), np.array(texts, dtype=object)
    return Observation(torch.ones(batch, rows, 2), present, graph=graph, text=text, spans=spans)


def part_of(model, **options):
    torch.manual_seed(0)
    return PretrainedPerception(SPEC, 8, PerceptionConfig(model, **{"precision": "float32", **options})).eval()


def states_of(part):
    tokens, _ = tokenise(part.backbone.base, TEXTS, SPANS, mask=False)
    return part.backbone.run(tokens, CPU, part._weights(), None, dropout=False)


def expected_states(model, layer):
    whole, tokenizer = AutoModel.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    encoder = whole.get_encoder() if whole.config.is_encoder_decoder else whole
    outputs = (encoder(torch.tensor([tokenizer.encode(text)]), output_hidden_states=True) for text in TEXTS)
    return torch.cat([output.hidden_states[layer][0] for output in outputs])


def count_runs(part):
    """By layer, how many texts its first projection has been given."""
    runs = [0] * len(part.backbone.layers)

    def note(number, module, args):
        runs[number] += len(args[0])

    for number, layer in enumerate(part.backbone.layers):
        next(m for m in layer.modules() if isinstance(m, torch.nn.Linear)).register_forward_pre_hook(
            partial(note, number)
        )
    return runs


def jolt(agent):
    for weight in agent.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return agent


def act(agent, observation, memory=None):
    return agent.act(observation, memory, context_at(Episodes.range(len(observation.present)), 0, CPU, explore=False))


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_of_tuning_starts_from_the_models_own_states(kind, folder):
    model = folder(kind)
    for layer in (3, 4):
        expected = expected_states(model, layer)
        for options in ({}, {"tuned": 1}, {"tuned": "all"}, {"lora": 2}, {"lora": 2, "tuned": 2}, {"biased": 2}):
            assert_close(states_of(part_of(model, layer=layer, **options)), expected, **CLOSE)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{"tuned": 2}, {"tuned": 2, "lora": 2, "biased": 1}], ids=["weights", "lora"])
def test_what_is_tuned_gets_gradients_and_leaves_the_shared_model_alone(kind, options, folder):
    model = folder(kind)
    before = states_of(part_of(model))
    part = jolt(part_of(model, reader=1, **options)).train()
    part(shown(edges=[(0, 1, 0)])).square().sum().backward()
    assert all(weight.grad is not None for name, weight in part.named_parameters() if "verdicts" not in name)
    assert all("/2/" in name or "/3/" in name for name in part.tuned)
    assert part.strength is None or part.strength.grad.any()
    assert not torch.allclose(states_of(part), before, atol=1e-3)
    assert_close(states_of(part_of(model, tuned="all")), before, **CLOSE)


def test_a_tuned_weights_gradient_is_the_models_own_at_the_tuned_rate(folder):
    model = folder("roberta")
    part, plain = part_of(model, tuned=1, tuned_rate=0.5), AutoModel.from_pretrained(model)
    states_of(part)[:, 0].sum().backward()
    for text in TEXTS:
        plain(torch.tensor([part.backbone.base.tokenizer.encode(text)]))[0][..., 0].sum().backward()
    for name, change in part.tuned.items():
        assert_close(change.grad, 0.5 * plain.get_parameter(name.replace("/", ".")).grad, **CLOSE)


def test_frozen_layers_run_once_a_text_and_those_above_never(folder):
    part = part_of(folder("roberta"), layer=3, tuned=1, mask_spans=True)
    runs = count_runs(part)
    first = part(shown())
    other_numbers = shown(["ann has 99 pears and eats 5", "ann had 1 figs"])
    assert_close(part(other_numbers), first)
    assert runs == [2, 2, 4, 0]


def test_a_span_is_pooled_over_its_tokens_and_masks_may_overlap(folder):
    base = part_of(folder("roberta")).backbone.base
    spans = [[(8, 10), (9, 16), (26, 27), (0, 0)]]
    tokens, binding = tokenise(base, TEXTS[:1], spans, mask=False)
    assert [row.nonzero()[:, 0].tolist() for row in binding[0].T] == [[2, 3], [3, 4], [7], []]
    tokens, binding = tokenise(base, TEXTS[:1], spans, mask=True)
    assert base.tokenizer.decode(tokens[0]) == "ann has <mask> and eats <mask>"
    assert [row.nonzero()[:, 0].tolist() for row in binding[0].T] == [[2], [2], [5], []]


@pytest.mark.parametrize("kind", ["roberta", "gpt2"])
def test_an_episode_is_read_alike_in_any_batch(kind, folder):
    part = jolt(part_of(folder(kind), reader=2, tuned=1, biased=1, mask_spans=True))
    observation = shown([*TEXTS, ""], [*SPANS, [(0, 0)] * 3])
    alone = [part(take(observation, torch.tensor([row]))) for row in range(3)]
    assert_close(part(observation), torch.cat(alone), **CLOSE)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layer", [3, 4])
def test_a_biased_top_layer_trains_on_its_bound_tokens_alone_as_it_would_on_all(kind, layer, folder):
    part, found = jolt(part_of(folder(kind), layer=layer, biased=1, reader=1)), []
    assert part.backbone.shortcut
    for part.backbone.shortcut in (True, False):
        tokens = part(shown(edges=[(0, 1, 0), (1, 0, 1)]))
        found.append((tokens, *torch.autograd.grad(tokens.square().sum(), part.strength)))
        found.append(part(shown(spans=[[(0, 0)] * 3] * 2)))
    assert found[0][1].any()
    assert_close(found[:2], found[2:], **CLOSE)


def test_a_layer_that_mixes_tokens_after_its_attention_is_run_whole(folder, monkeypatch):
    monkeypatch.setattr(RobertaIntermediate, "forward", lambda self, states: self.dense(states).cumsum(1))
    assert not part_of(folder("roberta"), biased=1).backbone.shortcut


def test_a_bias_that_has_learned_nothing_changes_nothing_in_training(folder):
    model, found = folder("roberta"), []
    for biased in (0, 1, 2):
        part = part_of(model, biased=biased, dropout=0.3).train()
        torch.manual_seed(0)
        found.append(part(shown()))
    assert_close(found[1:], found[:1] * 2, **CLOSE)


def test_bfloat16_is_close_to_float32(folder, monkeypatch):
    monkeypatch.setattr("tensegra.pretrained.backbone._has_bfloat16", lambda device: True)
    model = folder("roberta", initializer_range=0.1)
    for options in ({}, {"tuned": 1, "biased": 1}, {"lora": 2}):
        rounded, exact = (part_of(model, precision=precision, **options) for precision in ("auto", "float32"))
        assert 0 < (rounded(shown()) - exact(shown())).abs().max() < 0.1
        rounded.train()(shown()).square().sum().backward()
        assert all(weight.grad.isfinite().all() for weight in rounded.tuned.values())


@torch.no_grad()
def test_an_agent_reads_once_an_episode_and_again_where_the_biasing_edges_change(folder):
    options = {"model": folder("roberta"), "biased": 1, "precision": "float32"}
    agent = jolt(WorkspaceAgent(SPEC, WorkspaceConfig(width=8, perception=options))).eval()
    runs = count_runs(agent.perception)
    first = act(agent, shown())
    # A new candidate with no span, and an edge from it, change nothing in the text.
    grown = [[*row, (0, 0)] for row in SPANS]
    reading = agent.perception.prepare(
        shown(spans=grown, edges=[(0, 0, 1), (1, 0, 1), (0, 3, 0)]), first.memory.reading
    )
    second = act(agent, shown(), first.memory)
    assert runs == [2, 2, 2, 2]
    assert reading.pooled.shape[1] == 4
    assert (second.flops < first.flops / 10).all()

    rewired = shown(edges=[(0, 0, 1)])
    third = act(agent, rewired, second.memory).memory.reading
    assert runs == [2, 2, 2, 3]
    assert third.flops.bool().tolist() == [False, True]
    assert_close(third.pooled, agent.perception.prepare(rewired, None).pooled, **CLOSE)
    assert not torch.allclose(third.pooled[1], first.memory.reading.pooled[1], atol=1e-3)


def test_other_text_or_a_cut_gradient_is_read_again(folder):
    part = part_of(folder("roberta"))
    first, other = part.prepare(shown(), None), shown([TEXTS[0], "bob has 7 figs"])
    assert_close(part.prepare(other, first).summary, part.prepare(other, None).summary)
    assert part.prepare(shown(), replace(first, summary=first.summary.detach())).summary.requires_grad


def test_text_goes_with_its_episode():
    observation, other = replace(shown(), graph=None), replace(shown(["a" * 30, "b" * 30]), graph=None)
    assert take(observation, torch.tensor([1, 1])).text.tolist() == [TEXTS[1]] * 2
    assert concatenate([observation, other]).text.tolist() == [*TEXTS, *other.text]
    assert values.mixed(torch.tensor([False, True]), other, observation).text.tolist() == [TEXTS[0], "b" * 30]


@pytest.mark.parametrize("options", [{}, {"tuned": 1, "biased": 1}, {"lora": 2}], ids=str)
def test_a_checkpoint_holds_what_was_trained_and_names_the_rest(options, folder, tmp_path, monkeypatch):
    model = folder("roberta")
    monkeypatch.chdir(tmp_path)
    agent = WorkspaceAgent(SPEC, WorkspaceConfig(width=8, perception={"model": "roberta", **options}))
    jolt(agent).eval().save_pretrained(tmp_path / "saved")
    stored = load_file(tmp_path / "saved/model.safetensors")
    assert stored.keys() - dict(agent.named_parameters()).keys() == {"perception.revision"}
    assert all(weight.requires_grad for weight in agent.parameters())
    assert all("/3/" in name or "lora" in name for name in stored if "/" in name)
    monkeypatch.chdir(tmp_path / "saved")
    loaded = WorkspaceAgent.from_pretrained(tmp_path / "saved")
    assert loaded.perception(shown()).equal(agent.perception(shown()))

    folder("roberta")
    with pytest.raises(InputError, match="has changed"):
        WorkspaceAgent.from_pretrained(tmp_path / "saved")
    with pytest.raises(InputError, match="trained on another"):
        WorkspaceAgent(SPEC, WorkspaceConfig(width=8, perception={"model": model, **options})).load_state_dict(
            agent.state_dict()
        )


def test_a_part_that_comes_ready_built_is_saved_too(folder, tmp_path):
    agent = WorkspaceAgent(SPEC, WorkspaceConfig(width=8), perception=jolt(part_of(folder("gpt2"), lora=2))).eval()
    agent.save_pretrained(tmp_path / "saved")
    assert WorkspaceAgent.from_pretrained(tmp_path / "saved").perception(shown()).equal(agent.perception(shown()))


def test_mistakes_are_named(folder):
    model = folder("roberta")
    for options, message in [
        ({"layer": 5}, "has 4 layers"),
        ({"layer": 2, "tuned": 3}, "3 cannot be tuned"),
        ({"tuned": "all", "biased": 5}, "5 cannot be biased"),
        ({"tuned": -1}, "tuned must be"),
    ]:
        with pytest.raises(InputError, match=message):
            part_of(model, **options)
    with pytest.raises(InputError, match="one state a token"):
        part_of(folder("longformer"), tuned=1)
    with pytest.raises(InputError, match="entities are its candidates"):
        PretrainedPerception(replace(SPEC, bound=False), 8, PerceptionConfig(model, biased=1))
    part = part_of(model)
    part(shown(["ann " * 16, "bob " * 16]))
    for observation, message in [
        (shown([TEXTS[0], "bob " * 17]), r"'bob bob .* has 17 tokens, and .* reads at most 16"),
        (shown([TEXTS[0], "bob " * 10**6]), "4,000,000 characters"),
        (shown([TEXTS[0], "bob"]), r"span \(8, 9\) is not within"),
        (shown([TEXTS[0], None]), "must hold strings"),
        (replace(shown(), text=None), "shows no text"),
        (replace(shown(), text=TEXTS), "NumPy array of 2 strings"),
        (replace(shown(), spans=torch.zeros(2, 2)), "spans must be integers"),
    ]:
        with pytest.raises(InputError, match=message):
            part(observation)


def test_a_model_with_no_list_of_layers_is_used_whole(folder):
    model = folder("albert")
    for options in ({}, {"tuned": "all"}, {"lora": 2}):
        assert_close(states_of(part_of(model, **options)), expected_states(model, 4), **CLOSE)
    with pytest.raises(InputError, match="no list of layers"):
        part_of(model, tuned=1)
