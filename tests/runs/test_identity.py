import hashlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tensegra.errors
from tensegra.runs.identity import config_hash, describe_checkout, identity

needs_git = pytest.mark.skipif(shutil.which("git") is None, reason="no git")


def git(root, *arguments, text=None):
    line = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(line, cwd=root, input=text, capture_output=True, text=True, check=True).stdout.strip()


def project(root, name="tensegra"):
    (root / "tensegra").mkdir(parents=True)
    (root / "tensegra/old.py").write_text("rate = 1\n")
    (root / "pyproject.toml").write_text(f'[project]\nname = "{name}"\n')
    return root


def commit(root):
    for line in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(root, *line)


def test_the_hash_is_of_what_decides_the_result():
    config = {"seed": 0, "trainer": {"steps": 1, "clip": 2}}
    incidental = ("out", "device", "threads", "launcher", "jobs_per_device", "logger", "save_every")
    assert config_hash(config | dict.fromkeys(incidental, 7)) == config_hash(config)
    assert config_hash({"trainer": {"clip": 2, "steps": 1}, "seed": 0}) == config_hash(config)
    assert config_hash(config | {"precision": "bf16"}) != config_hash(config)
    assert config_hash(config | {"resting": True}) == config_hash(config) != config_hash(config | {"resting": False})


def test_source_files_are_named_as_in_a_wheel_and_a_plugins_are_kept_apart(tmp_path, monkeypatch):
    (tmp_path / "their_package").mkdir()
    (tmp_path / "their_package/__init__.py").write_text("raise SystemExit")
    (tmp_path / "their_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    alone, joined = identity("eval", {}, {}), identity("eval", {}, {}, plugins=["their_package", "their_module"])
    files = alone["source"]["files"]
    assert hashlib.sha256(Path(tensegra.errors.__file__).read_bytes()).hexdigest()[:12] == files["tensegra/errors.py"]
    assert {"tensegra/envs/program/env.py", "tensegra/envs/pomdp/problems/tiger.pomdp"} <= files.keys()
    assert list(joined["source"]["plugins"]) == ["their_module.py", "their_package/__init__.py"]
    assert joined["source_hash"] == alone["source_hash"]


@needs_git
def test_uncommitted_source_is_kept_as_a_hash(tmp_path):
    commit(root := project(tmp_path / "ours"))
    assert describe_checkout(root) == {"commit": git(root, "rev-parse", "HEAD"), "diff": ""}
    (root / "notes.yaml").write_text("outside the source folders\n")
    assert describe_checkout(root)["diff"] == ""
    hashes = set()
    for name, text in (("old.py", "rate = 2"), ("new λ.py", "token = 'secret'"), ("new λ.py", "token = 'other'")):
        (root / "tensegra" / name).write_text(text)
        hashes.add(describe_checkout(root)["diff"])
    assert len(hashes) == 3
    assert all(re.fullmatch("sha256:[0-9a-f]{64}", found) for found in hashes)


@needs_git
def test_a_repository_that_only_holds_a_copy_is_not_the_source(tmp_path):
    project(tmp_path, name="theirs")
    project(tmp_path / "vendor")
    commit(tmp_path)
    assert describe_checkout(tmp_path) == describe_checkout(tmp_path / "vendor") == {"commit": None, "diff": None}
