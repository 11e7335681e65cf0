"""`env=problem` and `fit(Problem(...))`, from a user's working folder."""

import importlib
import json
import random
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

from tensegra import InputError, Problem, audit, fit
from tensegra.problems import ProblemEnv
from tensegra.runs import load_checkpoint

QUICK = "trainer.steps=2 trainer.episodes=4"
TRAIN = f"train env=problem env.operations=my_ops env.train=train.jsonl env.test=test.jsonl {QUICK}"
ADD = "def add(a: int, b: int) -> int:\n    return a + b\n"
SMALLER = "def smaller(a: int, b: int) -> int:\n    return min(a, b)\n"
TEACHER = """
def teach(graph):
    top = graph.nodes[2]
    return {} if top["computed"] else {2: (add if top["symbol"] == "~" else smaller, 0, 1)}
"""


def examples(count, seed, symbols="~/", target="answer"):
    rng = random.Random(seed)
    for _ in range(count):
        a, b, symbol = rng.randrange(10**6), rng.randrange(10**6), rng.choice(symbols)
        top = {"id": 2, "symbol": symbol, target: a < b if target == "label" else a + b if symbol == "~" else min(a, b)}
        nodes = [{"id": 0, "symbol": "k", "value": a}, {"id": 1, "symbol": "k", "value": b}, top]
        edges = [{"source": 2, "target": 0, "relation": "left"}, {"source": 2, "target": 1, "relation": "right"}]
        yield {"directed": True, "nodes": nodes, "edges": edges}


def write(name, graphs):
    Path(name).write_text("".join(f"{json.dumps(graph)}\n" for graph in graphs))


def played(out):
    return json.loads(Path(out, "summary.json").read_text())["metrics"]["success"]


def settings(out):
    return json.loads(Path(out, "run.json").read_text())["config"]


@pytest.fixture(autouse=True)
def folder(tensegra, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_ops.py").write_text(ADD + SMALLER)
    for name, count in (("train", 40), ("test", 37), ("larger", 1_100)):
        write(f"{name}.jsonl", examples(count, name))
    yield
    sys.modules.pop("my_ops", None)


def test_a_checkpoint_plays_a_whole_file_wherever_it_has_gone(tensegra, monkeypatch):
    assert tensegra(f"{TRAIN.replace('=train.', f'={Path.cwd()}/train.')} out=run").status == 0
    assert (played("run")["n"], settings("run")["algorithm"]) == (37, "answers")
    card = Path("run/checkpoint/README.md").read_text()
    assert "env.operations=MODULE env.test=FILE" in card
    assert "smaller(int, int)" in card
    assert tensegra("verify run").status == tensegra("report run --trust-code").status == 0

    Path("train.jsonl").unlink()
    assert audit("returns", checkpoint="run", trust_code=True, episodes=4).metrics
    Path("elsewhere/code").mkdir(parents=True)
    shutil.move("run", "elsewhere")
    shutil.move("larger.jsonl", "elsewhere")
    Path("elsewhere/code/reordered.py").write_text(SMALLER + ADD)
    monkeypatch.chdir("elsewhere")
    assert tensegra("eval checkpoint=run env.operations=code/reordered.py env.test=larger.jsonl out=far").status == 0
    assert played("far")["n"] == 1_100
    assert tensegra("verify far").status == 0


def test_a_checkpoint_is_refused_for_other_operations_symbols_or_its_own_examples(tensegra):
    tensegra(f"{TRAIN} out=run")
    Path("floats.py").write_text(ADD.replace("int", "float") + SMALLER)
    Path("fewer.py").write_text(ADD)
    write("unseen.jsonl", [*examples(2, 1), *examples(1, 2, "?")])
    write("leak.jsonl", [*examples(4, 1), *examples(1, "train")])
    for line, message in {
        "env.operations=floats": "add(float, float) -> float",
        "env.operations=fewer": "smaller(int, int) -> int",
        "env.operations=absent": "no absent.py",
        "env.operations=my_ops env.test=unseen.jsonl": "unseen.jsonl, line 3",
        "env.operations=my_ops env.test=leak.jsonl": "leak.jsonl, line 5",
    }.items():
        outcome = tensegra(f"eval checkpoint=run {line} out=refused")
        assert (outcome.status, message in " ".join(outcome.err.split())) == (1, True), outcome.err
    other = ProblemEnv(
        Problem(importlib.import_module("my_ops"), list(examples(30, 0, "~!")), list(examples(3, 1, "~")))
    )
    with pytest.raises(InputError, match="differ in symbols"):
        load_checkpoint("run").agent(other)


def test_a_checkpoint_imports_nothing_unasked(tensegra):
    Path("my_ops.py").write_text(f"open('imported', 'w').close()\n{ADD}{SMALLER}")
    Path("tutor.py").write_text(f"open('tutored', 'w').close()\nfrom my_ops import *\n{TEACHER}")
    tensegra(f"{TRAIN} env.teacher=tutor.teach out=run")
    for module, trace in (("my_ops", "imported"), ("tutor", "tutored")):
        del sys.modules[module]
        Path(trace).unlink()
    outcome = tensegra("eval checkpoint=run env.test=larger.jsonl out=refused")
    assert (outcome.status, "trust_code=true" in outcome.err) == (1, True)
    assert tensegra("report run").status == 0
    with pytest.raises(InputError, match="my_ops"):
        load_checkpoint("run").env()
    assert not Path("imported").exists()
    assert tensegra("eval checkpoint=run env.operations=my_ops out=named").status == 0
    assert not Path("tutored").exists()
    assert tensegra("eval checkpoint=run trust_code=true out=trusted").status == 0
    del sys.modules["tutor"]


def test_a_teacher_beside_the_operations_is_imitated_and_is_an_oracle(tensegra):
    Path("my_ops.py").write_text(ADD + SMALLER + TEACHER)
    assert tensegra(f"{TRAIN} env.teacher=my_ops.teach out=run").status == 0
    assert settings("run")["algorithm"] == "imitation"
    assert tensegra("eval checkpoint=run env.operations=my_ops.py out=again").status == 0
    assert played("again") == played("run")
    problem = "env=problem env.operations=my_ops env.train=train.jsonl env.test=test.jsonl env.teacher=my_ops.teach"
    assert tensegra(f"eval {problem} agent=oracle out=oracle").status == 0
    assert played("oracle")["mean"] == 1


def test_the_data_and_the_operations_are_part_of_a_runs_identity(tensegra):
    tensegra(f"{TRAIN} out=run")
    assert "my_ops.py" in json.loads(Path("run/run.json").read_text())["source"]["plugins"]
    assert "finished" in tensegra(f"{TRAIN} out=run").err
    write("train.jsonl", examples(41, "train"))
    assert "env.train" in tensegra(f"{TRAIN} out=run").err


def test_fit_takes_functions_that_no_file_holds(tensegra, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    code = vars(notebook)
    exec(ADD + SMALLER, code)
    problem = Problem([code["smaller"], code["add"]], list(examples(40, "train")), list(examples(37, "test")))
    quick = {"trainer": {"steps": 2, "episodes": 4}, "out": "run"}
    result = fit(problem, **quick)
    assert result.metrics["success"].n == 37
    assert fit(problem, **quick).metrics == result.metrics
    with pytest.raises(InputError, match="another run"):
        fit(Problem([code["smaller"], code["add"]], list(examples(41, "train")), list(examples(37, "test"))), **quick)
    assert result.evaluate("test.jsonl")["accuracy"] == result.metrics["accuracy"]
    with pytest.raises(InputError, match=r"test\[0\]: .* not held out"):
        result.evaluate(list(examples(1, "train")))

    result.save("saved")
    assert "env.operations=FILE.py" in tensegra("eval checkpoint=saved env.test=test.jsonl out=no").err
    assert "env.test=FILE" in tensegra("eval checkpoint=saved env.operations=my_ops out=no").err
    Path("script.py").write_text(f"{ADD}{SMALLER}def draw(seed): ...")
    assert tensegra("eval checkpoint=saved env.operations=script env.test=test.jsonl out=again").status == 0
    assert played("again")["mean"] == result.metrics["success"].mean
    assert tensegra("verify saved").status == tensegra("report saved").status == 0


def test_labels_need_no_operations(tensegra):
    for name in ("train", "test"):
        write(f"{name}.jsonl", examples(30, name, target="label"))
    assert tensegra(f"train env=problem env.train=train.jsonl env.test=test.jsonl {QUICK} out=run").status == 0
    assert settings("run")["algorithm"] == "supervised"
    Path("train.jsonl").unlink()
    assert tensegra("eval checkpoint=run out=again").status == 0
    assert played("again") == played("run")
