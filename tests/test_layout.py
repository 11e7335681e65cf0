"""Imports go one way."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import yaml

from tensegra.metrics import RESERVED, kinds_of
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, NamesFeatures

ROOT = Path(__file__).parents[1]
OUTER = ("configs", "envs", "experiments", "audits")
ALONE = ("attention", "symbolic", "inference", "halting")
BELOW_ANALYSIS = ("runs", "problems", "intervals.py", "metrics.py")
SHARED = ("batches", "documents", "errors", "jit", "options", "arguments", "registry", "taps", "transforms")


def imported(source, depth):
    """The absolute names that a module imports. A relative import that climbs out of its top folder is '..'."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level > depth:
            yield ".."


def violations(path, source):
    package = path.parts[1] if path.parts[0] == "tensegra" else None
    for name in imported(source, depth=0 if package else len(path.parts) - 1):
        top, second, *_ = [*name.split("."), None]
        if name == ".." or top in OUTER or (top == "tensegra" and second in OUTER):
            yield f"{path} imports {name}"
        if package in ALONE and top == "tensegra" and second not in (package, *SHARED):
            yield f"{path} imports {name}, but {package} must be usable alone"
        if package in BELOW_ANALYSIS and (top, second) == ("tensegra", "analysis"):
            yield f"{path} imports {name}, but analysis reads {package}, and never the reverse"
        if package not in (None, "cli") and (top, second) == ("tensegra", "cli"):
            yield f"{path} imports {name}, but the command line stands on the rest of the library"


def test_imports_go_one_way():
    files = [file for folder in ("tensegra", *OUTER) for file in (ROOT / folder).rglob("*.py")]
    assert files
    assert [v for file in files for v in violations(file.relative_to(ROOT), file.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("tensegra/agents/a.py", "from tensegra.envs.program import parse"),
        ("tensegra/agents/a.py", "from tensegra import audits"),
        ("audits/a.py", "import tensegra.envs"),
        ("audits/a.py", "from ..envs import program"),
        ("envs/program/a.py", "from tensegra.envs.program import parse"),
        ("tensegra/halting/a.py", "from tensegra.rollout import Env"),
        ("tensegra/runs/a.py", "from tensegra.analysis import Interval"),
        ("tensegra/fitting.py", "from tensegra.cli import compose"),
    ],
)
def test_a_wrong_import_is_caught(path, source):
    assert list(violations(Path(path), source))


def test_a_study_imports_only_what_a_plugin_may():
    files = sorted((ROOT / "experiments").glob("*/**/*.py"))
    names = {name for file in files for name in imported(file.read_text(encoding="utf-8"), depth=9)}
    ours = [name.rpartition(".") for name in names if name.startswith("tensegra.")]
    assert ours
    plumbing = [f"tensegra.{module}" for module in (*SHARED, "lazy")]
    exported = {home: getattr(import_module(home), "__all__", ()) for home, _, _ in ours if home not in plumbing}
    assert [f"{home}.{name}" for home, _, name in ours if home in exported and name not in exported[home]] == []


def outer_modules(source):
    """The modules of the outer folders that a text names, in an import, a string or a comment."""
    return re.findall(rf"\b(?:tensegra\.(?:{'|'.join(OUTER[1:])})\.|(?:{'|'.join(OUTER[1:])})/)\w+", source)


@pytest.mark.parametrize("folder", ["tensegra", *OUTER[1:]])
def test_no_folder_names_a_module_of_an_outer_folder_but_its_own(folder):
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".jinja", ".yaml")]
    named = ((file, name) for file in files for name in outer_modules(file.read_text(encoding="utf-8")))
    assert [(file, name) for file, name in named if not name.removeprefix("tensegra.").startswith(folder)] == []


@pytest.mark.parametrize(
    "source",
    ['resolve_name("tensegra.envs.probe:ProbeEnv")', 'import_module("tensegra.experiments.composition")', "envs/gym"],
)
def test_a_named_module_is_caught(source):
    assert outer_modules(source)


def outer_settings():
    """The name and the options of each outer environment, as a string of the library's might spell them."""
    outer = {entry.name for entry in entry_points(group="tensegra.envs") if entry.module.startswith("tensegra.envs.")}
    options = {file.stem: set(yaml.safe_load(file.read_bytes())) for file in (ROOT / "configs/env").glob("*.yaml")}
    ours = {"file", *options["problem"]}  # Any environment's `env.file` is an input.
    theirs = {option for name in outer for option in options[name]} - ours
    return outer - ours - {"gymnasium"} | {f"env.{option}" for option in theirs}  # That is a library's name too.


def outer_columns():
    """The headline metrics of some outer environments, and those of their other names that are no plain word."""
    for name in ("program", "workflow", "probe", "pomdp"):
        env = build(Kind.ENVIRONMENT, {"name": name})
        features = env.feature_names if isinstance(env, NamesFeatures) else ()
        names = (*env.metrics(env.reset(Episodes.range(1))), *env.spec.operations, *features)
        yield from (name for name in names if "_" in name)
        yield from set(kinds_of(env).headlines) - set(RESERVED)


def test_no_string_of_the_library_is_an_outer_environment_or_its_setting_metric_or_feature():
    names = {*outer_settings(), *outer_columns()}
    assert {"program", "env.series", "recall", "invalid_reuse", "binding_risk"} <= names
    files = [file for file in (ROOT / "tensegra").rglob("*.py") if file.parent.name != "inspection"]  # It reads shell.
    files.remove(ROOT / "tensegra/runs/released.py")  # It says what the names in release 0.1's files meant.
    trees = {file: ast.parse(file.read_bytes()) for file in files}
    strings = ((file, n.value) for file, tree in trees.items() for n in ast.walk(tree) if isinstance(n, ast.Constant))
    assert [(file, text) for file, text in strings if text in names] == []


@pytest.mark.parametrize("file", ["training/trainer.py", "training/algorithm.py", "jobs/training.py"])
def test_the_trainer_imports_no_particular_agent_or_algorithm(file):
    registered = {entry.attr for kind in ("agents", "algorithms") for entry in entry_points(group=f"tensegra.{kind}")}
    assert {"PPO", "PlannerAgent"} <= registered
    names = imported((ROOT / "tensegra" / file).read_text(encoding="utf-8"), depth=0)
    assert [name for name in names if name.rpartition(".")[2] in registered] == []


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["train", "--help"]])
def test_help_does_not_import_torch(arguments):
    script = f"""
import sys
from tensegra.cli import main
try:
    main({arguments!r})
finally:
    assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "checkpoint" in done.stdout or "trainer" in done.stdout
