"""The example of the whole cycle, with a local stand-in for a model's endpoint."""

import json
import runpy
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "governed_coder.py"))
VERDICTS = ["ALLOW", "ALLOW", "DENY", "ASK_CONFIRMATION", "ALLOW", "ALLOW", "ALLOW", "ALLOW"]


@pytest.fixture
def stand_in(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(server.answer(body["messages"])).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.arguments = ["--endpoint", f"http://127.0.0.1:{server.server_port}/v1/", "--model", "stand-in"]
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def verdicts(printed):
    return [line.split()[2] for line in printed.splitlines()[:-1]]


def test_the_scripted_agent_is_stopped_twice_and_mends_the_code(capsys):
    assert EXAMPLE["main"]([]) == 0
    assert verdicts(capsys.readouterr().out) == VERDICTS


def test_an_endpoint_drives_the_same_cycle_and_hears_the_verdicts(stand_in, capsys, monkeypatch):
    monkeypatch.setenv("STAND_IN_KEY", "test-key")
    stand_in.answer = lambda messages: {"choices": [{"message": EXAMPLE["scripted"]()(messages)}]}
    assert EXAMPLE["main"]([*stand_in.arguments, "--key-variable", "STAND_IN_KEY"]) == 0
    assert verdicts(capsys.readouterr().out) == VERDICTS
    path, authorization, body = stand_in.requests[-1]
    assert (path, authorization, body["model"]) == ("/v1/chat/completions", "Bearer test-key", "stand-in")
    assert len(body["tools"]) == 4
    told = {message["tool_call_id"]: message["content"] for message in body["messages"] if message["role"] == "tool"}
    assert told["call2"].startswith("Not run. DENY")


def test_a_models_malformed_call_is_answered_and_a_malformed_reply_is_reported(stand_in, capsys):
    call = {"id": "1", "function": {"name": "write_file", "arguments": "{"}}
    reply = {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]}
    stand_in.answer = lambda messages: reply if len(messages) == 1 else {"error": "busy"}
    assert EXAMPLE["main"](stand_in.arguments) == 1
    _, authorization, body = stand_in.requests[-1]
    assert authorization is None
    assert "content" in body["messages"][-1]["content"]
    assert "gave no chat completion" in capsys.readouterr().err
