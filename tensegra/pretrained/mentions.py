"""Binds the tokens of a text to the entities that it mentions, through the tokenizer's character offsets."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from transformers import BatchEncoding

from tensegra.errors import InputError
from tensegra.options import check_choice
from tensegra.pretrained.loading import TextModel

Span = tuple[int, int, int]
Tokens = Literal["all", "first", "last"]
_PARTS = {"all": slice(None), "first": slice(1), "last": slice(-1, None)}
# Scripts that put no space between a name and what follows it, as their characters' Unicode names begin.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")
_BLANK = "X"  # In place of a span, for a tokenizer that has no mask token.
_LONGEST_TOKEN = 100  # In characters. A text of more than this for each token that fits is refused unread.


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

    Args:
        encoding: What a fast tokenizer returned for the texts, padded to one length.
        tokens: Which tokens of a mention to bind.
        sequence: Of a pair of texts, the one that the spans index.
    """
    rows = getattr(encoding, "encodings", None)
    if not rows:
        raise InputError("the encoding has no character offsets: pass what a fast tokenizer returned, as it is")
    if len({len(row) for row in rows}) > 1:
        raise InputError("the texts differ in their number of tokens: call the tokenizer with padding=True")
    check_choice("tokens", tokens, _PARTS)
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


def tokenise(
    model: TextModel, texts: Sequence[str], spans: Sequence[Sequence[Sequence[int]]], *, mask: bool
) -> tuple[list[tuple[int, ...]], Float[Tensor, "batch token span"]]:
    """Each text's tokens, none cut off, and 1 where a token shares a character with a span. Padding is on the right.

    With `mask`, each span is first replaced by the mask token, and spans that overlap by one between them.
    """
    tokenizer, most, shown, places = model.tokenizer, model.max_tokens, list(texts), list(spans)

    def too_long(text: str, size: str) -> InputError:
        return InputError(f"the text {text[:60]!r}… has {size}, and {model.source} reads at most {most:,} tokens")

    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"Observation.text must hold strings, but holds {text!r:.60}")
        if len(text) > _LONGEST_TOKEN * most:
            raise too_long(text, f"{len(text):,} characters")
        if stray := [(start, end) for start, end in places[row] if not 0 <= start <= end <= len(text)]:
            raise InputError(f"the span {stray[0]} is not within the {len(text):,} characters of {text[:60]!r}")
        if mask:
            shown[row], places[row] = _masked(text, places[row], tokenizer.mask_token or _BLANK)
    encoding = tokenizer(shown, padding=False, truncation=False, return_offsets_mapping=True, verbose=False)
    for text, row in zip(texts, encoding["input_ids"], strict=True):
        if len(row) > most:
            raise too_long(text, f"{len(row):,} tokens")
    # An empty text may have no token at all, and a model needs one.
    tokens = [tuple(row or [tokenizer.eos_token_id or 0]) for row in encoding["input_ids"]]
    starts, ends = _padded_pairs(encoding["offset_mapping"], max(map(len, tokens)))[:, :, None].unbind(-1)
    first, last = _padded_pairs(places, max(map(len, places)))[:, None].unbind(-1)
    return tokens, (starts.maximum(first) < ends.minimum(last)).float()


def _padded_pairs(rows: Sequence[Sequence[Sequence[int]]], length: int) -> Tensor:
    pairs = np.zeros((len(rows), length, 2), np.int64)
    for padded, row in zip(pairs, rows, strict=True):
        padded[: len(row)] = np.reshape(row, (-1, 2))
    return torch.from_numpy(pairs)


def _masked(text: str, spans: Sequence[Sequence[int]], blank: str) -> tuple[str, list[tuple[int, int]]]:
    """The text with a blank for each span, and where the spans are in it."""
    shown, reach, moved = "", 0, {}
    for start, end in sorted((start, end) for start, end in spans if start < end):
        if start >= reach:
            shown += text[reach:start] + blank
        moved[start, end], reach = (len(shown) - len(blank), len(shown)), max(reach, end)
    return shown + text[reach:], [moved.get((start, end), (0, 0)) for start, end in spans]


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
