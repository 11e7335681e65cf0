"""The real client, against a stand-in for the Hub on loopback."""

import base64
import hashlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from tensegra import InputError
from tensegra.agents import GRUAgent, GRUConfig, WorkspaceAgent
from tensegra.cli import main
from tensegra.envs.probe import ProbeEnv
from tensegra.envs.program.command import CHECKPOINT
from tensegra.runs import load_checkpoint, load_runs

TOKEN = "stand-in-token"
SHIPPED = {name: (CHECKPOINT / name).read_bytes() for name in ("config.json", "model.safetensors")}


class Hub(ThreadingHTTPServer):
    def clear(self):
        self.commits, self.refs, self.access, self.blobs, self.downloads = {}, {}, {}, {}, []
        self.after_download = lambda: None
        self.down = False

    def commit(self, repo, files, branch="main"):
        refs, sha = self.refs.setdefault(repo, {}), hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[sha] = self.commits.get(refs.get(branch), {}) | files
        refs[branch] = refs[sha] = sha
        return sha

    def files(self, repo):
        return self.commits[self.refs[repo]["main"]]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, headers = self.route(unquote(urlsplit(self.path).path).strip("/").split("/"), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def route(self, path, body):
        hub, known = self.server, self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if hub.down:
            return 503, {}, {}
        if self.command == "POST" and not known:
            return 401, {"error": "Invalid username or password."}, {}
        match path:
            case ["api", "validate-yaml"]:
                return 200, {}, {}
            case ["api", "repos", "create"]:
                asked = json.loads(body)
                repo = f"{asked['organization'] or 'ada'}/{asked['name']}"
                if repo in hub.refs:
                    return 409, {"url": f"{hub.url}/{repo}"}, {}
                hub.commit(repo, {})
                hub.access[repo] = asked.get("visibility", "public")
                return 200, {"url": f"{hub.url}/{repo}"}, {}
            case [_, _, "info", "lfs", "objects", "batch"]:
                objects = json.loads(body)["objects"]
                sent = [o | {"actions": {"upload": {"href": f"{hub.url}/blobs/{o['oid']}"}}} for o in objects]
                return 200, {"objects": sent}, {}
            case ["blobs", oid]:
                hub.blobs[oid] = body
                return 200, {}, {}
            case ["api", "models", owner, name]:
                return self.repository(f"{owner}/{name}", known, "revision", "main", None, body)
            case ["api", "models", owner, name, verb, revision]:
                return self.repository(f"{owner}/{name}", known, verb, revision, None, body)
            case [owner, name, "resolve", revision, file]:
                return self.repository(f"{owner}/{name}", known, "resolve", revision, file, body)
        return 404, {}, {}

    def repository(self, repo, known, verb, revision, file, body):
        hub = self.server
        if repo not in hub.refs or (hub.access.get(repo) == "private" and not known):
            return 401, {}, {"X-Error-Code": "RepoNotFound"}
        if hub.access.get(repo) == "gated" and not known:
            return 401, {}, {"X-Error-Code": "GatedRepo"}
        if verb == "branch":
            hub.refs[repo][revision] = hub.refs[repo]["main"]
        if (sha := hub.refs[repo].get(revision)) is None:
            return 404, {}, {"X-Error-Code": "RevisionNotFound"}
        files = hub.commits[sha]
        if verb == "resolve":
            if file not in files:
                return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha}
            if self.command == "GET":
                hub.downloads.append(file)
                hub.after_download()
            return 200, files[file], {"X-Repo-Commit": sha, "ETag": f'"{hashlib.sha256(files[file]).hexdigest()}"'}
        if verb == "preupload":
            paths = [each["path"] for each in json.loads(body)["files"]]
            modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
            return 200, {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}, {}
        if verb == "commit":
            header, *added = (json.loads(line)["value"] for line in body.splitlines())
            assert header["parentCommit"] == sha
            new = {a["path"]: hub.blobs[a["oid"]] if "oid" in a else base64.b64decode(a["content"]) for a in added}
            sha = hub.commit(repo, new, revision)
            return 200, {"commitOid": sha, "commitUrl": f"{hub.url}/{repo}/commit/{sha}"}, {}
        siblings = [{"rfilename": name} for name in files]
        return 200, {"id": repo, "sha": sha, "private": hub.access.get(repo) == "private", "siblings": siblings}, {}


@pytest.fixture(scope="module")
def server():
    with Hub(("127.0.0.1", 0), Handler) as hub:
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


def point_at(monkeypatch, url):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    """It holds `ada/program`. The client sees no other host, and neither the cache nor the token of whoever tests."""
    point_at(monkeypatch, server.url)
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        monkeypatch.setattr(constants, name, True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.utils._headers.get_token", lambda: None)
    monkeypatch.chdir(tmp_path)
    server.clear()
    server.commit("ada/program", SHIPPED | {"optimiser.bin": b"large"})
    return server


def small():
    return GRUAgent(ProbeEnv.spec, GRUConfig(width=8))


def test_a_pushed_agent_comes_back_by_branch_and_by_commit(hub):
    first, second = small(), small()
    results = {"utility": {"mean": 1.5, "low": 1, "high": 2, "n": 9}}
    commit = first.push_to_hub("probe", token=TOKEN, env=ProbeEnv(), results=results)
    assert 'load_checkpoint("ada/probe")' in hub.files("ada/probe")["README.md"].decode()
    assert load_checkpoint("ada/probe").results["utility"].mean == 1.5
    second.push_to_hub("ada/probe", token=TOKEN, revision="next")
    for agent, loaded in (
        (first, GRUAgent.from_pretrained("ada/probe")),
        (first, GRUAgent.from_pretrained("ada/probe", revision=commit)),
        (second, GRUAgent.from_pretrained("ada/probe@next")),
    ):
        assert loaded.cells[0].input.weight.equal(agent.cells[0].input.weight)


def test_the_command_line_takes_a_repository(hub, tmp_path, capsys):
    (tmp_path / "sum.py").write_text("2 + 3\n")
    assert main(["run", "sum.py", "--checkpoint", "ada/program@main"]) == 0
    assert capsys.readouterr().out == "5\n"
    assert main(["eval", "checkpoint=ada/program@main", "episodes=1", "env.executed=1", "out=scores"]) == 0
    assert hub.downloads == ["config.json", "model.safetensors"]


def test_a_sweep_takes_revisions_as_typed_and_stops_when_a_branch_has_moved(hub, capsys):
    hub.commit("ada/program", SHIPPED, "1.10")
    line = ["eval", "-m", "checkpoint=ada/program", "revision=1.10,main", "episodes=1", "env.executed=1", "out=s"]
    assert main(line) == main(line) == 0
    assert "0 finished, 2 skipped" in capsys.readouterr().out
    assert list(load_runs("s").checkpoint) == ["ada/program@1.10", "ada/program@main"]
    hub.commit("ada/program", changed(training={"seed": 9}))
    assert main(line) == 1
    assert 'input files have changed since: checkpoint="ada/program@main"' in capsys.readouterr().err


def test_both_files_come_from_one_commit_though_the_branch_moves(hub):
    hub.after_download = lambda: hub.commit("ada/program", {"model.safetensors": b"newer"})
    assert load_checkpoint("ada/program").digest == load_checkpoint("builtin:program").digest


def test_a_folder_wins_over_a_repository_unless_a_revision_is_given(hub):
    small().save_pretrained("ada/program")
    assert load_checkpoint("ada/program").settings.agent["name"] == "gru"
    assert load_checkpoint("ada/program@main").settings.agent["name"] == "workspace"


@pytest.mark.parametrize("cause", ["local_files_only", "HF_HUB_OFFLINE", "cannot be reached", "status 503"])
def test_with_no_connection_the_cache_serves(hub, monkeypatch, tmp_path, cause):
    options = {"cache_dir": tmp_path / "mine"}
    digest = load_checkpoint("ada/program", **options).digest
    options["local_files_only"], hub.down = cause == "local_files_only", cause == "status 503"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", cause == "HF_HUB_OFFLINE")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if cause == "cannot be reached":
            point_at(monkeypatch, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert load_checkpoint("ada/program", **options).digest == digest
        with pytest.raises(InputError, match=f"outputs/run does not exist as a folder, and the Hub cache.*{cause}"):
            load_checkpoint("outputs/run", **options)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(("access", "message"), [("private", "if it is private, log in"), ("gated", "is gated")])
def test_a_closed_repository_needs_a_token(hub, access, message):
    hub.access["ada/program"] = access
    with pytest.raises(InputError, match=message):
        WorkspaceAgent.from_pretrained("ada/program")
    assert WorkspaceAgent.from_pretrained("ada/program", token=TOKEN).config.width == 48


def changed(**groups):
    return SHIPPED | {"config.json": json.dumps(json.loads(SHIPPED["config.json"]) | groups).encode()}


@pytest.mark.parametrize(
    ("source", "files", "message"),
    [
        ("outputs/run", {}, "outputs/run does not exist as a folder, and the Hub shows no repository"),
        ("ada/program@v9", {}, "has no branch, tag or commit 'v9'"),
        ("ada/other", {}, "no Tensegra checkpoint: it has no config.json"),
        ("ada/other", {"config.json": SHIPPED["config.json"]}, "it has no model.safetensors"),
        ("ada/other", SHIPPED | {"config.json": b'{"model_type": "gpt2"}'}, "no Tensegra checkpoint"),
        ("ada/other", changed(format=2), "format 2.*upgrade"),
        ("ada/other", changed(halting={"_target_": "this.s"}), "unknown strategy 's'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_loaded_is_named_before_any_weights_are_fetched(hub, source, files, message):
    hub.commit("ada/other", files)
    with pytest.raises(InputError, match=message):
        load_checkpoint(source)
    assert "model.safetensors" not in hub.downloads
    assert "this" not in sys.modules


def test_a_push_harms_nothing_that_is_there(hub):
    hub.commit("ada/program", {"README.md": b"My own words."})
    hub.commit("ada/gpt", {"config.json": b'{"model_type": "gpt2"}'})
    before = len(hub.commits)
    for repo, options, message in (
        ("ada/gpt", {"token": TOKEN}, "config.json that is not part of a Tensegra checkpoint"),
        ("ada/program", {"token": TOKEN, "private": True}, "is public, so nothing was pushed"),
        ("ada/new", {}, "cannot push to ada/new: the Hub answered 401.*log in"),
        ("not a name", {}, "cannot push to not a name"),
    ):
        with pytest.raises(InputError, match=message):
            small().push_to_hub(repo, **options)
    assert len(hub.commits) == before
    small().push_to_hub("ada/program", token=TOKEN)
    files = hub.files("ada/program")
    assert (files["README.md"], files["optimiser.bin"]) == (b"My own words.", b"large")
    assert load_checkpoint("ada/program").settings.agent["name"] == "gru"
