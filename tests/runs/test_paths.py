from pathlib import Path

import pytest

from tensegra.runs.paths import locate, redact, remember, shareable


@pytest.fixture(autouse=True)
def home(monkeypatch):
    monkeypatch.setenv("HOME", "/Users/Ada Lovelace")


@pytest.mark.parametrize(
    "text", ["data/a.csv", "../a.csv", "ada/agent", "/ask", "/", r"\n\n", "", "https://host.example/a/b"]
)
def test_what_names_no_machine_is_kept(text):
    assert shareable({"a": [text]}) == {"a": [text]}
    assert redact(f"a={text} and/or 1/2/3") == f"a={text} and/or 1/2/3"


def test_paths_stay_distinct_and_hide_their_folders():
    paths = ["/srv/Ada/x.csv", "/srv/Bob/x.csv", "~/x.csv", "~", "../../Ada Lovelace/x.csv", "~/checkpoint"]
    aliases = shareable(paths)
    assert len(set(aliases)) == len(paths)
    assert "Ada" not in str(aliases)
    assert shareable(aliases) == aliases


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot write /Users/Ada Lovelace/out/run.json: full", "cannot write .../run.json: full"),
        ("No such file: '/scratch/ada/a.csv'", "No such file: '.../a.csv'"),
        ("hydra.searchpath=['tensegra-file:///scratch/ada/conf']", "hydra.searchpath=['tensegra-file://.../conf']"),
        ("in /Users/Ada Lovelace", "in ..."),
    ],
)
def test_a_path_in_a_message_is_cut_to_its_name(text, expected):
    assert redact(text) == expected


def test_an_alias_leads_back_on_the_machine_that_made_it(tmp_path):
    (tmp_path / "model").mkdir()
    settings = {"agent": {"base": str(tmp_path / "model")}}
    remember(settings)
    assert Path(locate(shareable(settings))["agent"]["base"]) == tmp_path / "model"
