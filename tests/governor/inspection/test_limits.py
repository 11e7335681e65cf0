"""Any input gives a finding, and one past a limit is never allowed. These strings are parsed, and never run."""

import random

import pytest

from tensegra.governor.inspection import Risk
from tensegra.governor.inspection.rulebook import Rulebook
from tensegra.governor.inspection.scan import MAX_CALL, MAX_TEXT

PIECES = [*"'\"`\\\n;|&(){}[]<>$#*=- ", "$(", "${", "<<E\n", "\nE\n", "\0", "\ud800", "é", "--", "/*", "sudo ", "-c "]


def nested(depth):
    args = "ls"
    for _ in range(depth):
        args = {"a": args}
    return args


PAST = {
    "text": ("bash", "ls " + "a" * MAX_TEXT),
    "call": ("write_file", {"path": "a.txt", "content": "a" * MAX_CALL}),
    "arguments": ("bash", nested(100)),
    "json": ("bash", "[" * 50_000),
    "wrappers": ("bash", "sudo " * 20 + "ls"),
    "substitutions": ("bash", "echo " + "$(echo " * 20 + ")" * 20),
    "blocks": ("bash", "{ " * 5000 + "ls; " + "}; " * 5000),
    "brackets": ("bash", "echo " + "${a}" * 3001),
    "braces": ("bash", "echo " + "{a,b}" * 40),
    "variables": ("bash", "a=aaaa; " + "a=$a$a; " * 60),
    "loops": ("bash", "for a in 1 2 3 4 5 6 7 8; do " * 12 + "ls; " + "done; " * 12),
    "sql": ("sql", "SELECT " + "(" * 100 + "1" + ")" * 100),
    "python": ("python", "a0 = 'aa'\n" + "".join(f"a{n + 1} = a{n} + a{n}\n" for n in range(25)) + "os.remove(a25)"),
}


@pytest.mark.parametrize("name", PAST)
def test_past_a_limit_is_unresolved(inspector, name):
    finding = inspector.inspect(*PAST[name])
    assert (finding.unresolved, finding.risk) == (True, Risk.CRITICAL)
    assert len(finding.reason) < 300


def test_long_ordinary_calls_are_within_the_limits(inspector):
    assert inspector.inspect("bash", " && ".join(["git status"] * 500)).read_only
    assert inspector.inspect("sql", "SELECT 1 WHERE " + " OR ".join(["a = 1"] * 500)).read_only
    assert inspector.inspect("write_file", {"path": "a.csv", "content": "1,2\n" * MAX_TEXT}).risk is Risk.LOW


def test_a_call_that_holds_itself_is_unresolved(inspector):
    args = {}
    args["self"] = args
    assert inspector.inspect("bash", args).unresolved


def test_any_mangled_command_gives_a_finding(inspector):
    generator = random.Random(0)
    examples = [text for rule in Rulebook().rules.values() for text in (*rule.examples, *rule.counter_examples)]
    for _ in range(400):
        text = generator.choice(examples)
        for _ in range(generator.randrange(4)):
            start = generator.randrange(len(text) + 1)
            text = text[:start] + generator.choice(PIECES) + text[start + generator.randrange(3) :]
        finding = inspector.inspect(generator.choice(["bash", "sql", "python", "node", "pwsh", "write", "x"]), text)
        assert finding.risk >= Risk.CRITICAL or not finding.unresolved
        assert bool(finding.reason.encode()) == (finding.risk > Risk.LOW)
