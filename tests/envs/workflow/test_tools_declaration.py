"""What is refused when a pipeline is declared, and what counts as the same function or value."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, Literal, TypedDict

import numpy as np
import pytest
import torch

from tensegra import InputError
from tensegra.envs.workflow.tools import Pipeline, Step
from tensegra.envs.workflow.tools.hints import fits, mismatch
from tensegra.envs.workflow.tools.values import Value


def double(x: int, /, factor: int = 2) -> int:
    return factor * x


def text(x: int) -> str:
    return str(x)


def bare(x) -> int: ...
def endless(x: int): ...
def many(*x: int) -> int: ...


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([double, Step("a", double, {"x": "b"}), Step("b", double, {"x": "a"})], "'a' is on a cycle: a -> b -> a"),
        ([Step("a", double, {"x": "y"})], "step 'a' reads 'y', which is no input or step"),
        ([Step("a", double, {"z": "x"})], "step 'a' has no parameter 'z'"),
        ([double, double], "'double' names two steps"),
        ([Step("x", double)], "'x' names an input and a step"),
        ([bare], "step 'bare' has no annotation for 'x'"),
        ([endless], "step 'endless' has no return annotation"),
        ([many], "step 'many' takes"),
        ([partial(double, factor=3)], "is not a named function"),
        ([text, Step("a", double, {"x": "text"})], "step 'a' needs int for 'x', but 'text' gives str"),
        ([Step("a", double, {"x": ["x", "x"]})], r"needs int for 'x', but 'x' gives list\[int\]"),
        ([], "no step reads the input 'x'"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(steps, message):
    with pytest.raises(InputError, match=message):
        Pipeline({"x": int}, steps)


def test_defaults_and_partial_functions_are_honoured():
    pipeline = Pipeline({"x": int}, [double, Step("triple", partial(double, factor=3))])
    assert pipeline.run({"x": 5}).results == {"double": 10, "triple": 15}


class Row(TypedDict):
    units: int


@pytest.mark.parametrize(
    ("hint", "value", "wider", "other"),
    [
        (int, 1, float, str),
        (None, None, int | None, int),
        (int | None, None, Any, int),
        (list[int], [1], Sequence[float], list[str]),
        (dict[str, list[int]], {"a": [1]}, Mapping[str, Sequence[int]], dict[str, list[str]]),
        (tuple[int, int], (1, 2), tuple[int, ...], tuple[int]),
        (Literal["a"], "a", str, Literal["b"]),
        (Row, {"units": 1}, dict, list),
    ],
)
def test_annotations_and_values_are_judged_alike(hint, value, wider, other):
    assert (fits(hint, hint), fits(hint, wider), fits(hint, other)) == (True, True, False)
    assert [mismatch(value, kind) is None for kind in (hint, wider, other)] == [True, True, False]


def test_values_are_equal_exactly_when_their_type_and_content_are():
    def values(shared):
        row, loop = [1.5], []
        loop.append(loop)
        arrays = [np.arange(2), np.arange(2.0), torch.arange(2), torch.ones(2), torch.tensor(True), torch.ones(0)]
        same = [[row, row if shared else [1.5]], {0, 8} if shared else {8, 0}, loop, float("nan")]
        return [1, 1.0, True, "1", b"1", [1], (1,), {"a": 1, "b": 2}, {"b": 2, "a": 1}, *arrays, *same]

    first, second = ([Value.of(value, frozenset()).identity.form for value in values(shared)] for shared in (0, 1))
    assert first == second
    assert len(set(first)) == len(first)


SOURCE = """
from dataclasses import dataclass
from functools import cache
RATES = {"a": 2}
@dataclass
class Box:
    size: int = 5
    @property
    def area(self): return self.size ** 2
@cache
def helper(x): return x + 100
def box() -> Box: return Box()
def step(x: int, box: Box, shift: int = 7) -> int: return helper(x) * RATES["a"] + box.area + shift - 1000
"""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def step", "# A comment.\n\ndef step", None),
        ("1000", "1001", "its code"),
        ("= 7", "= 8", "its code"),
        ("+ 100", "+ 101", "helper"),
        ('"a": 2', '"a": 3', "RATES"),
        ("** 2", "** 3", "its types"),
    ],
)
def test_a_changed_function_is_a_change(old, new, cause, tmp_path, monkeypatch):
    for source in (SOURCE, SOURCE.replace(old, new)):
        monkeypatch.setitem(sys.modules, "steps", module := ModuleType("steps"))
        exec(source, vars(module))
        run = Pipeline({"x": int}, [module.box, module.step], cache=tmp_path / "cache").run({"x": 1})
        assert run["step"] == module.step(1, module.Box())
    assert [cause.detail for cause in run.why("step")[:1]] == ([f"{cause} changed"] if cause else [])
