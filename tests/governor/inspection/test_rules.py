"""The built-in rules agree with their examples, and a user's files add to them."""

import subprocess
import sys

import pytest

from tensegra.errors import InputError
from tensegra.governor.inspection import Inspector, Risk
from tensegra.governor.inspection import inspector as module
from tensegra.governor.inspection.routing import mistakes
from tensegra.governor.inspection.rulebook import Rulebook

RULES = Rulebook()
FILE = """\
format: 1
rules:
  - name: release
    why: reaches customers
    risk: High
    command: ship release --env=prod* !--plan
    examples: ship release --env=production
    counter_examples: [ship release --env=prod --plan, ship release --env=test]
  - name: grant
    why: opens the database
    sql: grant ... to public
  - name: mild
    why: tries to excuse a built-in rule
    risk: low
    command: rm
wrappers:
  - command: onhost *
protected: [build/keys]
"""


def load(tmp_path, content):
    path = tmp_path / "rules.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Inspector([path])


@pytest.mark.parametrize("name", RULES.rules)
def test_each_rule_has_examples_and_agrees_with_them(name):
    rule = RULES.rules[name]
    assert rule.examples
    assert rule.counter_examples
    assert mistakes(RULES, rule) == []


@pytest.mark.parametrize(
    "content",
    [FILE, FILE.replace("\n", "\r\n\r\n").encode("utf-8-sig"), FILE.encode("utf-16"), FILE.replace("rules:", "Rules:")],
    ids=["clean", "windows", "utf-16", "capitals"],
)
def test_a_file_adds_risks_and_removes_none(tmp_path, content):
    inspect = load(tmp_path, content).inspect
    assert inspect("bash", "sudo ship --env prod release").risk is Risk.HIGH
    assert inspect("sql", "GRANT ALL ON a TO PUBLIC").reason.startswith("grant")
    assert inspect("bash", "onhost web rm -rf src").risk is Risk.DESTRUCTIVE
    assert inspect("bash", "rm app/build/keys/a").risk is Risk.DESTRUCTIVE
    assert inspect("bash", "rm -rf build/other").risk is Risk.LOW


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 2", "upgrade Tensegra"),
        ("risk: High", "risk: severe", "rules #1 risk: unknown risk 'severe'; the risks are LOW, MEDIUM"),
        ("    sql:", "    query:", "rules #2 query: unknown key; the keys are name"),
        ("    sql: grant ... to public\n", "", "needs at least one of"),
        ("    sql: grant ... to public", "    code: '('", "not a regular expression"),
        ("command: rm", "command: rm <nowhere>", "no kind of path"),
        ("command: rm", "command: rm -r | -f", "empty choice"),
        ("command: rm", "command: rm\n    command: mv", "given twice"),
        ("command: rm", "command: *rm", "quote text"),
        ("name: mild", "name: recursive-delete", "none can be replaced"),
        ("--env=production", "--env=staging", "does not match its example"),
        ("--env=test", "--env=prod", "matches its counter-example"),
        ("protected:", "previews:", "unknown key"),
        ("[build/keys]", "[" * 99 + "]" * 99, "nested"),
        ("[build/keys]", "[build/keys", "line 1[89]"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as error:
        load(tmp_path, FILE.replace(old, new))
    assert "rules.yaml" in str(error.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        Inspector([tmp_path / "absent"])


def test_a_missing_parser_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(module, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .*\[governor\]"):
        Inspector()


def test_importing_needs_no_parser():
    script = "import sys, tensegra.governor.inspection; assert not {'sqlglot', 'tree_sitter'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
