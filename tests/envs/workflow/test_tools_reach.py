"""What a function reaches besides its operands is watched, and its exit does not end the run."""

import sys
from functools import cache, partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType

import pytest

from tensegra.envs.workflow.tools import FailureKind, Outcome, Pipeline, Step


def around(change, function, **options):
    """The result before and after a change, with a check that nothing is computed without one."""
    pipeline = Pipeline({}, [Step("step", function)], **options)
    before = pipeline.run({})["step"]
    assert pipeline.run({}).reused == ["step"]
    change()
    return before, pipeline.run({}, policy="reuse_by_key")["step"]


@pytest.fixture
def rate(tmp_path):
    (tmp_path / "rate").write_text("2")
    return tmp_path / "rate"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Write source files, and forget the modules that were loaded from them, as a new process would."""

    def install(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(source)
        for name in [name for name in sys.modules if name.startswith("own_")]:
            del sys.modules[name]
        invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield install
    install({})


@pytest.mark.parametrize("way", ["default", "keyword", "position", "variable"])
def test_a_file_that_a_function_holds_is_judged_by_its_content(way, rate):
    def read(file: Path) -> str:
        return file.read_text()

    def default(file: Path = rate) -> str:
        return file.read_text()

    def variable() -> str:
        return rate.read_text()

    bound = {"keyword": partial(read, file=rate), "position": partial(read, rate)}
    assert around(lambda: rate.write_text("3"), {"default": default, "variable": variable, **bound}[way]) == ("2", "3")


@pytest.mark.parametrize("policy", ["reuse_by_key", "validate_all"])
def test_a_held_file_that_an_earlier_step_writes_is_seen_in_the_same_run(policy, rate):
    def write(text: str, destination: str) -> None:
        Path(destination).write_text(text)

    def read(write: None, file: Path = rate) -> str:
        return file.read_text()

    pipeline = Pipeline({"text": str, "destination": str}, [write, read])
    for text in ("2", "30", "2"):
        run = pipeline.run({"text": text, "destination": str(rate)}, policy=policy)
        assert run["read"] == text
    assert [cause.detail for cause in run.why("read")] == [f"its file {rate} changed"]


def test_a_held_file_that_changed_under_the_call_is_not_taken_as_read(rate):
    def step(file: Path = rate) -> None:
        file.read_text()
        file.write_text("3")

    pipeline = Pipeline({}, [step])
    pipeline.run({})
    rate.write_text("2")
    assert [pipeline.run({}).computed for _ in range(3)] == [["step"], ["step"], []]


@pytest.mark.parametrize("use", ['BACKENDS["a"].run()', 'getattr(backend, "K", 1)', "(backend or None).K", "backend.K"])
def test_a_module_is_watched_however_it_is_reached(use):
    backend = ModuleType("backend")
    exec("K = 2\ndef run(): return K", vars(backend))
    scope = {"backend": backend, "BACKENDS": {"a": backend}}
    exec(f"def step() -> int: return {use}", scope)
    assert around(lambda: setattr(backend, "K", 3), scope["step"]) == (2, 3)


def test_a_member_of_a_module_that_is_not_named_does_not_count():
    settings = ModuleType("settings")
    settings.K = 2

    def step() -> int:
        return settings.K

    pipeline = Pipeline({}, [step])
    pipeline.run({})
    settings.OTHER = 1
    assert pipeline.run({}).reused == ["step"]


@pytest.mark.parametrize("wrap", [lambda function: function, cache], ids=["plain", "cached"])
def test_an_attribute_of_a_function_is_watched(wrap):
    @wrap
    def helper(): ...

    def step() -> int:
        return step.k * helper.k

    step.k, helper.k = 2, 1
    assert around(lambda: setattr(step, "k", 3), step) == (2, 3)
    assert around(lambda: setattr(helper, "k", 5), step) == (3, 15)
    assert around(lambda: setattr(helper, "k", 7), step, ignore=["k"]) == (15, 15)


@pytest.mark.parametrize(
    "body",
    [
        "import own_kit.rates; return own_kit.rates.K",
        "import own_kit.rates as rates; return rates.K",
        "from own_kit.rates import K; return K",
        "from . import rates; return rates.K",
        "from .relay import get; return get()",
    ],
)
def test_a_module_imported_in_the_body_is_watched_between_processes(body, install, tmp_path):
    def run(k):
        install({"own_kit/rates.py": f"K = {k}"})
        run = Pipeline({}, [import_module("own_kit.steps").step], cache=tmp_path / "cache").run({})
        return run["step"], run.computed

    relay = "def get(): from .rates import K; return K"
    install({"own_kit/__init__.py": "", "own_kit/relay.py": relay, "own_kit/steps.py": f"def step() -> int: {body}"})
    assert [run(2), run(2), run(3)] == [(2, ["step"]), (2, []), (3, ["step"])]


def test_a_module_that_only_the_call_can_import_is_never_taken_as_unchanged(install, tmp_path):
    folder = str(tmp_path / "hidden")

    def step() -> int:
        sys.path.append(folder)
        import own_rates

        sys.path.remove(folder)
        return own_rates.K

    pipeline = Pipeline({}, [step])
    for k in (2, 3):
        install({"hidden/own_rates.py": f"K = {k}"})
        assert pipeline.run({})["step"] == k


def test_a_library_imported_in_the_body_is_watched_without_being_loaded(install, tmp_path, monkeypatch):
    def step() -> int:
        import json

        import own_library

        try:
            import own_absent
        except ImportError:
            return json.loads(own_library.K)
        return own_absent.K

    install({"site-packages/own_library.py": "K = '2'"})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    pipeline = Pipeline({}, [step])
    assert (pipeline.run({})["step"], pipeline.run({}).reused) == (2, ["step"])
    install({})
    assert (pipeline.run({}).reused, "own_library" in sys.modules) == (["step"], False)
    install({"site-packages/own_library.py": "K = '30'"})
    assert pipeline.run({})["step"] == 30


def test_an_exit_is_a_failure_and_an_interrupt_is_not():
    def exits() -> int:
        sys.exit(2)

    def other() -> int:
        return 1

    def interrupted() -> int:
        raise KeyboardInterrupt

    run = Pipeline({}, [exits, other]).run({})
    (failure,) = [event.failure for event in run.trace if event.outcome is Outcome.FAILED]
    assert (failure.kind, failure.detail, run.results) == (FailureKind.RAISED, "SystemExit: 2", {"other": 1})
    with pytest.raises(KeyboardInterrupt):
        Pipeline({}, [interrupted]).run({})
