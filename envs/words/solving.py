"""Answering questions with a trained agent, as `tensegra run` does."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import torch
from torch import nn

from tensegra import InputError
from tensegra.arguments import configure
from tensegra.problems import Example
from tensegra.rollout import Agent, Episodes, Split, rollout
from tensegra.runs import Checkpoint

from .env import WordsConfig, WordsEnv
from .files import SIGNS
from .questions import Question, show


@dataclass(frozen=True)
class Solution:
    """The result of `solve`: an answer, and the steps that led to it.

    The arithmetic is exact. Whether it is what the question calls for is the agent's guess.
    """

    answer: Fraction
    derivation: tuple[str, ...]
    """A line a step, such as `12 - 5 = 7`."""
    unread: tuple[str, ...]
    """The numerals in the question that have no one exact reading, and so were not used."""


def solve(text: str, agent: Agent, config: WordsConfig | None = None) -> Solution:
    """Play one question, under the options that the agent was trained with. It is an error if it does not finish."""
    question = Question.of(text)
    env = _Asking(question, replace(config or WordsConfig(), train=None, test=None))
    if len(question.quantities) + len(env.words.constants) < 2:
        unread = f" (unread: {', '.join(question.unread):.200})" if question.unread else ""
        raise InputError(f"the question has one number{unread}, and each of the agent's operations takes two")
    if isinstance(agent, nn.Module):
        agent.eval()
    with torch.no_grad():
        position = rollout(env, agent, Episodes.range(1)).state.positions[0]
    signs = {name: sign for sign, name in SIGNS.items()}
    lines = tuple(
        f"{_operand(left)} {signs[env.functions[operation].name]} {_operand(right)} = {show(result)}"
        for operation, left, right, result in position.steps
    )
    if position.answer is None:
        raise InputError(f"the agent did not finish in {env.max_steps} steps{': ' * bool(lines)}{'; '.join(lines)}")
    return Solution(position.answer, lines, question.unread)


def run_questions(texts: Sequence[str], checkpoint: Checkpoint, device: torch.device, *, as_json: bool) -> int:
    """Print each question's derivation and answer, and give the exit status. A bad one does not stop the others.

    With `as_json`, a line has `question`, `answer`, `error` and, if it was answered, `derivation` and `unread`.
    """
    options = {name: value for name, value in checkpoint.settings.env.items() if name not in ("name", "train", "test")}
    config, failed = configure(WordsConfig, options, "env"), False
    agent = checkpoint.agent(WordsEnv(config), device)
    for text in texts:
        try:
            solution = solve(text, agent, config)
        except InputError as error:
            failed = True
            if as_json:
                print(json.dumps({"question": text, "answer": None, "error": str(error)}), flush=True)
            else:
                print(f"{text!r:.60}: {error}", file=sys.stderr)
            continue
        if as_json:
            found = vars(solution) | {"answer": show(solution.answer), "error": None}
            print(json.dumps({"question": text, **found}), flush=True)
            continue
        if solution.unread:
            print(f"{text!r:.60}: left unread, as words: {', '.join(solution.unread)}", file=sys.stderr)
        print(*solution.derivation, f"answer: {show(solution.answer)}", sep="\n", flush=True)
    return int(failed)


class _Asking(WordsEnv):
    def __init__(self, question: Question, config: WordsConfig) -> None:
        super().__init__(config)
        self._asked = [self.words.example(question)]

    def examples(self, split: Split) -> Sequence[Example]:
        return self._asked


def _operand(value: Any) -> str:
    text = show(value)
    return f"({text})" if "/" in text or value < 0 else text
