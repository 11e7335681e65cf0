"""Real processes, really killed. Each is forked from this one, which has paid for importing torch."""

import json
import os
import random
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import pytest

from tensegra import InputError
from tensegra.cli import compose
from tensegra.jobs.training import train_job
from tensegra.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

LINE = (
    "env=pomdp env.max_steps=2 agent=gru agent.width=16 algorithm=ppo ppo.epochs=1 ppo.minibatches=1 trainer.steps=4 "
    "trainer.episodes=2 trainer.select_every=2 trainer.select_episodes=2 episodes=3 device=cpu"
)
RESULTS = ("checkpoint/model.safetensors", "checkpoint/config.json", "curve.jsonl", "episodes.csv", "summary.json")


@pytest.fixture(scope="module")
def settings():
    return compose("train", [*LINE.split(), "save_every.steps=1"])


@pytest.fixture(scope="module")
def undisturbed(settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    train_job(settings | {"save_every": {"seconds": None}}, out)
    return out


def fork(settings, out, prepare=lambda: None):
    if pid := os.fork():
        return pid
    status = 1
    try:
        prepare()
        train_job(settings, out)
        status = 0
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(status)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_writing(name, *, nth=1, whole=False):
    """Be killed with half of the file written, or just as all of it is in place."""
    replace, seen = Path.replace, []

    def deadly(partial, target):
        seen.append(Path(target).name)
        if seen.count(name) == nth:
            replace(partial, target) if whole else os.truncate(partial, partial.stat().st_size // 2)
            die()
        return replace(partial, target)

    Path.replace = deadly


def after_logging(step, action):
    log = RunFolder.log

    def logging(folder, logged, figures):
        log(folder, logged, figures)
        if logged == step:
            action()

    return logging


def attempts(out):
    return json.loads((out / "receipts.json").read_text())["attempts"]


def assert_same(out, undisturbed):
    for name in RESULTS:
        assert (out / name).read_bytes() == (undisturbed / name).read_bytes(), name
    assert {file.relative_to(out) for file in out.rglob("*")} == {
        file.relative_to(undisturbed) for file in undisturbed.rglob("*")
    }


def test_a_run_killed_at_every_delicate_moment_ends_the_same(settings, undisturbed, tmp_path):
    def tear_the_curve():
        with (tmp_path / "curve.jsonl").open("a") as curve:
            curve.write('{"step": 4, "lo')
        die()

    deaths = [
        lambda: die_writing("state.safetensors", nth=2),
        lambda: setattr(RunFolder, "log", after_logging(3, tear_the_curve)),
        lambda: die_writing("model.safetensors", whole=True),
        lambda: die_writing("config.json", nth=2, whole=True),
        lambda: die_writing("summary.json"),
        lambda: die_writing("summary.json", whole=True),
    ]
    for death in deaths:
        assert wait(fork(settings, tmp_path, death)) == -signal.SIGKILL
    train_job(settings, tmp_path)
    assert_same(tmp_path, undisturbed)
    assert not (tmp_path / "state.safetensors").exists()
    assert [one["exit"] for one in attempts(tmp_path)] == ["killed"] * len(deaths)


def test_a_run_killed_at_random_moments_ends_the_same(settings, undisturbed, tmp_path):
    draw = random.Random(0)
    for _ in range(3):
        pid = fork(settings, tmp_path)
        time.sleep(draw.uniform(0.05, 0.3))
        os.kill(pid, signal.SIGKILL)
        assert wait(pid) in (0, -signal.SIGKILL)
    train_job(settings, tmp_path)
    assert_same(tmp_path, undisturbed)


def test_two_processes_cannot_both_write_a_folder(settings, undisturbed, tmp_path):
    pause = after_logging(2, lambda: os.kill(os.getpid(), signal.SIGSTOP))
    pid = fork(settings, tmp_path, lambda: setattr(RunFolder, "log", pause))
    assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
    try:
        with pytest.raises(InputError, match="in use by another run"):
            train_job(settings, tmp_path)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert wait(pid) == 0
    assert_same(tmp_path, undisturbed)
    assert [one["exit"] for one in attempts(tmp_path)] == ["finished"]


def test_a_full_disk_is_named_and_the_run_goes_on_from_its_last_state(settings, undisturbed, tmp_path, capsys):
    fill = after_logging(3, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, 8_000)))
    assert wait(fork(settings, tmp_path, lambda: setattr(RunFolder, "log", fill))) == 1
    assert "cannot write .../state.safetensors: File too large" in attempts(tmp_path)[0]["error"]
    assert not list(tmp_path.glob(".*partial"))
    train_job(settings, tmp_path)
    assert "resuming after update 2" in capsys.readouterr().err
    assert_same(tmp_path, undisturbed)
    assert [one["exit"] for one in attempts(tmp_path)] == ["failed", "finished"]


def test_a_run_resumed_on_another_device_records_it(settings, tmp_path, monkeypatch, capsys):
    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", after_logging(4, interrupt))
        patch.setattr("tensegra.jobs.job.describe_device", lambda device: "cuda:1 (a card)")
        with pytest.raises(KeyboardInterrupt):
            train_job(settings, tmp_path)
    train_job(settings, tmp_path)
    run = json.loads((tmp_path / "run.json").read_text())
    assert (run["device"], [move["device"] for move in run["resumed_on"]]) == ("cuda:1 (a card)", ["cpu"])
    assert "device was cuda:1 (a card) and is cpu" in capsys.readouterr().err
    receipts = [(one["device"], one["exit"]) for one in attempts(tmp_path)]
    assert receipts == [("cuda:1 (a card)", "interrupted"), ("cpu", "finished")]
