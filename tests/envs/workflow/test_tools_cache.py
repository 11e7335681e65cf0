"""A cache file that is damaged, that somebody else wrote, or that the first release wrote."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tensegra.envs.workflow.tools import Pipeline
from tensegra.symbolic import Fault

RELEASED = Path(__file__).parents[2] / "fixtures/0.1/cache.db"
POLICIES = ["validate_all", "reuse_by_key"]


def words(text: str) -> list[str]:
    return text.split()


def longest(words: list[str]) -> str:
    return max(words, key=len)


def content(text: str) -> str:
    with open(text) as file:
        return file.read()


def run(steps=(words, longest), text="reuse what still holds", **options):
    return Pipeline({"text": str}, steps, cache="cache.db").run({"text": text}, **options)


def execute(statement, *parameters):
    with closing(sqlite3.connect("cache.db", isolation_level=None)) as database:
        return database.execute(statement, parameters).fetchall()


class Touching:
    """Loading its pickle makes a file."""

    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("made", [run, lambda: shutil.copyfile(RELEASED, "cache.db")], ids=["new", "released"])
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("value", pickle.dumps("wrong")),
        ("value", pickle.dumps(Touching())),
        ("value", None),
        ("record", "{"),
        ("record", "[]"),
        ("record", b"\xff"),
        ("record", None),
    ],
)
def test_a_damaged_row_is_computed_again_and_runs_no_code(column, value, made, policy):
    made()
    execute(f"UPDATE records SET {column} = ? WHERE step = 'longest'", value)
    again = run(policy=policy)
    assert (again["longest"], "longest" in again.computed) == ("reuse", True)
    assert [cause.fault for cause in again.why("longest")] == [Fault.UNPROVEN]
    assert not Path("touched").exists()
    assert run(policy=policy).computed == []


def test_what_another_user_signed_is_not_loaded(monkeypatch, tmp_path):
    def made(text: str) -> object:
        return Touching()

    run([made])
    Path("touched").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    monkeypatch.setattr(Touching, "__reduce__", lambda self: (int, ()))
    assert "not signed with your key" in str(run([made]))
    assert not Path("touched").exists()
    assert (tmp_path / "other/tensegra/pipeline.key").stat().st_mode & 0o077 == 0


def test_a_user_with_nowhere_to_keep_a_key_is_told_and_gets_right_results(tmp_path):
    (tmp_path / "home").write_text("a file")
    with pytest.warns(UserWarning, match="set XDG_STATE_HOME"):
        assert run()["longest"] == "reuse"


def test_a_damaged_note_on_an_input_is_ignored():
    def size(file: Path) -> int:
        return len(file.read_text())

    Path("a").write_text("abc")
    pipeline = Pipeline({"file": Path}, [size], cache="cache.db")
    pipeline.run({"file": Path("a")})
    execute("UPDATE inputs SET identity = '{'")
    assert pipeline.run({"file": Path("a")}).reused == ["size"]


def test_a_released_cache_keeps_its_rows_and_takes_the_new_format_when_written_to():
    shutil.copyfile(RELEASED, "cache.db")
    rows = execute("SELECT * FROM records")
    Pipeline({"text": str}, [words], cache="cache.db")
    assert Path("cache.db").read_bytes() == RELEASED.read_bytes()
    Path("a").write_text("2")
    run([content], "a")
    assert (execute("SELECT * FROM records")[:2], execute("PRAGMA user_version")) == (rows, [(2,)])


def test_an_unwatched_row_of_the_release_is_not_believed_if_its_step_could_read_a_file():
    Path("a").write_text("2")
    run([content], "a")
    fields = json.loads(execute("SELECT record FROM records")[0][0])
    del fields["effects"], fields["checksum"]
    execute("UPDATE records SET record = ?", json.dumps(fields))
    Path("a").write_text("3")
    again = run([content], "a")
    assert (again["content"], "did not watch" in str(again)) == ("3", True)
