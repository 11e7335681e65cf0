"""A program that was written against a release keeps working, and the manual uses nothing else."""

import ast
import re
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest

promises = SimpleNamespace(**run_path(str(Path(__file__).with_name("promises.py"))))
ROOT = promises.ROOT


@pytest.fixture(scope="module")
def found():
    return promises.current()


@pytest.fixture(scope="module")
def promised():
    absent = promises.unavailable()
    return {subject: promise for subject, promise in promises.stored().items() if not subject.startswith(absent)}


def test_every_promise_is_kept(promised, found):
    if faults := list(promises.broken(promised, found)):
        why = (
            "A program written against a release must keep working, and these changes would break one. Keep the old "
            "name beside the new, and give a new argument a default: see docs/compatibility.md."
        )
        pytest.fail("\n".join([why, *faults]), pytrace=False)


def test_everything_public_is_promised(promised, found):
    if new := [f"{subject}: {promise}" for subject, promise in found.items() if promised.get(subject) != promise]:
        why = f"The public interface has changed. If this is to be kept for good, run `{promises.COMMAND}`."
        pytest.fail("\n".join([why, *new]), pytrace=False)


@pytest.mark.parametrize(
    ("before", "now", "fault"),
    [
        ("(a, b=...)", "(a, b=..., c=..., *, d=...)", None),
        ("(a, *, b)", "(a=..., b=...)", None),
        ("(a, /)", "(b)", None),
        ("x y", "w x y", None),
        ("(a, b)", "(b, a)", "a is no longer argument 1"),
        ("(a, b)", "(a, *, b)", "b is no longer argument 2"),
        ("(a)", "(a, /)", "a can no longer be given by name"),
        ("(*, a=...)", "(*, b=...)", "a can no longer be given by name"),
        ("(a=...)", "(a)", "a is now required"),
        ("(a)", "(a, *, b)", "b is now required"),
        ("(a, **more)", "(a)", "no longer takes **kwargs"),
        ("x y", "x z", "has lost y"),
        ("x", "(x)", "is gone"),
        ("(a)", None, "is gone"),
    ],
)
def test_a_change_is_refused_only_if_it_breaks_a_caller(before, now, fault):
    faults = list(promises.broken({"f": before}, {"f": now}))
    assert fault in faults[0] if fault else faults == []


def test_the_list_drops_nothing_unless_forced(tmp_path, monkeypatch):
    file = tmp_path / "promised.txt"
    file.write_text("f: (a)\ng: (b)\n")
    for name, stand_in in {"LIST": file, "current": lambda: {"f": "(a, b=...)"}, "unavailable": tuple}.items():
        monkeypatch.setitem(promises.main.__globals__, name, stand_in)
    assert "g is gone" in promises.main([])
    assert promises.stored() == {"f": "(a)", "g": "(b)"}
    assert promises.main(["--force"]) == 0
    assert promises.stored() == {"f": "(a, b=...)"}


def used(file):
    """The dotted names that a page or an example imports, and those that a page's prose puts in code type."""
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".md":
        yield from re.findall(r"`(tensegra(?:\.\w+){2,})[`(]", text)
    for code in (
        re.findall(r"^```py(?:thon)?\n(.*?)^```", text, re.DOTALL | re.MULTILINE) if file.suffix == ".md" else [text]
    ):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_the_manual_and_the_examples_use_public_names_only():
    modules = promises.public_modules()
    public = {*modules, *(f"{name}.{export}" for name, module in modules.items() for export in module.__all__)}
    files = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").rglob("*.py")]
    ours = {(file.name, name) for file in files for name in used(file) if name.startswith("tensegra.")}
    assert ours
    assert (
        sorted(pair for pair in ours if pair[1] not in public and not pair[1].startswith(promises.unavailable())) == []
    )


def test_only_public_modules_say_what_they_export():
    folders = {"tensegra": "", **dict.fromkeys(("audits", "envs", "experiments"), "tensegra.")}
    exporting = {
        prefix + ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for folder, prefix in folders.items()
        for file in (ROOT / folder).rglob("*.py")
        if re.search(r"^__all__\b", file.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert exporting - set(promises.MODULES) == set()
