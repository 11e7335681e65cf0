"""Every format that users write: saved another way it reads the same, and damaged it gets our own error."""

import json
import re
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from tensegra import InputError
from tensegra.envs.pomdp import load, parse, reader
from tensegra.envs.program.command import _read
from tensegra.envs.workflow.wfformat import read_wfformat
from tensegra.experiments.protocol import read_protocol
from tensegra.governor import GovernorConfig
from tensegra.governor.inspection.rulebook import RuleFile
from tensegra.governor.inspection.rulebook import load as load_rules

ROOT = Path(__file__).parents[1]
TASKS = [{"id": "a", "inputFiles": ["raw"], "outputFiles": ["f"]}, {"id": "b", "parents": ["a"], "inputFiles": ["é"]}]


def workflow(tasks):
    runs = [{"id": task["id"], "runtimeInSeconds": 1.5} for task in tasks]
    sections = {"specification": {"tasks": tasks}, "execution": {"tasks": runs}}
    return json.dumps({"schemaVersion": "1.5", "workflow": sections}, indent=1, ensure_ascii=False)


def arrays(record):
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in vars(record).items()}


def rules(path):
    read = load_rules(path, RuleFile)
    return [(rule.name, rule.why, rule.risk) for rule in read.rules], read.protected


FORMATS = {
    "program": (
        lambda path: [(node.symbol, node.operands, node.value) for node in _read(str(path)).nodes],
        "# Café\nprice = 19.99e0\ntotal = max(price * 3, 4)\ntotal - 10 if 50 < total and True else -total\n",
    ),
    "pomdp": (lambda path: arrays(load(path)), (ROOT / "envs/pomdp/problems/tiger.pomdp").read_text("utf-8")),
    "workflow": (lambda path: arrays(read_wfformat(path)), workflow(TASKS)),
    "protocol": (
        read_protocol,
        "format: 1\nquestion: Café?\nseeds: [0, 1]\narms:\n  a: {settings: [agent=gru]}\nsplits:\n  s: {episodes: 2}\n"
        "endpoints:\n  e: {split: s, metric: success}\n",
    ),
    "governor": (GovernorConfig.from_yaml, "format: 1\ngoal: DEBUGGING\nhorizon: 3\ncost_weights: [0.2, 0.1, 0.4]\n"),
    "rules": (
        rules,
        "format: 1\nrules:\n  - name: ship\n    why: café\n    risk: high\n    command: ship --env=p* !--plan\n"
        "protected: [keys]\n",
    ),
}
PIECES = [
    *b'1e999 -1 0 NaN * : [ ] {} null true " ( # ~ uniform identity start: 1j &a *a <<: ?'.split(),
    *(b"9" * 5000, b"\n", b"\t", b"\0", b"\xff", b"\x0c", b"\\\n", b'"\\ud800"', b'"\\UFFFFFFFF"'),
    *(b"!!int ", b"!!bool ", b"!!timestamp ", b"!!map ", "\ufeff".encode(), "\u00a0".encode(), "²".encode()),
]


@pytest.fixture
def read(tmp_path):
    path = tmp_path / "my fïles (2)" / "FILE.TXT"
    path.parent.mkdir()

    def saved(name, content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return FORMATS[name][0](path)

    return saved


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    text = FORMATS[name][1]
    clean = read(name, text)
    assert read(name, "\ufeff" + text.replace("\n", "\r\n")) == clean
    assert read(name, "\n" + text.replace("\n", "  \n\n").rstrip()) == clean
    if name in ("program", "pomdp"):
        with pytest.raises(InputError, match="save it as UTF-8"):
            read(name, text.encode("utf-16"))
    else:
        assert read(name, text.encode("utf-16")) == clean


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_gives_a_result_or_our_own_error(read, name):
    random, words = Random(0), re.findall(rb"[\w.]+|\s+|.", FORMATS[name][1].encode())
    accepted = 0
    for _ in range(150):
        damaged, at, piece = words.copy(), random.randrange(len(words)), random.choice(PIECES)
        damaged[at] = random.choice([b"", piece, piece + words[at], random.choice(words)])
        with suppress(InputError):
            read(name, b"".join(damaged))
            accepted += 1
    assert 0 < accepted < 150


@pytest.mark.parametrize("name", FORMATS)
def test_deep_nesting_is_refused(read, name):
    with pytest.raises(InputError):
        read(name, "[" * 100_000 if name == "workflow" else "- " * 100_000)


@pytest.mark.parametrize("name", ["protocol", "governor"])
def test_aliases_cannot_multiply_the_work(read, name):
    doubling = "".join(f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(40))
    with pytest.raises(InputError, match="aliases stand for more than"):
        read(name, "k0: &k0 {x: 1}\n" + doubling)
    with pytest.raises(InputError, match="holds itself"):
        read(name, "a: &a [*a]")


def test_a_short_program_cannot_stand_for_a_huge_one(read):
    with pytest.raises(InputError, match=r"line 41, .* exponents written out"):
        read("program", "x = 1e49999\n" * 100 + "x")
    with pytest.raises(InputError, match="line 2, column 1: unsupported construct: an f-string"):
        read("program", "# it's slow\nf'" + "{1}" * 500_000 + "'")
    with pytest.raises(InputError, match="10,000 operations"):
        read("program", f"max({'1,' * 30_001})")
    with pytest.raises(InputError, match="30,000 literals"):
        read("program", "1;" * 30_001)


def test_a_pomdp_file_cannot_fill_a_table_without_end(monkeypatch):
    monkeypatch.setattr(reader, "MAX_WRITES", 250)
    with pytest.raises(InputError, match="line 4: the entries of T set more than 250 numbers"):
        parse("discount: 1 states: 10 actions: 1 observations: 1\n" + "T: * uniform\n" * 5)


def test_a_tasks_keys_may_be_in_any_case(read):
    text = FORMATS["workflow"][1]
    assert read("workflow", text.replace("parents", "Parents").replace("Files", "files")) == read("workflow", text)
