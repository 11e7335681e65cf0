"""Binds the tokens of a text to the entities that it mentions, through the tokenizer's character offsets."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import BatchEncoding

from tensegra.errors import InputError

Span = tuple[int, int, int]
Tokens = Literal["all", "first", "last"]
_PARTS = {"all": slice(None), "first": slice(1), "last": slice(-1, None)}
# Scripts that put no space between a name and what follows it, as their characters' Unicode names begin.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")


def bind_spans(
    encoding: BatchEncoding,
    spans: Sequence[Sequence[Span]],
    entities: int,
    *,
    tokens: Tokens = "all",
    sequence: int = 0,
) -> Float[Tensor, "batch token entity"]:
    """The binding in which, for each `(start, end, entity)` of a text, `text[start:end]` mentions that entity.

    A token binds to the spans with which it shares a character, and equally to each entity if there are several.
    Padding, special tokens and the rest bind to nothing, and so does what truncation cut off.

    encoding: what a fast tokenizer returned for the texts, padded to one length.
    tokens: which tokens of a mention to bind.
    sequence: of a pair of texts, the one that the spans index.
    """
    rows = getattr(encoding, "encodings", None)
    if not rows:
        raise InputError("the encoding has no character offsets: pass what a fast tokenizer returned, as it is")
    if len({len(row) for row in rows}) > 1:
        raise InputError("the texts differ in their number of tokens: call the tokenizer with padding=True")
    if tokens not in _PARTS:
        raise InputError(f"tokens must be one of {', '.join(_PARTS)}, but is {tokens!r}")
    if sequence not in range(rows[0].n_sequences):
        raise InputError(f"sequence must be less than {rows[0].n_sequences}, the texts in a row, but is {sequence}")
    text_of = [int(text) for text in encoding.get("overflow_to_sample_mapping", range(len(rows)))]
    if len(spans) != text_of[-1] + 1:
        raise InputError(f"the encoding holds {text_of[-1] + 1} texts, but there are mentions for {len(spans)}")

    binding = torch.zeros(len(rows), len(rows[0]), entities)
    for bound, row, text in zip(binding, rows, text_of, strict=True):
        starts, ends = torch.tensor(row.offsets).view(-1, 2).T
        inside = torch.tensor([part == sequence for part in row.sequence_ids], dtype=torch.bool)
        real = inside & torch.tensor(row.attention_mask).bool() & (starts < ends)
        for span in spans[text]:
            start, end, entity = _checked(span, text, entities)
            bound[(real & (starts < end) & (start < ends)).nonzero()[_PARTS[tokens], 0], entity] = 1
    return binding / binding.sum(-1, keepdim=True).clamp(min=1)


def bind_names(
    encoding: BatchEncoding,
    texts: Sequence[str],
    names: Sequence[Sequence[str | Sequence[str]]],
    *,
    ignore_case: bool = False,
    tokens: Tokens = "all",
    sequence: int = 0,
) -> Float[Tensor, "batch token entity"]:
    """The binding in which every occurrence of `names[text][entity]`, a name or several, mentions that entity.

    Only whole words count, and a name inside a longer name does not: "York" is not mentioned by "New York" if both
    are names. The entity axis is as long as the longest list. The rest is as in `bind_spans`.
    """
    if isinstance(texts, str) or len(names) != len(texts) or any(isinstance(listed, str) for listed in names):
        raise InputError("give a list of texts and, for each text, a list of its entities' names")
    spans = [_mentions(text, listed, ignore_case) for text, listed in zip(texts, names, strict=True)]
    return bind_spans(encoding, spans, max(map(len, names), default=0), tokens=tokens, sequence=sequence)


def _checked(span: Span, text: int, entities: int) -> Span:
    if not (isinstance(span, Sequence) and len(span) == 3 and all(isinstance(part, Integral) for part in span)):
        raise InputError(f"text {text}: a span is three integers (start, end, entity), but got {span!r}")
    start, end, entity = span
    if not (0 <= start < end and 0 <= entity < entities):
        raise InputError(f"text {text}: the span {span} must have 0 <= start < end and 0 <= entity < {entities}")
    return start, end, entity


def _mentions(text: str, names: Sequence[str | Sequence[str]], ignore_case: bool) -> list[Span]:
    found = {
        (start, end, entity)
        for entity, aliases in enumerate(names)
        for name in (aliases if isinstance(aliases, list | tuple) else [aliases])
        for start, end in _occurrences(text, name, ignore_case)
    }
    outermost, reach = set(), 0
    for start, end in sorted({span[:2] for span in found}, key=lambda place: (place[0], -place[1])):
        if end > reach:
            outermost.add((start, end))
            reach = end
    return [span for span in found if span[:2] in outermost]


def _occurrences(text: str, name: object, ignore_case: bool) -> Iterator[tuple[int, int]]:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a name must be text that is not blank, but got {name!r}")
    # An accent may be composed or not, and a line may break inside a name.
    for form in {name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)}:
        for match in re.finditer(r"\s+".join(map(re.escape, form.split())), text, re.IGNORECASE if ignore_case else 0):
            if not (_within_word(text, match.start()) or _within_word(text, match.end())):
                yield match.span()


def _within_word(text: str, place: int) -> bool:
    return 0 < place < len(text) and all(
        (char == "_" or unicodedata.category(char)[0] in "LMN") and not unicodedata.name(char, "").startswith(_UNSPACED)
        for char in text[place - 1 : place + 1]
    )
