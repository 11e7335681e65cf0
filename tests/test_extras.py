"""With only the core installed, help works, and each use of an extra names the command that installs it."""

import json
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

from tensegra.errors import install_command

SCRIPT = """
import sys
from importlib.metadata import entry_points

EXTRAS = "hydra_plugins jax joblib mcp popgym pymdp sqlglot submitit transformers tree_sitter tree_sitter_bash"
sys.modules.update(dict.fromkeys(EXTRAS.split()))
from tensegra.cli import main

for verb in entry_points(group="tensegra.verbs").names:
    try:
        assert main([verb, "--help"]) == 0, verb
    except SystemExit as exit:
        assert not exit.code, verb
for line in sys.argv[1:]:
    assert main(line.split()) == 1, line
"""
USES = {
    "bench": "eval env=gymnasium env.id=popgym:popgym-RepeatFirstEasy-v0 agent=random",
    "governor": "governor",
    "hf": "eval env=chains agent=language_model",
    "sweep": "train -m launcher=joblib",
}


def test_help_works_and_each_extra_names_its_command(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *USES.values()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for extra, message in zip(USES, done.stderr.splitlines(), strict=True):
        assert message.endswith(install_command(extra))


def test_the_command_names_where_tensegra_came_from(tmp_path, monkeypatch):
    def command(**origin):
        installed = SimpleNamespace(read_text=lambda name: json.dumps(origin) if origin else None)
        monkeypatch.setattr(metadata, "distributions", lambda name: [installed])
        return install_command("hf")

    (clone := tmp_path / "my clöne").mkdir()
    assert command(url=clone.as_uri(), dir_info={"editable": True}) == f"pip install -e '{clone}[hf]'"
    assert command(url=clone.as_uri(), dir_info={}) == f"pip install '{clone}[hf]'"
    from_git = command(url="https://example.org/t.git", vcs_info={"vcs": "git", "commit_id": "1a"})
    assert from_git == "pip install 'tensegra[hf] @ git+https://example.org/t.git@1a'"
    assert command(url=(tmp_path / "gone").as_uri()) == command() == "pip install '/path/to/tensegra[hf]'"
