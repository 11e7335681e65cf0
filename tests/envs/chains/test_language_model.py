import json
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import tensegra
from tensegra.attention import RuntimeGraph
from tensegra.cli import main
from tensegra.envs.chains import ChainsConfig, ChainsTask, LanguageModel, LanguageModelConfig
from tensegra.envs.chains.language_model import GAIN
from tensegra.envs.chains.names import NAMES
from tensegra.envs.chains.task import RELATION
from tensegra.errors import InputError
from tensegra.rollout import Episodes

transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
QUESTION = ChainsTask().examples(Episodes.range(4)).inputs


def write_base(folder, names=NAMES):
    words = ["?", "\n", " to", *(f" {name}" for name in names)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r" \w+|\n"), "isolated")
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64, "initializer_range": 0.3}
    config = transformers.GPT2Config(vocab_size=len(words), bos_token_id=0, eos_token_id=0, **sizes)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_base(tmp_path_factory.mktemp("base"))


def build(base, binding="given", **options):
    return LanguageModel(
        ChainsTask.spec, LanguageModelConfig(base=str(base), revision=None, binding=binding, **options)
    )


@pytest.mark.parametrize(("graph", "restate"), [("bias", False), ("prompt", False), ("prompt", True)])
def test_a_walk_equals_whole_passes_of_a_model_with_merged_adapters(graph, restate, base):
    from tensegra.pretrained import StructuralTransformer, bind_names

    predictor = build(base, graph=graph, restate=restate, link=" to")
    for weight in predictor.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    walk, priors = predictor.predict(QUESTION), " ".join(predictor.contract.priors)
    assert ("written again" in priors, "exact match" in priors) == (restate, graph == "bias")

    twin = StructuralTransformer(transformers.GPT2LMHeadModel.from_pretrained(base), ["0"]).requires_grad_(False)
    twin.strength += GAIN * predictor.strength.detach() * (graph == "bias")
    maps = [part for block in twin.model.transformer.h for part in (block.attn.c_attn, block.attn.c_proj)]
    for part, update in zip(maps, predictor.updates, strict=True):
        part.weight += (update.down @ update.up).detach() / 16
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(base / "tokenizer.json"))
    text, names = predictor.texts(QUESTION)[0], [NAMES[name] for name in QUESTION.names[0]]
    edges = RuntimeGraph.from_edge_index(QUESTION.edges[0].T, torch.eye(8))
    for person, logits in zip(walk.people[0], walk.logits[0], strict=True):
        encoding = tokenizer([text], return_tensors="pt")
        expected = twin(encoding["input_ids"], graph=edges, binding=bind_names(encoding, [text], [names])).logits
        torch.testing.assert_close(logits, expected[0, -1, 3 + QUESTION.names[0]], atol=1e-4, rtol=1e-4)
        assert person == logits.argmax()
        text += f" {names[person]}\n" * restate + f" {names[person]} to"


def test_learned_bindings_equal_grounding_of_the_first_layer_s_states_in_whole_passes(base):
    from tensegra.pretrained import StructuralTransformer

    predictor = build(base, binding="learned", rank=0, link=" to")
    for weight in (predictor.strength, *predictor.grounding.parameters()):
        torch.nn.init.normal_(weight, std=0.5)
    walk, priors = predictor.predict(QUESTION), " ".join(predictor.contract.priors)
    assert "exact match" not in priors
    assert "PRIVILEGED" in " ".join(build(base, binding="given").contract.priors)

    twin = StructuralTransformer(transformers.GPT2LMHeadModel.from_pretrained(base), ["0"]).requires_grad_(False)
    twin.strength += GAIN * predictor.strength.detach()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(base / "tokenizer.json"))

    def read(texts):
        tokens = tokenizer(texts, return_tensors="pt")["input_ids"]
        return tokens, twin(tokens, output_hidden_states=True).hidden_states[1]

    text, names = predictor.texts(QUESTION)[0], [NAMES[name] for name in QUESTION.names[0]]
    keys = read([f"\n {name}" for name in names])[1][:, -1]
    edges, expected = RuntimeGraph.from_edge_index(QUESTION.edges[0].T, keys - keys.mean(0)), []
    for person in walk.people[0]:
        tokens, states = read([text])
        query, key = predictor.grounding(states - keys.mean(0), edges)
        expected.append(twin(tokens, graph=edges, binding=query, key_binding=key).logits[0, -1, 3 + QUESTION.names[0]])
        text += f" {names[person]} to"
    both = (walk.logits[0], torch.stack(expected))
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(logits.square().sum(), list(predictor.grounding.parameters())) for logits in both]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
    assert all(gradient.any() for gradient in gradients[0][2:])


def test_only_the_learned_binding_starts_aligned_and_the_prompt_has_none(base):
    for binding in ("learned", "unaligned"):
        grounding = build(base, binding=binding).grounding
        for role in (grounding.query_role, grounding.key_role):
            assert torch.equal(role.weight, grounding.entity.weight) == (binding == "learned")
    assert build(base, graph="prompt", binding="learned").grounding is None


def test_edges_reach_the_bias_arm_through_its_strengths_alone(base):
    other = replace(QUESTION, edges=QUESTION.edges.flip(-1))
    bias, prompt = build(base), build(base, graph="prompt")
    assert torch.equal(bias.predict(QUESTION).logits, bias.predict(other).logits)
    torch.nn.init.ones_(bias.strength)
    assert not torch.allclose(bias.predict(QUESTION).logits, bias.predict(other).logits)
    lines = [line.split() for line in prompt.texts(QUESTION)[0].splitlines() if line]
    people = [*QUESTION.edges[0].tolist(), [QUESTION.start[0]]]
    assert lines == [[NAMES[QUESTION.names[0, person]] for person in line] for line in people]


def test_arms_start_alike_whether_or_not_the_base_was_loaded_and_do_not_disturb_each_other(tmp_path):
    folder, arms = write_base(tmp_path), []
    for graph in ("bias", "prompt"):
        torch.manual_seed(3)
        arms.append(build(folder, graph=graph, binding="learned"))
    common = {name: arms[0].state_dict()[name] for name in arms[1].state_dict()}
    torch.testing.assert_close(common, arms[1].state_dict(), atol=0, rtol=0)
    before = arms[0].predict(QUESTION).logits
    for weight in arms[1].parameters():
        torch.nn.init.normal_(weight)
    arms[1].predict(QUESTION)
    assert torch.equal(arms[0].train().predict(QUESTION).logits, before)


def test_a_checkpoint_holds_trained_adapters_only_and_reloads(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brief = "trainer.steps=2 trainer.episodes=4 trainer.select_episodes=2 episodes=16"
    assert (
        main(f"train env=chains agent=language_model agent.base={base} agent.revision=null {brief} out=a".split()) == 0
    )
    weights = load_file("a/checkpoint/model.safetensors")
    assert {name.split(".")[0] for name in weights} == {"strength", "updates", "grounding"}
    assert all(weight.any() for weight in weights.values())
    assert main(["eval", "checkpoint=a/checkpoint", "episodes=16", "batch_size=5", "out=b"]) == 0
    first, again = (json.loads((tmp_path / out / "summary.json").read_text())["metrics"] for out in "ab")
    assert first == again
    assert main(["eval", "checkpoint=a/checkpoint", "env.hops=5", "env.edges=withheld", "episodes=2", "out=c"]) == 0


def test_mistakes_are_named(base, tmp_path):
    long = ChainsTask(ChainsConfig(hops=20)).examples(Episodes.range(1)).inputs
    for call, message in [
        (lambda: LanguageModelConfig(revision="main"), "40 hex digits"),
        (lambda: LanguageModelConfig(rank=-1), "rank"),
        (lambda: LanguageModel(replace(ChainsTask.spec, features=3)), "env=chains"),
        (lambda: LanguageModel(ChainsTask.spec, LanguageModelConfig(base=str(base))), "revision=null"),
        (lambda: build(tmp_path / "nothing"), "no tokenizer.json"),
        (lambda: build(write_base(tmp_path, NAMES[2:])), "no token of its own for the name Aaron"),
        (lambda: build(base, link="s").predict(QUESTION), "merge with a name"),
        (lambda: build(base, graph="prompt").predict(long), "reads at most 64"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_without_transformers_the_message_names_the_extra(base, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install .*\[hf\]"):
        build(base)


def test_the_audits_reach_the_frozen_model_and_find_the_layer_that_the_graph_biases(base):
    task, model = ChainsTask(), build(base)
    with torch.no_grad():
        model.strength[0] = 1
    heads = tensegra.audit("heads", task, model, episodes=32, method="zero").findings
    assert [name for name in heads.records if ".relation." in name] == [
        f"model.h.{layer}.attn.relation.{RELATION}" for layer in range(2)
    ]
    biased, unbiased = (heads.records[f"model.h.{layer}.attn.relation.{RELATION}"] for layer in range(2))
    assert unbiased["utility"].equal(heads.records["intact"]["utility"])
    assert not biased["utility"].equal(heads.records["intact"]["utility"])
    assert tensegra.audit("attribution", task, model, episodes=16, steps=1, sample=0).metrics["exact/top1"].mean > 0


def test_a_checkpoint_from_before_the_option_has_given_bindings(base, tmp_path):
    build(base, binding="given").save_pretrained(tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["agent"]["binding"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert LanguageModel.from_pretrained(tmp_path).config.binding == "given" != LanguageModelConfig().binding
