"""`tensegra governor`, through a real client and a real subprocess."""

import asyncio
import re
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from tensegra.cli import governor as verb
from tensegra.cli import main
from tensegra.governor import Governor

MALFORMED = [
    ("actinf_observe", {}, "obs_type"),
    ("actinf_observe", {"obs_type": "shout"}, "general_chat, code_request"),
    ("actinf_observe", {"obs_type": ["error_log"]}, "obs_type"),
    ("actinf_observe", {"obs_type": "error_log", "progress_delta": "NaN"}, "NaN"),
    ("actinf_evaluate_action", {"proposed_tool": "bash", "risk_level": "mild"}, "LOW, MEDIUM"),
    ("actinf_evaluate_action", {"proposed_tool": "bash", "args": "rm -rf /"}, "tool_args"),
    ("actinf_set_goal", {"target_regime": True}, "target_regime"),
    ("actinf_reset", {"reset_type": "all"}, "belief, episode, model"),
    ("actinf_dance", {}, "actinf_dance"),
]


async def converse(client):
    async def call(name, **arguments):
        result = await client.call_tool(f"actinf_{name}", arguments)
        assert not result.is_error, result.content
        return result.structured_content

    tools = (await client.list_tools()).tools
    assert len(tools) == 7
    assert all(tool.description and tool.output_schema["properties"] for tool in tools)

    state = await call("observe", obs_type="Code_Request", context_attributes={"files": 2})
    assert state["dominant_regime"] == "CODE_GENERATION"
    for name, arguments, message in MALFORMED:
        result = await client.call_tool(name, arguments)
        assert result.is_error
        assert message in result.content[0].text
    assert await call("get_state") == state
    assert (await call("prescribe_policy"))["prescribed_action"] == "PRAGMATIC_EXECUTE"

    test = {"proposed_tool": "bash", "tool_args": "pytest"}
    assert (await call("evaluate_action", **test))["verdict"] == "ALLOW"
    assert (await call("record_outcome", action=1, outcome_obs="error_log", success=False))["progress_index"] == 0
    assert (await call("evaluate_action", **test))["verdict_code"] == 3
    rash = await call("evaluate_action", proposed_tool="bash", risk_level="low", tool_args={"command": "rm -rf /"})
    assert rash["verdict"] == "ASK_CONFIRMATION"
    assert (await call("reset"))["confidence"] < 0.2
    assert (await call("set_goal", target_regime=3))["target_goal_regime"] == "DEBUGGING"
    await asyncio.gather(*(call("observe", obs_type="unknown", progress_delta=0.25) for _ in range(8)))


def test_a_client_completes_every_tool_and_the_server_outlives_malformed_calls(tmp_path):
    async def session():
        command = str(Path(sys.executable).with_name("tensegra"))
        async with Client(StdioServerParameters(command=command, args=["governor", "--state", str(file)])) as client:
            await converse(client)

    file = tmp_path / "state.json"
    asyncio.run(session())
    kept = Governor(state_file=file).get_state()
    assert (kept.target_goal_regime, kept.progress_index) == ("DEBUGGING", 2)


def test_a_missing_extra_names_its_install_command(monkeypatch, capsys):
    monkeypatch.setattr(verb, "find_spec", lambda name: None)
    assert main(["governor"]) == 1
    printed = capsys.readouterr()
    assert re.search(r"pip install .*\[governor\]", printed.err)
    assert not printed.out
