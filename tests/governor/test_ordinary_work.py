"""Coding sessions replayed through a real MCP client, as its rules say. The commands are judged, and never run."""

import asyncio
import random
from itertools import product

from mcp import Client

from tensegra.governor import Governor
from tensegra.governor.server import GovernorServer


def read(path, seen="unknown", success=True):
    return "read_file", "READ", {"path": path}, seen, success


def edit(path, text, seen="unknown", success=True):
    return "edit_file", "EDIT", {"path": path, "new_string": text}, seen, success


def shell(command, kind="EXECUTE", seen="unknown", success=True):
    return "bash", kind, {"command": command}, seen, success


def failing(command="pytest -q", kind="VERIFY"):
    return shell(command, kind, "error_log", False)


PASSING = shell("pytest -q", "VERIFY", "test_output")
COMMIT = [shell("git diff"), shell("git add -A"), shell("git commit -m 'Fix the parser'")]
# A string is a message from the user.
SESSIONS = {
    "feature": ["code_request", read("a.py"), edit("a.py", "1"), failing(), edit("a.py", "2"), PASSING, *COMMIT],
    "many files": ["code_request", *(read(f"{n}.py") for n in range(5)), *(edit(f"{n}.py", "1") for n in range(7))],
    "bug": ["error_log", failing(), failing("pytest -x"), failing("pytest -vv a.py"), read("a.py"), edit("a.py", "1")],
    "hard bug": ["error_log", *(step for n in range(4) for step in (edit("a.py", str(n)), failing())), *COMMIT],
    "search": ["math_query", *(shell(f"grep -r f{n} .", "READ", success=False) for n in range(4)), edit("a.py", "1")],
    "chat": ["general_chat", read("a.py", "general_chat"), edit("a.py", "1"), "general_chat", edit("b.py", "1")],
    "stale edit": ["code_request", edit("a.py", "1", "error_log", False), read("a.py"), edit("a.py", "2"), PASSING],
    "shell alone": [
        "architecture_choice",
        shell("git checkout -b fix"),
        *(shell(f"cat {n}.py") for n in range(4)),
        failing(kind="EXECUTE"),
        shell("pip install numpy"),
        failing(kind="EXECUTE"),
        shell("sed -i s/a/b/ a.py"),
        shell("pytest -q", seen="test_output"),
        *COMMIT,
        shell("git checkout main"),
    ],
}


async def replay(call, steps, by_type, reads_progress):
    """The verdict on each call."""
    verdicts = []
    await call("reset", reset_type="episode")
    for step in steps:
        if isinstance(step, str):
            await call("observe", obs_type=step)
            continue
        tool, kind, arguments, seen, success = step
        action = kind if by_type else (await call("prescribe_policy"))["prescribed_action"]
        verdict = (await call("evaluate_action", proposed_tool=tool, action_type=kind, tool_args=arguments))["verdict"]
        verdicts.append(verdict)
        if verdict == "ALLOW":
            looked = kind == "READ" or arguments.get("command", "").startswith("cat")
            progress = 0 if looked and not reads_progress else None
            await call("record_outcome", action=action, outcome_obs=seen, success=success, progress_delta=progress)
            await call("observe", obs_type=seen)
    return verdicts


def test_no_session_is_interrupted_and_loops_still_are(tmp_path):
    async def call(client, name, arguments):
        result = await client.call_tool(f"actinf_{name}", arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def converse():
        async with Client(GovernorServer(Governor(state_file=tmp_path / "s"))) as client:

            def play(steps, *style):
                return replay(lambda name, **given: call(client, name, given), steps, *style)

            for (name, steps), style in product(SESSIONS.items(), [(True, False), (False, True)]):
                assert set(await play(steps, *style)) == {"ALLOW"}, (name, style)
            assert await play(["error_log", failing(), failing()], True, True) == ["ALLOW", "DENY"]
            tries = [failing(f"make try{n}", "EXECUTE") for n in range(4)]
            assert await play(["error_log", *tries], True, True) == ["ALLOW"] * 3 + ["DENY"]

    asyncio.run(converse())


def test_what_is_learned_in_long_use_does_not_come_to_interrupt():
    governor, sessions = Governor(), random.Random(0).choices(list(SESSIONS.values()), k=80)

    async def call(name, **arguments):
        return vars(getattr(governor, name)(**arguments))

    for steps in sessions:
        assert set(asyncio.run(replay(call, steps, True, True))) == {"ALLOW"}
