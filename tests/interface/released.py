"""Runs a release's manual and examples, as git has them, against today's code. `make released` collects this file."""

import os
import re
import subprocess
import sys
from pathlib import Path
from runpy import run_path

import pytest

ROOT = Path(__file__).parents[2]
RELEASE = os.environ["RELEASE"]
docs = run_path(str(ROOT / "tests/test_docs.py"))
wheel = run_path(str(ROOT / "tests/test_wheel.py"))
# The changelog's upgrade steps, as what a page of the release says and what it must say now.
UPGRADES = {"tensegra.agents.planner import PlannerAgent": "tensegra.experiments.composition import PlannerAgent"}


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True).stdout


def pages():
    listed = git("grep", "--files-with-matches", "^```python", RELEASE, "--", "README.md", "docs/*.md")
    return [line.removeprefix(f"{RELEASE}:") for line in listed.decode().splitlines()]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = git("archive", RELEASE, "README.md", "docs", "examples")
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("page", pages())
def test_python_blocks_run(page, release, tmp_path, monkeypatch):
    text = (release / page).read_text(encoding="utf-8")
    for old, new in UPGRADES.items():
        text = text.replace(old, new)
    (release / page).write_text(text, encoding="utf-8")
    docs["test_python_blocks_run"](release / page, tmp_path, monkeypatch)


@pytest.mark.parametrize("script", ["pipeline.py", "governed_coder.py"])
def test_the_example_runs(script, release, tmp_path):
    subprocess.run([sys.executable, release / "examples" / script], cwd=tmp_path, check=True)


def test_the_plugin_runs_the_commands_of_its_page(release, tmp_path):
    site = wheel["install"](release / "examples/plugin", tmp_path / "site")
    page = (release / "docs/plugins.md").read_text(encoding="utf-8")
    commands = [line.split() for line in re.findall(r"^tensegra (.*)", page, re.MULTILINE)]
    assert commands
    brief = {"train": ["trainer.steps=2", "trainer.select_episodes=4", "episodes=4"], "audit": ["episodes=4"]}
    calls = (f"assert main({[*words, *brief.get(words[0], ())]}) == 0" for words in commands)
    script = "\n".join(["from tensegra.cli import main", *calls])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
