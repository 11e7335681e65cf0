"""`env=words`: arithmetic word problems, as a `Problem` that a `DerivationEnv` plays."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from random import Random
from typing import Any

import numpy as np
import torch
from jaxtyping import Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra import InputError
from tensegra.options import check_ranges
from tensegra.problems import DerivationEnv, Example, Problem, Vocabulary
from tensegra.problems.derivation.search import searched
from tensegra.problems.reading import example_of
from tensegra.rollout import Split
from tensegra.symbolic import Failure
from tensegra.symbolic.annotations import functions_of

from .augmentation import FUNCTION_WORDS, Augmenter
from .families import selected
from .files import read_questions
from .questions import ENDS, Equation, Question, show

_BY_ZERO = Failure("division by zero")
_CLAUSE_ENDS = {*ENDS, ",", "and", "but", "if"}


def add(left: Fraction, right: Fraction) -> Fraction:
    return left + right


def sub(left: Fraction, right: Fraction) -> Fraction:
    return left - right


def mul(left: Fraction, right: Fraction) -> Fraction:
    return left * right


def div(left: Fraction, right: Fraction) -> Fraction:
    return left / right


def execute(pairs: Sequence[tuple[Fraction, Fraction]]) -> list[tuple[Fraction | Failure, ...]]:
    """The operations in the order of their names. They are ours, so they need no guard on their time, which is slow."""
    return [(add(a, b), div(a, b) if b else _BY_ZERO, mul(a, b), sub(a, b)) for a, b in pairs]


@dataclass(frozen=True)
class WordsConfig:
    """The options of `WordsEnv`."""

    train: str | None = None
    test: str | None = None
    selection: float = 0.1
    """The share of the training file, in whole families of near-duplicates, on which settings are chosen."""
    augment: int = 1
    """Variants to try of each training problem."""
    constants: tuple[float, ...] = ()
    """Numbers that every problem may use, beside those in its text."""
    equations: bool = True
    """Learn from the file's equations where it has them. If not, from its answers alone."""
    dry_runs: bool = True
    max_steps: int = 5

    def __post_init__(self) -> None:
        check_ranges(self, selection=(0, 0.9), augment=(0, 100))


class WordProblems(Problem):
    """A `Problem` that reads each file when it is first needed. Its vocabulary does not depend on them."""

    def __init__(self, config: WordsConfig) -> None:
        self.config, self.functions = config, functions_of([add, sub, mul, div])
        self.files = {role: file for role in ("train", "test") if (file := vars(config)[role]) is not None}
        self.constants = {f"constant {number:g}": Fraction(str(number)) for number in config.constants}
        self.vocabulary = Vocabulary.of([self.example(Question.of("1", answer=Fraction(1)))])

    def examples(self, split: Split) -> Sequence[Example]:
        """The split's problems, and then their variants. Those of selection are made from its own problems alone."""
        questions = self.questions(split)
        if count := {Split.TRAIN: self.config.augment, Split.SELECTION: 1}.get(split):
            augmenter, originals = Augmenter(questions, self._needed), {question.words for question in questions}
            rounds = [Random(f"variants {n}") for n in range(count)]
            varied = {one.words: one for random in rounds for one in (augmenter.vary(q, random) for q in questions)}
            questions = [*questions, *(one for words, one in varied.items() if words not in originals)]
        return [self.example(question) for question in questions]

    def questions(self, split: Split) -> list[Question]:
        """The problems of a split, as the files have them."""
        return self._test if split is Split.HELD_OUT else self._train[split]

    def fingerprints(self, split: Split) -> Int64[Tensor, "example view"]:
        """Of each problem's words and numbers."""
        texts = (question.written()[0].encode() for question in self.questions(split))
        digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
        return torch.tensor(np.frombuffer(digests, "<i8"))[:, None]

    def example(self, question: Question) -> Example:
        """As a user would write it: a node for each quantity, bound to its place in the text, and for each constant."""
        text, spans = question.written()
        places = [at for at, word in enumerate(question.words) if not isinstance(word, str)]
        cues = _cues(question, places)
        nodes: list[dict[str, Any]] = [
            {"symbol": "quantity", "value": question.words[at], "span": spans[at], "features": features}
            | {"id": f"#{number} {' '.join(map(show, question.words[at : at + 2]))}"}
            for number, (at, features) in enumerate(zip(places, cues, strict=True), 1)
        ]
        nodes += [
            {"id": name, "symbol": name, "value": x, "features": 0 * cues[0]} for name, x in self.constants.items()
        ]
        holders = {node["value"]: node["id"] for node in reversed(nodes)}
        # A question that is put to a trained agent has no answer, and none is read.
        graph = {"text": text, "answer": _target(question.answer or Fraction()), "nodes": nodes}
        return example_of(graph | {"derivation": _over(holders, question.equation)}, question.origin)

    @cached_property
    def _train(self) -> dict[Split, list[Question]]:
        if self.config.train is None:
            raise InputError("give env.train=FILE: a CSV file or JSON Lines of question and answer")
        questions = read_questions(self.config.train, equations=self.config.equations)
        if len(questions) < 2:
            raise InputError(f"{self.config.train} has one question; one is needed to train on and one to select by")
        chosen = selected(questions, self.config.selection)
        trained = [question for at, question in enumerate(questions) if at not in chosen]
        return {Split.TRAIN: trained, Split.SELECTION: [questions[at] for at in sorted(chosen)]}

    @cached_property
    def _test(self) -> list[Question]:
        if self.config.test is None:
            raise InputError("give env.test=FILE to evaluate on, or split=selection")
        return read_questions(self.config.test, equations=self.config.equations)

    def _needed(self, question: Question) -> set[Fraction]:
        """The numbers in all the shortest derivations. The equation is left aside, so that every arm has one text."""
        assert question.answer is not None
        found = searched(execute, tuple(question.quantities), _target(question.answer), thorough=False)
        used = [{side for step in steps for side in (step.left, step.right)} for steps in found]
        return set.intersection(*used) if used else set()


class WordsEnv(DerivationEnv):
    """The agent reads a word problem and proposes operations on its quantities, which the executor computes exactly.

    The encoder sees its mask token in place of each quantity. No number is both operands of one step. Reading a number
    is not knowing its use: an agent whose training data has few percentages may subtract the 1/4 that `25%` stands for.
    """

    execute = staticmethod(execute)

    def __init__(self, config: WordsConfig | None = None) -> None:
        self.config = config = config or WordsConfig()
        self.words = WordProblems(config)
        super().__init__(self.words, dry_runs=config.dry_runs, max_steps=config.max_steps)

    @property
    def priors(self) -> tuple[str, ...]:
        own = (
            "the quantities are those that the file lists, or else those that rules find in the text",
            "each is marked by its clause's words in common with the question",
        )
        varied = "training problems are varied by rules of English: reversal, distractors and reordering"
        return (*super().priors, *own, *[varied] * bool(self.config.augment))

    @staticmethod
    def spare(options: Mapping[str, Any], split: Split) -> tuple[str, ...]:
        """A trained agent plays a test file without the training file."""
        return ("train",) if split is Split.HELD_OUT else ()


def _over(holders: Mapping[Fraction, str], equation: "Equation | None") -> Any:
    """The equation over nodes' ids. None if it has a number that no node holds."""
    if not isinstance(equation, tuple):
        return None if equation is None else holders.get(equation)
    sides = [_over(holders, side) for side in equation[1:]]
    return None if None in sides else [equation[0], *sides]


def _target(answer: Fraction) -> Fraction | float:
    """An answer with many decimals is taken to be rounded, and so is matched as a float is."""
    return float(answer) if answer.denominator > 100 else answer


def _cues(question: Question, places: list[int]) -> NDArray[np.float32]:
    """For each quantity, how its surroundings match the question word for word, which a frozen encoder shows poorly."""
    words, asked = (
        [word.removesuffix("'s").rstrip("s") if isinstance(word, str) else "" for word in question.words],
        question.asked,
    )
    content = [
        bool(stem.isalpha()) and word not in FUNCTION_WORDS for stem, word in zip(words, question.words, strict=True)
    ]
    breaks = [-1, *(at for at, word in enumerate(question.words) if word in _CLAUSE_ENDS), len(words)]
    end = next((at for at in asked if question.words[at] == "if"), asked.stop)
    topic = {words[at] for at in range(asked.start + 2, end) if content[at]}
    units = [next((words[n] for n in (at + 1, at + 2) if n < len(words) and content[n]), None) for at in places]
    rows = []
    for at, unit in zip(places, units, strict=True):
        clause = range(max(n for n in breaks if n < at) + 1, min(n for n in breaks if n > at))
        before, after = ({words[n] for n in clause if content[n] and (n < at) == first} for first in (True, False))
        shared = len((before | after) & topic)
        matches = (unit in topic, bool(before & topic), bool(after & topic), bool(after - topic))
        rows.append([shared / max(1, len(topic)), *matches, unit is not None and units.count(unit) > 1, at in asked])
    cues = np.array(rows, np.float32)
    return np.column_stack([cues, cues[:, 0] == cues[:, 0].max(), np.linspace(0, 1, len(places))])
