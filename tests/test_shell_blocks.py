"""The manual's commands name verbs, settings and files that exist."""

import re
import shlex
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from string import ascii_uppercase

import pytest

from tensegra.cli.sweeping import first_job
from tensegra.experiments.protocol import find
from tensegra.jobs.composition import JOBS, Composer, resolve, session

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PLUGIN = f"hydra.searchpath=['file://{ROOT}/examples/plugin/tensegra_cue/configs']"


def commands(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    for kind, block in re.findall(r"^```(sh|bash|console)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        lines = re.findall(r"^\$ (.*)", block, re.MULTILINE) if kind == "console" else block.splitlines()
        yield from filter(None, (shlex.split(line, comments=True) for line in lines))


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_commands_name_what_exists(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.syspath_prepend(ROOT / "examples/parts")
    for program, *arguments in commands(page):
        for argument in arguments:
            path = argument.rpartition("=")[2].removeprefix("./")
            assert not path.startswith(("examples/", "benchmarks/", "experiments/")) or Path(path).exists()
        if program == "make":
            assert f"\n{arguments[0]}:" in Path("Makefile").read_text(encoding="utf-8")
        elif program == "python" and arguments[0] == "-m":
            assert find_spec(arguments[1])
        elif program == "tensegra":
            check(*arguments)


def check(verb, *arguments):
    assert verb in entry_points(group="tensegra.verbs").names
    # A value in capitals is a placeholder.
    overrides = [argument for argument in arguments if argument.partition("=")[2].strip(ascii_uppercase)]
    if verb == "study":
        assert all(find(override.removeprefix("study=")) for override in overrides if override.startswith("study="))
    elif verb in JOBS:
        plugin = [PLUGIN] if re.search(r"=(cue|euclid|leaky|amnesia)\b", " ".join(overrides)) else []
        with session() as loader:
            resolve(Composer(verb, loader).config([*first_job(overrides, loader), *plugin]))
