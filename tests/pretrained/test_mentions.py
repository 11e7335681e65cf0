"""A binding is checked by decoding the tokens that it picks."""

import unicodedata

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from tensegra.errors import InputError
from tensegra.pretrained import bind_names, bind_spans


@pytest.fixture(scope="module")
def tokenizer():
    """Byte-level, as GPT-2's. It knows a few words with their leading space, and spells out the rest."""
    bytewise = Tokenizer(models.BPE())
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": ["<pad>", "<s>"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    bytewise.train_from_iterator(["Ann met Ann Bob New York"], trainers.BpeTrainer(**options, show_progress=False))
    bytewise.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B:1", [("<s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=bytewise, pad_token="<pad>")


def picked(tokenizer, encoding, binding):
    rows = torch.as_tensor(encoding["input_ids"])
    return [[tokenizer.decode(row[column > 0]) for column in bound.T] for row, bound in zip(rows, binding, strict=True)]


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("Ann met Bob, Bob met Ann.", ["Ann", "Bob", "Eve"], ["Ann Ann", " Bob Bob", ""]),
        ("Annabel met Ann's Bob_2", ["Ann", "Annabel", "Bob"], [" Ann", "Annabel", ""]),
        ("New\nYork met York", ["York", "New York"], [" York", "New\nYork"]),
        ("Bob met C++ (Ann)", [("Bob", "Ann"), "C++"], ["BobAnn", "C++"]),
        ("🙂 Zoë met Łukasz", ["Zoë", "Łukasz", "Zo"], ["Zoë", "Łukasz", ""]),
        ("Zoe\u0308 met Bob", ["Zoë", "Zoe"], [unicodedata.normalize("NFD", "Zoë"), ""]),
        ("我在北京见Bob了", ["北京", "Bob"], ["北京", "Bob"]),
        ("", ["Ann"], [""]),
    ],
)
def test_names_pick_their_own_tokens(text, names, expected, tokenizer):
    encoding = tokenizer([text])
    assert picked(tokenizer, encoding, bind_names(encoding, [text], [names])) == [expected]


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_and_what_is_cut_off_bind_to_nothing(side, tokenizer):
    texts = ["Ann", "Ann met Bob met Eve", "Ann met Bob Eve"]
    encoding = tokenizer(texts, padding=True, padding_side=side, truncation=True, max_length=6, return_tensors="pt")
    binding = bind_names(encoding, texts, [["ANN"], ["eve", "bob"], ["Eve"]], ignore_case=True)
    assert picked(tokenizer, encoding, binding) == [["Ann", ""], ["", " Bob"], ["E", ""]]
    assert not bind_names(encoding, texts, [["ANN"], ["eve", "bob"], []]).any()


def test_overlapping_spans_share_a_token(tokenizer):
    binding = bind_spans(tokenizer("Ann met Bob"), [[(0, 7, 0), (4, 11, 1), (5, 6, 1)]], 3)
    assert binding.tolist() == [[[0, 0, 0], [1, 0, 0], [0.5, 0.5, 0], [0, 1, 0]]]


@pytest.mark.parametrize(("tokens", "expected"), [("all", "xyzxyz"), ("first", "xx"), ("last", "zz")])
def test_one_token_may_stand_for_a_mention(tokens, expected, tokenizer):
    encoding = tokenizer(["xyz met xyz"])
    assert picked(tokenizer, encoding, bind_names(encoding, ["xyz met xyz"], [["xyz"]], tokens=tokens)) == [[expected]]


def test_pairs_and_overflowing_windows(tokenizer):
    pair = tokenizer(["Ann met Bob"], ["Ann met York"])
    assert picked(tokenizer, pair, bind_spans(pair, [[(8, 11, 0)]], 1)) == [[" Bob"]]
    assert picked(tokenizer, pair, bind_spans(pair, [[(8, 11, 0)]], 1, sequence=1)) == [[" York"]]
    texts = ["Ann met Bob", "Ann"]
    windows = tokenizer(texts, padding=True, truncation=True, max_length=3, return_overflowing_tokens=True)
    assert picked(tokenizer, windows, bind_names(windows, texts, [["Bob"], ["Ann"]])) == [[""], [" Bob"], ["Ann"]]


def test_mistakes_are_named(tokenizer):
    one = tokenizer(["Ann"])
    for call, message in [
        (lambda: bind_spans(dict(one), [[]], 1), "fast tokenizer"),
        (lambda: bind_spans(tokenizer(["Ann", "Ann met"]), [[], []], 1), "padding=True"),
        (lambda: bind_spans(one, [[], []], 1), "holds 1 texts, but there are mentions for 2"),
        (lambda: bind_spans(one, [(0, 3, 0)], 1), "three integers"),
        (lambda: bind_spans(one, [[(0, 3, -1)]], 1), "entity < 1"),
        (lambda: bind_spans(one, [[(3, 3, 0)]], 1), "start < end"),
        (lambda: bind_spans(one, [[]], 1, tokens="some"), "all, first, last"),
        (lambda: bind_spans(one, [[]], 1, sequence=1), "less than 1"),
        (lambda: bind_names(one, ["Ann"], ["Ann"]), "for each text"),
        (lambda: bind_names(one, ["Ann"], [[" "]]), "blank"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
