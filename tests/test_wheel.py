"""Installed packages: our wheel is whole and works away from the checkout, and so does a plug-in's."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("tensegra", "configs", "envs", "experiments", "audits")
SCRIPT = """
import sys
import tensegra.configs, tensegra.envs
from tensegra.cli import main
assert all(module.__file__.startswith(sys.argv[1]) for module in (tensegra, tensegra.configs, tensegra.envs))
for line in (
    "train env=cue agent=leaky episodes=8 out=trained",
    "eval checkpoint=trained/checkpoint env.wait=7 seed=1 episodes=200 out=reloaded",
    "audit audit=all checkpoint=trained/checkpoint episodes=40 +audit.amnesia.microstep=2 out=audited",
    "eval env=euclid agent=oracle episodes=8 out=graph-oracle",
    "train env=euclid trainer.steps=1 trainer.episodes=2 trainer.select_episodes=2 episodes=2 out=graph",
    "audit audit=structure checkpoint=graph env.nodes=4 episodes=2 out=graph-audited",
    "eval env=cue agent=random episodes=200 out=random",
    "train env=cue agent=gru algorithm=ppo trainer.steps=1 episodes=2 out=ours-in-theirs",
    "train env=probe agent=leaky trainer.steps=1 trainer.episodes=2 trainer.select_episodes=2 episodes=2 out=reverse",
    "train trainer.steps=1 trainer.episodes=2 trainer.select_episodes=2 episodes=2 out=run",
    "run p.py --json",
):
    assert main(line.split()) == 0, line
"""


def install(source, site):
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    return site


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    return install(source, site)


def test_the_wheel_holds_every_file_under_one_name(installed):
    assert [entry.name for entry in installed.iterdir() if entry.suffix != ".dist-info"] == ["tensegra"]
    missing = [
        file
        for folder in FOLDERS
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and not {"__pycache__", "results"} & set(file.relative_to(ROOT).parts)
        if not (installed / "tensegra" / file.relative_to(ROOT / folder if folder == "tensegra" else ROOT)).exists()
    ]
    assert missing == []


@pytest.fixture(scope="module")
def used(installed, tmp_path_factory):
    """A folder in which one process has run `SCRIPT` on both wheels, and what it printed."""
    folder, source, plugin = (tmp_path_factory.mktemp(name) for name in ("work", "source", "site"))
    install(shutil.copytree(ROOT / "examples/plugin", source / "plugin"), plugin)
    (folder / "p.py").write_text("7 / 2 if 1 < 2 else 0")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [installed, plugin]))}
    command = [sys.executable, "-c", SCRIPT, installed]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_the_wheel_trains_and_runs_from_another_folder(used):
    folder, printed = used
    assert json.loads(printed.splitlines()[-1])["value"] == "7/2"
    assert (folder / "run/checkpoint/model.safetensors").exists()


def test_the_example_plugin_trains_reloads_and_evaluates(used):
    folder, _ = used
    reloaded, random = (json.loads((folder / name / "summary.json").read_text()) for name in ("reloaded", "random"))
    assert reloaded["metrics"]["success"]["mean"] == 1
    assert reloaded["metrics"]["microsteps"]["mean"] == 8
    assert random["metrics"]["success"]["mean"] < 0.4
    assert json.loads((folder / "graph-oracle/summary.json").read_text())["metrics"]["success"]["mean"] == 1
    assert "effect/without_second" in json.loads((folder / "graph-audited/summary.json").read_text())["metrics"]
    audited = json.loads((folder / "audited/summary.json").read_text())
    assert set(audited["audits"]) >= {"amnesia", "capacity", "interchange", "trajectory"}
    assert "microstep 2" in audited["audits"]["amnesia"]["verdict"]
    assert audited["metrics"]["amnesia/effect/wiped"]["mean"] < -0.5
    assert audited["metrics"]["interchange/effect/workspace"]["mean"] == 1
