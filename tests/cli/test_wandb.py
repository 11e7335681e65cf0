"""The real client, offline or pointed at a closed port of our own."""

import json
import os
import shutil
import socket
import struct
import sys
from base64 import b64encode
from hashlib import md5
from importlib.resources import files
from pathlib import Path

import pytest

from tensegra.cli import compose
from tensegra.jobs.training import train_job
from tensegra.runs.folder import RunFolder

TRAIN = (
    "env=pomdp env.max_steps=1 agent=gru agent.width=8 algorithm=ppo ppo.epochs=1 ppo.minibatches=1 "
    "trainer.steps=3 trainer.episodes=2 trainer.select_episodes=2 episodes=2 save_every.steps=1 logger=wandb"
)
BLOCK, HEADER = 32768, 7


@pytest.fixture(scope="module", autouse=True)
def client(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_X_DISABLE_STATS", "true")
        patch.setenv("WANDB_X_DISABLE_META", "true")
        import wandb

        yield
        wandb.teardown()


@pytest.fixture(scope="module")
def settings(client):
    return compose("train", [*TRAIN.split(), "logger.mode=offline"])


def sent(out):
    """The records of the folder's one offline run, by kind. The file is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = Path(out).glob("wandb/offline-run-*/*.wandb")
    content, place, pieces, records = file.read_bytes(), HEADER, b"", {}
    while place < len(content):
        if BLOCK - place % BLOCK < HEADER:
            place += BLOCK - place % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pieces += content[place + HEADER : place + HEADER + length]
        place += HEADER + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            record, pieces = Record.FromString(pieces), b""
            name = record.WhichOneof("record_type")
            records.setdefault(name, []).append(getattr(record, name))
    return records


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def assert_complete(out):
    records = sent(out)
    history = [values(row.item) for row in records["history"]]
    points = [{"step": row["_step"]} | {k: v for k, v in row.items() if not k.startswith("_")} for row in history]
    assert points == [json.loads(line) for line in (out / "curve.jsonl").read_text().splitlines()]
    assert len(points) == 3
    summary = values(item for record in records["summary"] for item in record.update)
    utility = json.loads((out / "summary.json").read_text())["metrics"]["utility"]
    assert (summary["result/utility"], summary["result/utility.low"]) == (utility["mean"], utility["low"])
    (artefact,) = records["artifact"]
    assert {entry.path: entry.digest for entry in artefact.manifest.contents} == {
        file.name: b64encode(md5(file.read_bytes()).digest()).decode() for file in (out / "checkpoint").iterdir()
    }
    assert records["exit"][0].exit_code == 0
    return records["run"][0]


def test_each_job_of_a_sweep_is_one_run_in_the_sweeps_group(tensegra):
    assert tensegra(f"train -m {TRAIN} logger.mode=offline seed=0,1 out=tigers").status == 0
    runs = [assert_complete(job) for job in sorted(Path("tigers").glob("seed*"))]
    assert [(run.project, run.run_group) for run in runs] == [("tensegra", "tigers")] * 2
    assert [values(run.config.update)["seed"] for run in runs] == [0, 1]
    assert runs[0].run_id != runs[1].run_id
    assert runs[0].display_name == f"tigers/{min(Path('tigers').glob('seed*')).name}-{runs[0].run_id}"


def test_folders_of_one_name_share_no_run_name_and_no_artefact(settings, tmp_path):
    folders = [tmp_path / experiment / "seed0" for experiment in ("a", "b")]
    for folder in folders:
        train_job(settings, folder)
    first, second = map(sent, folders)
    assert first["run"][0].display_name != second["run"][0].display_name
    assert first["artifact"][0].name != second["artifact"][0].name


def test_a_repeated_sweep_sends_the_jobs_that_wandb_lacks(tensegra):
    command = f"train -m {TRAIN} logger.mode=offline seed=0,1 out=tigers"
    assert tensegra(command).status == 0
    missed, arrived = sorted(Path("tigers").glob("seed*"))
    shutil.rmtree(missed / "wandb")
    before = list(arrived.glob("wandb/offline-run-*"))
    assert tensegra(command).status == 0
    assert_complete(missed)
    assert list(arrived.glob("wandb/offline-run-*")) == before


def test_a_resumed_job_is_the_same_run_with_every_point_once(settings, tmp_path, monkeypatch):
    log = RunFolder.log

    def interrupted(folder, step, figures):
        log(folder, step, figures)
        if step == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train_job(settings, tmp_path)
    first = sent(tmp_path)
    assert (len(first["history"]), first["exit"][0].exit_code) == (2, 1)
    train_job(settings, tmp_path)
    assert assert_complete(tmp_path).run_id == first["run"][0].run_id
    before = {file: file.stat().st_mtime_ns for file in tmp_path.glob("wandb/**/*.wandb")}
    train_job(settings, tmp_path)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.glob("wandb/**/*.wandb")} == before


def test_with_no_login_the_result_is_kept_and_can_be_sent_later(settings, tmp_path, capsys):
    train_job(settings | {"logger": settings["logger"] | {"mode": "online"}}, tmp_path)
    (message,) = [line for line in capsys.readouterr().err.splitlines() if "W&B failed" in line]
    assert "login" in message
    assert json.loads((tmp_path / "receipts.json").read_text())["attempts"][0]["exit"] == "finished"
    train_job(settings | {"logger": settings["logger"] | {"group": "later"}}, tmp_path)
    assert assert_complete(tmp_path).run_group == "later"


def test_the_client_is_told_nothing_of_the_machine(settings, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_X_DISABLE_META")
    (problem := tmp_path / "private/tiger.pomdp").parent.mkdir()
    problem.write_bytes((files("tensegra.envs.pomdp") / "problems/tiger.pomdp").read_bytes())
    train_job(settings | {"env": settings["env"] | {"file": str(problem)}}, tmp_path / "run")
    records = sent(tmp_path / "run")
    assert [run.host for run in records["run"]] == [""]
    told = str([records.get(kind) for kind in ("run", "config", "summary", "environment")])
    assert "tiger.pomdp" in told
    assert not [private for private in (tmp_path.name, sys.prefix) if private in told]
