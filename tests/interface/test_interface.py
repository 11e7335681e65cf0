"""What the released manual shows is still there, and today's manual imports from packages only."""

import ast
import re
from importlib import import_module
from inspect import signature
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
promises = SimpleNamespace(**run_path(str(HERE / "promises.py")))
PROMISED = re.findall(r"^\w.*", (HERE / "promised.txt").read_text(encoding="utf-8"), re.MULTILINE)
EXTRAS = {"tensegra.pretrained": "transformers", "tensegra.governor": "mcp", "mcp": "mcp"}


@pytest.mark.parametrize("line", PROMISED, ids=lambda line: re.split(r"[:(]", line)[0])
def test_the_promise_is_kept(line):
    for start, library in EXTRAS.items():
        if line.startswith(start):
            pytest.importorskip(library)
    promises.check(line)


@pytest.mark.parametrize(
    "line",
    [
        "tensegra.rollout.gone()",
        "tensegra.rollout: Gone",
        "tensegra.rollout.Spec: features gone",
        "tensegra.rollout.Episodes.uniform()",
        "asks tensegra.rollout.Env: reset observe step",
        "help status: --gone",
        "choices env: gone",
        "settings train agent=gru: agent.{width,gone}",
        "sites env=pomdp agent=gru: gone",
        "gymnasium: tensegra/Gone-v0",
    ],
)
def test_a_broken_promise_is_noticed(line):
    with pytest.raises((AssertionError, AttributeError, TypeError, ValueError), match=r"(?i)gone|asks for|missing"):
        promises.check(line)


@pytest.mark.parametrize(
    ("shown", "now"),
    [
        (lambda a, b=0: 0, lambda a, b=0, c=0, *, d=0: 0),
        (lambda a, *, b: 0, lambda a=0, b=0: 0),
        (lambda a, /: 0, lambda b: 0),
    ],
)
def test_a_signature_may_change_if_the_calls_still_bind(shown, now):
    promises.binds(signature(shown), signature(now))


@pytest.mark.parametrize(
    ("shown", "now"),
    [
        (lambda a, b, /: 0, lambda b, a: 0),
        (lambda a, b: 0, lambda a, *, b: 0),
        (lambda a: 0, lambda a, /: 0),
        (lambda *, a=0: 0, lambda *, b=0: 0),
        (lambda a=0: 0, lambda a: 0),
        (lambda a: 0, lambda a, *, b: 0),
    ],
)
def test_a_signature_that_refuses_a_call_is_noticed(shown, now):
    with pytest.raises((AssertionError, TypeError)):
        promises.binds(signature(shown), signature(now))


def test_the_manual_and_the_examples_import_exported_names_only():
    pages = (page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
    sources = [block for page in pages for block in re.findall(r"(?ms)^```py(?:thon)?\n(.*?)^```", page)]
    sources += [file.read_text(encoding="utf-8") for file in (ROOT / "examples").rglob("*.py")]
    imported = {
        (node.module, alias.name)
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and re.match(r"tensegra\b", node.module or "")
        for alias in node.names
    }
    assert imported
    assert [(home, name) for home, name in imported if name not in getattr(import_module(home), "__all__", ())] == []
