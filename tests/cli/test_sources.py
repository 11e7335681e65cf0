"""A user's own Hydra configs."""

from importlib.resources import files
from inspect import unwrap

import pytest
import yaml

from tensegra.cli import compose, main
from tensegra.errors import InputError
from tensegra.jobs import composition, sources

CONFIG = "# @package _global_\nepisodes: 3\n"


@pytest.fixture
def show(tmp_path, capsys):
    folder = tmp_path / "my cönfigs (a=1)"
    (folder / "mine").mkdir(parents=True)

    def shown(content):
        (folder / "mine/few.yaml").write_bytes(content)
        status = main(["eval", "--config-dir", str(folder), "+mine=few", "--cfg", "job", "seed=4"])
        printed = capsys.readouterr()
        return printed.err if status else yaml.safe_load(printed.out)

    return shown


@pytest.mark.parametrize("text", ["\ufeff" + CONFIG.replace("\n", "\r\n"), "---\n\n# A trial.\n" + CONFIG.strip()])
def test_the_package_line_counts_however_the_file_was_saved(show, text):
    settings = show(text.encode())
    assert (settings["episodes"], settings["seed"], "mine" in settings) == (3, 4, False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(CONFIG.encode("utf-16"), "is not UTF-8 text"), (b"a:\n\tb: 1", "at line 2"), (b"- 1", "must map settings")],
)
def test_a_file_that_cannot_be_read_is_named(show, content, cause):
    message = show(content)
    assert "few.yaml" in message
    assert cause in message


@pytest.mark.parametrize("name", ["env/program.yaml", "recipe/probe.yaml", "eval.yaml"])
def test_a_file_with_a_built_in_name_is_refused_unless_it_is_a_copy(name, tmp_path, capsys):
    file, line = tmp_path / name, ["eval", "--config-dir", str(tmp_path), "--cfg", "job"]
    file.parent.mkdir(exist_ok=True)
    file.write_bytes((files("tensegra.configs") / name).read_bytes())
    assert main(line) == 0
    file.write_text(CONFIG)
    assert main(line) == 1
    assert f"{file} would not be read" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["1.10", "é (1), b.csv"])
def test_a_path_is_taken_as_it_is_typed(path):
    assert compose("train", ["env=dynamics", f"env.series={path}"])["env"]["series"] == path


def test_a_plugin_lists_its_own_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_installed", lambda: [("plugin", tmp_path)])
    monkeypatch.setattr(composition, "verbatim", unwrap(sources.verbatim))
    (tmp_path / "verbatim.yaml").write_text("- env.data=*")
    assert [composition.spelled_out(text) for text in ("env.data=1.10", "seed=1")] == ["env.data='1.10'", "seed=1"]
    (tmp_path / "verbatim.yaml").write_text("env.data=*")
    with pytest.raises(InputError, match="must be a list of patterns"):
        composition.spelled_out("seed=1")
