"""A run on a user's own files: what it was trained on, what it gives away, and what it may write."""

import ctypes
import getpass
import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tensegra import InputError
from tensegra.cli import main
from tensegra.envs.dynamics import DynamicsConfig, DynamicsTask, Forecaster
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint
from tensegra.training import Supervised, TrainerConfig, train

SOURCE = Path(__file__).parents[2]
QUICK = ["trainer.steps=1", "trainer.episodes=2", "trainer.select_episodes=2", "episodes=4", "device=cpu"]
PRIVATE = "ada lovelace"
ROWS = np.random.default_rng(0).normal(size=(400, 3)).cumsum(0).round(3)
OLD, NEW = ROWS[:200], ROWS[200:]


def write_series(path, rows):
    np.savetxt(path, rows, "%.10g", ",", header=",".join("abcd"[: rows.shape[1]]), comments="")
    return path


def training(data, out, *more):
    files = [f"env.{name}={data / name}.csv" for name in ("edges", "series")]
    return ["train", "env=dynamics", "agent=forecaster", *files, *QUICK, *more, f"out={out}"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    (folder := tmp_path / PRIVATE / "data").mkdir(parents=True)
    (folder / "edges.csv").write_text("source,target\na,b\n")
    write_series(folder / "series.csv", OLD)
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")
    return folder


@pytest.fixture
def run(data):
    assert main(training(data, data.parent / "run")) == 0
    return data.parent / "run"


def task(data, rows, **options):
    series = write_series(data / "other.csv", rows)
    return DynamicsTask(DynamicsConfig(edges=str(data / "edges.csv"), series=str(series), **options))


def score(env, agent):
    return evaluate(env, agent, Episodes.range(2))["mse"]


def taught(env):
    train(env, agent := Forecaster(env.spec), Supervised(), TrainerConfig(steps=1, episodes=2, select_episodes=2))
    return agent


def test_training_rows_are_recognised_however_they_reach_the_held_out_part(data):
    taught(task(data, OLD)).save_pretrained("kept")
    agent = Forecaster.from_pretrained("kept")
    edited = OLD.copy()
    edited[::9, 0] += 1
    leaking = {
        "shares": task(data, OLD, shares=(0.2, 0.5)),
        "selection rows": task(data, OLD, shares=(0.2, 0.21)),
        "cut short": task(data, OLD[:150]),
        "rotated": task(data, np.roll(OLD, 90, 0)),
        "reversed": task(data, OLD[::-1]),
        "one old row": task(data, np.vstack([NEW, OLD[7]])),
        "edited and cut": task(data, edited[:150]),
        "other units": task(data, OLD[:150] * 1.8 + 32),
        "another node": task(data, np.column_stack([OLD, NEW[:, 0]])[:150]),
    }
    for name, env in leaking.items():
        with pytest.raises(InputError, match="are not held out"):
            pytest.fail(f"{name} gave {score(env, agent)}")
    for env in (*(task(data, rows) for rows in (OLD, edited, ROWS, NEW)), task(data, OLD, shares=(0.3, 0.1))):
        assert score(env, agent).isfinite().all()


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(0, 2, (300, 3)),
        lambda rng: rng.poisson(20, (300, 2)),
        lambda rng: np.column_stack([np.arange(300) % 24, np.sin(np.arange(300) / 9), rng.normal(size=300)]),
    ],
)
def test_rows_that_recur_by_nature_are_not_mistaken_for_training_rows(data, draw):
    rng = np.random.default_rng(0)
    agent = taught(task(data, rows := draw(rng)))
    for other in (rows, *(draw(rng) for _ in range(10))):
        assert score(task(data, other), agent).isfinite().all()
    with pytest.raises(InputError, match="are not held out"):
        score(task(data, rows, shares=(0.2, 0.5)), agent)


def test_the_record_survives_further_training_and_is_made_for_a_loop_of_ones_own(data):
    old = task(data, OLD)
    (data / "other.csv").unlink()
    Forecaster(old.spec).save_pretrained("first", env=old)
    agent = Forecaster.from_pretrained("first")
    with torch.no_grad():
        next(agent.parameters()).add_(1)
    agent.save_pretrained("second", env=task(data, NEW))
    for rows in (OLD, NEW):
        with pytest.raises(InputError, match="are not held out"):
            score(task(data, rows[:100]), Forecaster.from_pretrained("second"))


def test_commands_refuse_training_rows_before_they_make_a_folder(data, run, capsys):
    config = json.loads((run / "checkpoint/config.json").read_text())
    shutil.copytree(run / "checkpoint", "released")  # As release 0.1 saved it.
    config["env"] |= {name: str(data / f"{name}.csv") for name in ("edges", "series")}
    Path("released/config.json").write_text(json.dumps(config | {"training": {}}))
    for line in (
        ["eval", f"checkpoint={run}", "env.shares=[0.2,0.5]", "out=no"],
        ["eval", "checkpoint=released", "env.shares=[0.2,0.5]", "out=no"],
        training(data, "no", f"init_from={run}", "env.shares=[0.2,0.5]"),
    ):
        assert main(line) == 1
        assert "at least 60 of the 100 held-out examples are not held out" in capsys.readouterr().err
    write_series(data / "series.csv", OLD[:150])
    assert main(["eval", f"checkpoint={run}", "out=no"]) == 1
    assert not Path("no").exists()
    write_series(data / "series.csv", ROWS)
    assert main(["eval", f"checkpoint={run}", "episodes=2", "out=appended"]) == 0


def test_a_checkpoint_finds_its_files_where_they_were_or_where_they_went_with_it(data, run, tmp_path, monkeypatch):
    expected = load_checkpoint(run).env().examples(Episodes.range(1)).targets.value
    assert load_checkpoint(shutil.copytree(run / "checkpoint", "copy")).env().files["series"] == data / "series.csv"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    moved = data.parent.rename(tmp_path / "moved")
    assert load_checkpoint(moved / "run").env().examples(Episodes.range(1)).targets.value.equal(expected)
    write_series(moved / "data/series.csv", NEW)
    with pytest.raises(InputError, match=r"cannot find env\.series=.*give env\.series=PATH"):
        load_checkpoint(moved / "run").env()
    assert main(["eval", f"checkpoint={moved / 'run'}", "env.series=../../moved/data/series.csv", "episodes=2"]) == 0


def test_nothing_stored_names_the_machine(data, run, tmp_path):
    out = data.parent / "shared"
    shutil.copytree(run, out / "run")
    assert main(["eval", f"checkpoint={run}", "episodes=2", f"out={out / 'eval'}"]) == 0
    assert main(["eval", "-m", f"checkpoint={run},{data / 'absent'}", "episodes=2", f"out={out / 'sweep'}"]) == 1
    Forecaster.from_pretrained(run).save_pretrained(out / "saved", env=(env := task(data, NEW)))
    train(env, Forecaster(env.spec), Supervised(), TrainerConfig(1, 2), state_file=out / "state.safetensors")
    assert main(["report", str(out / "eval")]) == main(["report", str(out / "sweep")]) == 0
    for file in filter(Path.is_file, out.rglob("*")):
        for private in (tmp_path.name, "lovelace", f"of-{getpass.getuser()}", sys.prefix, str(SOURCE)):
            assert private.encode() not in file.read_bytes(), file
    _, *command, _ = json.loads((run / "receipts.json").read_text())["attempts"][0]["command"]
    assert main([*command, "out=again"]) == 0
    assert load_checkpoint("again").digest == load_checkpoint(run).digest


def test_a_runs_weights_cannot_be_saved_over(run):
    agent, before = Forecaster(load_checkpoint(run).settings.spec), load_checkpoint(run).digest
    Path("link").symlink_to(run / "checkpoint")
    for folder in (run, run / "checkpoint", run / "checkpoint/inner", run / "checkpoint/../checkpoint", "link"):
        with pytest.raises(InputError, match="belongs to the run"):
            agent.save_pretrained(folder)
    agent.save_pretrained(run / "checkpoint/../tuned")
    assert load_checkpoint(run).digest == before
    assert main(["verify", str(run)]) == 0


def test_weights_that_differ_or_are_gone_are_noticed(data, capsys):
    sweep = training(data, "sweep", "-m")
    assert main(sweep) == 0
    (run,) = Path("sweep").glob("seed0-*")
    Forecaster(load_checkpoint(run).settings.spec).save_pretrained("other")
    shutil.copytree(run, "whole")
    for harm, cause in (
        (lambda: shutil.rmtree(run / "checkpoint"), "checkpoint/model.safetensors is missing"),
        (lambda: shutil.copy("other/model.safetensors", run / "checkpoint"), "model.safetensors has changed"),
        (lambda: shutil.copy("other/config.json", run / "checkpoint"), "config.json has changed"),
        (lambda: shutil.copytree("other", run, dirs_exist_ok=True), "another model.safetensors"),
    ):
        shutil.copytree("whole", run, dirs_exist_ok=True)
        harm()
        for line in (["verify", "sweep"], training(data, run), sweep):
            capsys.readouterr()
            assert main(line) == 1
            assert cause in "".join(capsys.readouterr())
    assert load_checkpoint(run).digest == load_checkpoint("whole").digest


PROTOCOL = """\
format: 1
question: Does it run?
seeds: [0]
settings: [env=pomdp, env.max_steps=2, agent=random]
arms: {only: {}}
splits: {later: {episodes: 2}}
endpoints: {utility: {split: later, metric: utility}}
"""


def test_a_study_that_was_passed_on_names_no_machine_and_still_replays(data, tmp_path, monkeypatch):
    shutil.copy(SOURCE / "envs/pomdp/problems/tiger.pomdp", data)
    (data / "study.yaml").write_text(PROTOCOL.replace("agent=random", "agent=random, env.file=tiger.pomdp"))
    assert main(["study", f"study={data / 'study.yaml'}", "device=cpu", f"out={data / 'study'}"]) == 0
    Path("there").mkdir()
    out = (data / "study").rename("there/study")

    def page():
        assert main(["report", str(out)]) == 0
        assert not [file for file in filter(Path.is_file, out.rglob("*")) if b"lovelace" in file.read_bytes()]
        return (out / "report.html").read_text(encoding="utf-8")

    (data / "tiger.pomdp").rename("aside")
    assert "tiger.pomdp is missing" in page()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    Path("aside").rename("there/tiger.pomdp")
    assert "was played again" in page()
    assert main(["verify", str(out)]) == 0


def run_read_only(lines):
    if not os.getuid():  # Root writes anywhere, unless it gives up its capabilities. The number is that of the format.
        ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
    assert not os.access("out", os.W_OK)
    assert not any(map(main, lines))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_reading_never_writes(data):
    (data / "study.yaml").write_text(PROTOCOL)
    lines = [
        training(data, "out/run"),
        ["eval", "-m", "checkpoint=out/run", "episodes=2", "out=out/sweep"],
        ["study", f"study={data / 'study.yaml'}", "device=cpu", "out=out/study"],
        ["study", "analyse=out/study"],
        *([verb, "out"] for verb in ("status", "verify")),
        ["report", "out/run"],
    ]

    def snapshot():
        stats = {path: path.stat() for path in Path("out").rglob("*")}
        # A study holds its lock wherever it could write, and older releases of filelock touch that empty file.
        return {path: (path.name == ".study.lock" or s.st_mtime_ns, s.st_ino) for path, s in stats.items()}

    assert not any(map(main, lines))
    before = snapshot()
    assert not any(map(main, lines))
    assert snapshot() == before

    if os.name != "posix" or (sys.platform != "linux" and not os.getuid()):
        pytest.skip("cannot make a folder read-only here")
    for lock in Path("out").rglob("*lock"):  # An archive may have none.
        lock.unlink()
    for path in (*snapshot(), Path("out")):
        path.chmod(0o555)
    lines.append(["eval", "checkpoint=out/run", "episodes=2", "out=elsewhere"])
    (process := multiprocessing.get_context("fork").Process(target=run_read_only, args=[lines])).start()
    process.join()
    assert process.exitcode == 0
