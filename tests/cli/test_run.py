import json
import re
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/programs"


@pytest.fixture(autouse=True)
def examples(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)


def test_one_bad_file_does_not_stop_the_others(tensegra):
    outcome = tensegra("run discount.py undefined_name.py guarded_division.py absent.py rebinding.py logic.py --json")
    lines = [json.loads(line) for line in outcome.out.splitlines()]
    assert outcome.status == 1
    assert [line["value"] for line in lines] == ["5397/100", None, "-1", None, "999904/3", "True"]
    assert list(lines[0]) == ["file", "value", "error", "commits", "rejected", "microsteps"]
    assert (lines[0]["error"], lines[0]["commits"], lines[0]["rejected"]) == (None, 5, 0)
    assert lines[1]["error"] == "line 2, column 5: undefined name 'b'"
    assert "No such file" in lines[3]["error"]


def test_an_untrained_agent_fails(tensegra):
    tensegra("train trainer.steps=0 trainer.select_episodes=1 episodes=1 out=untrained")
    Path("literal.py").write_text("42")
    outcome = tensegra("run discount.py literal.py --checkpoint untrained/checkpoint")
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.count("the agent stalled") == 2


def test_the_trace_shows_proposals_verdicts_and_returns(tensegra):
    outcome = tensegra("run discount.py --trace")
    assert re.search(r"3 +n1 mul +mul\(1999/100, 3\) +admitted +5997/100", outcome.out)
    assert outcome.out.endswith("\n5397/100\n")
    assert json.loads(tensegra("run discount.py --trace --json").out)["value"] == "5397/100"


def test_files_as_people_save_them(tensegra):
    source = "\n# prix en €\n" + Path("discount.py").read_text() + "\n\n"
    Path("windows.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    assert tensegra("run windows.py").out == "5397/100\n"
    Path("wide.py").write_text(source, encoding="utf-16")
    assert "save it as UTF-8" in tensegra("run wide.py").err


def test_ten_thousand_digits_are_read_and_printed(tensegra):
    Path("big.py").write_text("9" * 10_000 + " + 1")
    assert tensegra("run big.py").out == "1" + "0" * 10_000 + "\n"
