"""The real W&B client online, against a stand-in server."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tensegra.runs.folder import RunFolder, claim
from tensegra.runs.identity import identity
from tensegra.runs.logger import LoggerConfig, is_mirrored, mirror


class StandIn(BaseHTTPRequestHandler):
    """As much of the API as it takes to make, feed and resume a run."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        query, name = request.get("query", ""), (request.get("variables") or {}).get("name")
        history, data = self.server.history, {}
        run = {"id": "stored", "name": name, "project": {"name": "p", "entity": {"name": "e"}}}
        if self.path.endswith("file_stream"):
            history += request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        elif "RunResumeStatus" in query:
            run |= {"historyLineCount": len(history), "historyTail": json.dumps(history[-1:]), "eventsTail": "[]"}
            run |= {"summaryMetrics": "{}", "config": "{}", "wandbConfig": '{"t": 1}'}
            data = {"model": {"bucket": run | {"eventsLineCount": 0, "logLineCount": 0}}}
        elif "upsertBucket" in query:
            self.server.runs.add(name)
            data = {"upsertBucket": {"bucket": run}}
        elif "createRunFiles" in query:
            data = {"createRunFiles": {"runID": "stored", "uploadHeaders": [], "files": []}}
        self.send_response(200 if self.server.up else 503)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.history, server.runs, server.up = [], set(), True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            monkeypatch.delenv(name)
        for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path))
        for name in ("STATS", "META", "MACHINE_INFO"):
            monkeypatch.setenv(f"WANDB_X_DISABLE_{name}", "true")
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        import wandb

        yield server
        server.up = True
        wandb.teardown()
        server.shutdown()


def attempt(out, steps, *, finish, timeout=60):
    config = LoggerConfig("wandb", project="p", timeout=timeout)
    with claim(out, identity("train", {"seed": 0}, {})) as folder, mirror(config, folder):
        for step in range(1, steps + 1):
            folder.log(step, {"loss": 1 / step})
        if finish:
            folder.finish({})


def test_a_resumed_run_sends_only_the_points_that_the_server_lacks(server, tmp_path, monkeypatch):
    from wandb import Run

    attempt(tmp_path / "run", 3, finish=False)
    log, offered = Run.log, []
    monkeypatch.setattr(Run, "log", lambda run, data, **at: (offered.append(at["step"]), log(run, data, **at)))
    attempt(tmp_path / "run", 5, finish=True)
    assert offered == [1, 4, 5]  # The first finds out where the server is. Each such point costs a warning.
    assert [(row["_step"], row["loss"]) for row in map(json.loads, server.history)] == [(n, 1 / n) for n in range(1, 6)]
    assert len(server.runs) == 1


def test_a_run_stopped_after_its_last_point_gains_no_empty_one(server, tmp_path):
    for finish in (False, True):
        attempt(tmp_path / "run", 2, finish=finish)
    assert [json.loads(row)["_step"] for row in server.history] == [1, 2]


def test_a_server_that_is_down_costs_one_message_and_no_result(server, tmp_path, capsys):
    server.up = False
    attempt(tmp_path / "run", 2, finish=True, timeout=0.5)
    assert capsys.readouterr().err.count("W&B failed") == 1
    assert (tmp_path / "run/summary.json").exists()
    assert json.loads((tmp_path / "run/wandb/link.json").read_text())["sent_to"] is None


@pytest.mark.parametrize("by", ["variable", "settings file"])
def test_a_run_that_wandb_kept_offline_is_sent_once_it_is_online(server, tmp_path, monkeypatch, by):
    import wandb

    (settings := tmp_path / "settings").write_text("[default]\nmode = offline\n" if by == "settings file" else "")
    with monkeypatch.context() as patch:
        if by == "variable":
            patch.setenv("WANDB_MODE", "offline")
        attempt(tmp_path / "run", 2, finish=True)
        wandb.teardown()
    assert not server.runs
    settings.unlink()
    config = LoggerConfig("wandb", project="p")
    assert not is_mirrored(config, tmp_path / "run")
    with mirror(config, RunFolder(tmp_path / "run")):
        pass
    assert [json.loads(row)["_step"] for row in server.history] == [1, 2]
    assert is_mirrored(config, tmp_path / "run")


def test_an_offline_run_outlasts_a_failure_to_send_it(server, tmp_path):
    with claim(tmp_path / "run", identity("train", {"seed": 0}, {})) as folder:
        folder.finish({})
        server.up = False
        for config in (LoggerConfig("wandb", "p", mode="offline"), LoggerConfig("wandb", "p", timeout=0.5)):
            with mirror(config, folder):
                pass
    assert len(list(tmp_path.glob("run/wandb/offline-run-*"))) == 1
    assert not is_mirrored(config, tmp_path / "run")


def test_a_link_that_leaves_its_mode_open_is_offline_if_an_offline_run_lies_beside_it(tmp_path, monkeypatch):
    for name in ("WANDB_MODE", "WANDB_ENTITY"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/link.json").write_text('{"format": 1, "id": "abc", "sent_to": [null, "p", null]}')
    assert is_mirrored(LoggerConfig("wandb", "p"), tmp_path)
    (tmp_path / "wandb/offline-run-20260101_000000-abc").mkdir()
    assert not is_mirrored(LoggerConfig("wandb", "p"), tmp_path)
