"""Sweeps across processes: workers that fail or die, and commands that are stopped."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tensegra.cli import sweeping
from tensegra.runs.sweeps import read_jobs

loky = pytest.importorskip("joblib.externals.loky")
submitit = pytest.importorskip("submitit")

HERE = str(Path(__file__).parent)
TOY = "from tensegra.cli.sweeping import JOBS; JOBS['eval'] = 'toy_job:job'"
JOBLIB = "hydra/launcher=joblib hydra.launcher.n_jobs=2"


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", HERE, prepend=os.pathsep)
    monkeypatch.setitem(sweeping.JOBS, "eval", "toy_job:job")


@pytest.fixture(scope="module", autouse=True)
def no_pool_is_left():
    yield
    if loky.reusable_executor._executor is not None:
        loky.reusable_executor._executor.shutdown(kill_workers=True)


def run(acts, overrides, out="s"):
    jobs = {name: [f"split={name.rstrip('0123456789')}"] for name in acts.split()}
    return sweeping.run_jobs("eval", jobs, Path(out), ["device=cpu", *overrides.split()])


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def command(line, setup="pass"):
    script = f"import sys; {setup}; from tensegra.cli import main; sys.exit(main(sys.argv[1:]))"
    with Path("terminal").open("w") as terminal:
        process = psutil.Popen(
            [sys.executable, "-c", script, *line.split()],
            stdout=terminal,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_joblib_loses_no_job_to_a_mistake_a_bug_or_a_killed_worker(toy, capfd):
    errors = run("bystander killed mistake bug native", JOBLIB)
    assert errors == {
        "bystander": None,
        "killed": "its process was killed, perhaps for lack of memory",
        "mistake": "no [bold]such[/] thing",
        "bug": "ZeroDivisionError: oh",
        "native": None,
    }
    assert {job.folder: job.error for job in read_jobs(Path("s"))} == errors
    assert len(Path("s/bystander/pids").read_text().split()) == 2
    assert "chatter" not in "".join(capfd.readouterr())
    assert sorted(Path("s/.sweep/jobs/native/output.log").read_text().splitlines()) == ["chatter", "native chatter"]
    assert "toy_job.py" in Path("s/.sweep/jobs/bug/output.log").read_text()


def test_one_joblib_worker_is_still_a_process_apart_with_one_thread_and_todays_folder(toy, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    assert not any(run("slow1 slow2", "launcher=joblib launcher.n_jobs=1").values())
    first, second = summary("s/slow1"), summary("s/slow2")
    assert first["end"] <= second["start"]
    assert int(Path("s/slow1/pids").read_text()) != os.getpid()
    assert (first["OMP_NUM_THREADS"], first["cwd"]) == ("1", os.getcwd())


def test_submitit_waits_for_the_rest_when_one_job_is_killed_and_hides_no_gpu(toy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0)
    errors = run("killed slow", "launcher=submitit_local")
    assert "killed" in errors["killed"]
    assert errors["slow"] is None
    assert summary("s/slow")["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert len(list(Path("s/.sweep").rglob("*_submitted.pkl"))) == 2


@pytest.mark.parametrize(("visible", "per_node", "seen"), [("2,3", 1, "2,3"), (None, 1, None), ("2,3", 0, "")])
def test_gpus_per_node_leaves_a_local_job_the_users_gpus_to_lease_from(toy, monkeypatch, visible, per_node, seen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert run("fine", f"launcher=submitit_local launcher.gpus_per_node={per_node}") == {"fine": None}
    assert summary("s/fine")["CUDA_VISIBLE_DEVICES"] == seen


@pytest.mark.parametrize(
    ("launcher", "stop", "status"),
    [
        (JOBLIB, lambda pid: os.killpg(pid, signal.SIGINT), 130),
        ("launcher=submitit_local", lambda pid: os.kill(pid, signal.SIGTERM), 143),
    ],
    ids=["joblib-ctrl-c", "submitit-sigterm"],
)
def test_a_stopped_command_lets_its_jobs_unwind_and_leaves_no_process(toy, launcher, stop, status):
    with command(f"eval -m split=endless seed=range(8) device=cpu out=s {launcher}", TOY) as process:
        until(lambda: list(Path("s").glob("*/pids")))
        started, family = next(Path("s").glob("*/pids")).parent, process.children(recursive=True)
        assert {job.folder: job.state for job in read_jobs(Path("s"))}[started.name] == "running"
        stop(process.pid)
        assert process.wait(60) == status
    until(lambda: not any(map(alive, family)), seconds=20)
    assert (started / "unwound").exists()
    assert {job.state for job in read_jobs(Path("s"))} <= {"interrupted", "pending"}
    assert "Traceback" not in Path("terminal").read_text()


def test_a_killed_joblib_sweep_goes_on_under_other_launchers_and_equals_the_serial_one(tensegra):
    line = "train -m env=pomdp env.max_steps=2 agent=gru agent.width=8 trainer.steps=4 trainer.episodes=2"
    line += " trainer.select_episodes=2 episodes=2 save_every.steps=1 device=cpu"
    with command(f"{line} seed=range(4) {JOBLIB} out=parallel") as process:
        until(lambda: list(Path("parallel").glob("*/summary.json")))
        family = process.children(recursive=True)
        process.kill()  # The command alone: its workers must notice.
        until(lambda: not any(map(alive, family)), seconds=30)
    before = read_jobs(Path("parallel"))
    unfinished = [job for job in before if job.state != "finished"]
    assert 0 < len(unfinished) < 4
    assert {job.state for job in unfinished} <= {"interrupted", "pending"}

    seed = unfinished[0].settings["seed"]
    assert "1 finished" in tensegra(f"{line} seed={seed} hydra/launcher=submitit_local out=parallel").out
    assert tensegra(f"{line} seed=range(4) out=parallel").status == 0
    assert tensegra(f"{line} seed=range(4) out=serial").status == 0
    for job in before:
        for file in ("checkpoint/model.safetensors", "episodes.csv", "curve.jsonl", "summary.json"):
            assert Path("parallel", job.folder, file).read_bytes() == Path("serial", job.folder, file).read_bytes()
