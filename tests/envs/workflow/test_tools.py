"""Running real functions: what is reused, what the guard does, and how failures end."""

import os
import runpy
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
import torch

from tensegra import InputError
from tensegra.agents import WorkspaceAgent
from tensegra.envs.workflow import Move, ValidateAll
from tensegra.envs.workflow.scripted import Rule
from tensegra.envs.workflow.tools import FailureKind, Outcome, Pipeline, PolicyStalled, Step, StepFailed
from tensegra.halting import Conclusion

POLICIES = ["recompute", "reuse_by_key", "validate_all", "cost_aware", "random", "builtin:workflow"]
POLICIES += ["builtin:workflow_local"]


def number(file: Path) -> int:
    return int(file.read_text())


def parity(number: int) -> int:
    return number % 2


def scaled(parity: int, scale: int) -> int:
    return parity * scale


def edit_silently(file, text):
    """The size and the modification time stay as they were."""
    before = file.stat()
    file.write_text(text)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "n").write_text("3")
    return {"file": tmp_path / "n", "scale": 10}


@pytest.fixture
def pipeline(inputs):
    pipeline = Pipeline({"file": Path, "scale": int}, [scaled, parity, number])
    assert pipeline.run(inputs, policy="recompute").results == {"scaled": 10, "parity": 1, "number": 3}
    return pipeline


def test_the_example_redoes_only_what_each_change_reaches(tmp_path, capsys):
    runs = runpy.run_path(str(Path(__file__).parents[3] / "examples/pipeline.py"))["main"](tmp_path)
    assert [run.computed for run in runs[1:]] == [["south", "revenue", "report"], ["north"], ["report"]]
    assert (tmp_path / "report.txt").read_text() == "tea: 37500.00\ncoffee: 18750.00\ncocoa: 75500.00\n"
    assert [cause.source for cause in runs[1].why("report")] == ["revenue", "south", "south_sales"]
    assert "<- south read an old version of south_sales" in capsys.readouterr().out


@pytest.mark.parametrize("policy", POLICIES)
def test_after_any_changes_a_default_run_equals_a_run_from_scratch(policy, tmp_path):
    random = Random(policy)
    files = {name: tmp_path / name for name in ("f", "g")}
    for file in files.values():
        file.write_text("1")
    inputs, names, reads = {**files, "x": 1}, ["f", "g", "x"], {}
    for step in "abcde":
        reads[step] = names[:] if step == "c" else random.sample(names, 2)
        names.append(step)
    offsets = dict.fromkeys(reads, 0)

    def make(offset, out):
        def step(parts: list[int | Path]) -> int | Path:
            value = (offset + sum(number(part) if isinstance(part, Path) else part for part in parts)) % 4
            if offset == 3:
                raise ValueError("broken")
            if out is None:
                return value
            out.write_text(str(value))
            return out

        return step

    for turn in range(9):
        steps = [Step(s, make(offsets[s], tmp_path / s if s in "be" else None), {"parts": reads[s]}) for s in reads]
        pipeline = Pipeline({"f": Path, "g": Path, "x": int}, steps, cache=tmp_path / "cache")
        run = pipeline.run(inputs, policy=policy, seed=turn)
        expected = {"x": inputs["x"], **{name: number(file) for name, file in files.items()}}
        for step, sources in reads.items():
            if offsets[step] != 3 and all(source in expected for source in sources):
                expected[step] = (offsets[step] + sum(expected[source] for source in sources)) % 4
        found = {step: number(value) if isinstance(value, Path) else value for step, value in run.results.items()}
        assert found == {step: expected[step] for step in reads if step in expected}
        assert run.failures.keys() == reads.keys() - expected.keys()

        offsets = {step: offset % 3 for step, offset in offsets.items()}
        for change in random.choices(["edit", "silent", "silent", "value", "code", "output"], k=random.randint(1, 2)):
            digit, file = random.randrange(4), tmp_path / random.choice("be" if change == "output" else "fg")
            if change == "value":
                inputs["x"] = digit
            elif change == "code":
                offsets[random.choice("abcde")] = digit
            elif change == "edit":
                file.write_text(str(digit))
            elif file.exists():
                edit_silently(file, str(digit))


def test_the_default_policy_in_one_pass_does_what_its_rule_does(inputs):
    def events(policy):
        pipeline, seen = Pipeline({"file": Path, "scale": int}, [scaled, parity, number]), []
        for text, scale in (("3", 1), ("3", 1), ("5", 1), ("x", 1), ("4", 2)):
            inputs["file"].write_text(text)
            os.utime(inputs["file"], (1, 1))
            run = pipeline.run(inputs | {"scale": scale}, policy=policy)
            seen.append((run.results, [(event.name, event.outcome, event.note, event.causes) for event in run.trace]))
        return seen

    assert events("validate_all") == events(ValidateAll())


def test_a_touched_file_and_an_equal_value_invalidate_nothing(pipeline, inputs):
    os.utime(inputs["file"], (1, 1))
    assert pipeline.run(inputs).computed == []
    inputs["file"].write_text("15")
    run = pipeline.run(inputs)
    assert (run.computed, run.reused, run.why("scaled")) == (["number", "parity"], ["scaled"], [])


def test_the_guard_checks_what_the_policy_would_not_and_says_so(pipeline, inputs):
    edit_silently(inputs["file"], "4")
    run = pipeline.run(inputs, policy="reuse_by_key")
    assert run["scaled"] == 0
    guarded = [(event.name, event.outcome) for event in run.trace if event.guard]
    assert guarded[:2] == [("number", Outcome.VALIDATED), ("number", Outcome.COMPUTED)]
    assert "[guard] reuse overruled" in str(run)


def test_trust_takes_the_named_risk_and_leaves_the_cache_sound(pipeline, inputs):
    edit_silently(inputs["file"], "4")
    run = pipeline.run(inputs | {"scale": 7}, policy="reuse_by_key", trust=["file"])
    assert (run["scaled"], run.trace[0].unchecked) == (7, ("file",))
    assert "UNCHECKED: trusts file" in str(run)
    assert pipeline.run(inputs | {"scale": 7})["scaled"] == 0
    inputs["file"].write_text("11")
    assert pipeline.run(inputs, policy="reuse_by_key", trust=["file"])["scaled"] == 10


def test_a_trusted_reuse_is_revised_once_the_file_proves_to_have_changed(inputs):
    def late(parity: int, file: Path, scale: int) -> int:
        return parity * scale + number(file)

    pipeline = Pipeline({"file": Path, "scale": int}, [number, parity, late])
    pipeline.run(inputs, policy="recompute")
    edit_silently(inputs["file"], "4")
    run = pipeline.run(inputs | {"scale": 7}, policy="reuse_by_key", trust=["file"])
    assert (run.results, run.reused) == ({"number": 4, "parity": 0, "late": 4}, [])
    assert "stop overruled" in str(run)


def test_a_checkpoint_drives_a_run(pipeline, inputs, tmp_path):
    WorkspaceAgent.from_pretrained("builtin:workflow").save_pretrained(tmp_path / "agent")
    edit_silently(inputs["file"], "4")
    assert pipeline.run(inputs, policy=tmp_path / "agent").results == {"scaled": 0, "parity": 0, "number": 4}


def test_an_agent_is_shown_the_observation_that_it_was_built_for(pipeline, inputs):
    edit_silently(inputs["file"], "4")
    agent = WorkspaceAgent.from_pretrained("builtin:workflow_local")
    assert pipeline.run(inputs, policy=agent).results == {"scaled": 0, "parity": 0, "number": 4}


def test_the_policy_is_shown_measured_time_as_cost(monkeypatch):
    clock, shown = [0.0], []
    monkeypatch.setattr("tensegra.envs.workflow.tools.workbench.perf_counter", lambda: clock[0])

    def taking(seconds):
        def step() -> None:
            clock[0] += seconds

        return step

    class Watching(ValidateAll):
        def choices(self, view, observation):
            shown.append(view.ratio("cost")[0, :2])
            return super().choices(view, observation)

    pipeline = Pipeline({}, [Step("a", taking(1)), Step("b", taking(3))], ignore=["clock"])
    assert pipeline.run({}).seconds == 4
    assert pipeline.run({}, policy=Watching()).seconds == 0
    assert shown[0].tolist() == pytest.approx([0.5, 1.5])


class Impatient(Rule):
    def choices(self, view, observation):
        return [(Move.STOP, view["result"])]


class Quitting(ValidateAll):
    def act(self, observation, memory, context):
        return replace(super().act(observation, memory, context), conclusions=torch.tensor([[Conclusion.MATCH]]))


@pytest.mark.parametrize("policy", [Impatient(), Quitting()], ids=lambda policy: type(policy).__name__)
def test_a_policy_that_does_not_finish_is_an_error(pipeline, inputs, policy):
    with pytest.raises(PolicyStalled, match=f"{type(policy).__name__} stalled with 'number' still to do"):
        pipeline.run(inputs, policy=policy)


def fragile(file: Path, mode: str) -> list[int]:
    if mode == "write":
        file.write_text("changed")
    broken = {"type": [1, "2"], "store": [type("Local", (int,), {})()]}
    return [1 // 0] if mode == "raise" else broken.get(mode, [1])


def total(fragile: list[int]) -> int:
    return sum(fragile)


@pytest.mark.parametrize(
    ("mode", "kind", "words"),
    [
        ("raise", FailureKind.RAISED, "ZeroDivisionError"),
        ("type", FailureKind.WRONG_TYPE, r"expected int at \[1\], got str"),
        ("store", FailureKind.UNSTORABLE, "pickle"),
        ("write", FailureKind.FILE_CHANGED, "from 'file'"),
    ],
)
def test_a_failure_is_a_typed_event_and_leaves_the_store_whole(inputs, mode, kind, words):
    pipeline = Pipeline({"file": Path, "mode": str, "number": int}, [fragile, total, parity])
    good = {"file": inputs["file"], "mode": "fine", "number": 1}
    pipeline.run(good, policy="recompute")
    run = pipeline.run(good | {"mode": mode})
    assert (run.ok, run.results) == (False, {"parity": 1})
    failed = [(event.name, event.outcome, event.failure.kind) for event in run.trace if event.failure]
    assert failed == [("fragile", Outcome.FAILED, kind), ("total", Outcome.SKIPPED, kind)]
    with pytest.raises(StepFailed, match=words):
        run["total"]
    inputs["file"].write_text("3")
    run = pipeline.run(good)
    assert (run["total"], run.computed) == (1, [])


def test_nobody_can_change_a_stored_value():
    def items() -> list[int]:
        return [1, 2]

    def last(items: list[int]) -> int:
        return items.pop()

    pipeline = Pipeline({}, [items, last, Step("again", last)])
    pipeline.run({})["items"].clear()
    assert pipeline.run({}).results == {"items": [1, 2], "last": 2, "again": 2}


def test_a_folder_is_judged_by_all_that_it_holds(tmp_path):
    def count(folder: Path) -> int:
        return sum(map(number, folder.rglob("*.txt")))

    (tmp_path / "inner").mkdir()
    pipeline = Pipeline({"folder": Path}, [count])
    assert pipeline.run({"folder": tmp_path})["count"] == 0
    (tmp_path / "inner/a.txt").write_text("1")
    assert pipeline.run({"folder": tmp_path})["count"] == 1
    edit_silently(tmp_path / "inner/a.txt", "2")
    assert pipeline.run({"folder": tmp_path})["count"] == 2


def test_a_damaged_value_is_computed_again_and_a_foreign_cache_is_refused(tmp_path, inputs):
    def declare(cache):
        return Pipeline({"number": int}, [parity], cache=cache)

    def execute(statement):
        with closing(sqlite3.connect(tmp_path / "cache", isolation_level=None)) as database:
            database.execute(statement)

    declare(tmp_path / "cache").run({"number": 3})
    execute("UPDATE records SET value = x'00'")
    run = declare(tmp_path / "cache").run({"number": 3})
    assert (run["parity"], run.computed) == (1, ["parity"])
    execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="has format 3"):
        declare(tmp_path / "cache")
    for content in ("3", "some notes\n" * 100):
        inputs["file"].write_text(content)
        with pytest.raises(InputError, match="as a cache file"):
            declare(inputs["file"])
        assert inputs["file"].read_text() == content


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"scale": "1"}, {}, "input 'scale': expected int, got str"),
        ({"scal": 1}, {}, "no input 'scal'; did you mean 'scale'"),
        ({"file": Path("absent.csv")}, {}, "input 'file': there is no file or folder absent.csv"),
        ({}, {"trust": ["number"]}, "no input 'number'"),
        ({}, {"trust": True}, "trust must be a list of names"),
        ({}, {"risk": 2}, "risk must be"),
        ({}, {"policy": "fastest"}, "unknown agent 'fastest'"),
        ({}, {"policy": "workspace"}, "must be trained"),
        ({}, {"policy": "builtin:program"}, "does not fit this environment"),
    ],
)
def test_a_bad_run_is_refused_by_name(inputs, changes, options, message):
    with pytest.raises(InputError, match=message):
        Pipeline({"file": Path, "scale": int}, [scaled, parity, number]).run(inputs | changes, **options)
