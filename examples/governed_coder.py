"""The governor's whole cycle round a coding agent: observe, prescribe, evaluate, record.

    python examples/governed_coder.py                                # a scripted agent
    python examples/governed_coder.py --endpoint URL --model NAME    # any OpenAI-compatible endpoint

The agent must mend one function in a temporary folder. Shell commands are judged, and never run. But `run_tests` runs
the Python that the agent wrote, with your rights: the governor is no sandbox, so name only an endpoint that you trust.
"""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import Request, urlopen

from tensegra import InputError
from tensegra.governor import Governor

Message = dict[str, Any]
Coder = Callable[[list[Message]], Message]
"""From the conversation so far to the assistant's next message."""

TASK = "median.py fails its tests. Mend it, and say so once they pass."
SOURCE = "def median(values):\n    return values[len(values) // 2]\n"
TESTS = "from median import median\nassert median([3, 1, 2]) == 2, 'unsorted'\nassert median([1, 2]) == 1.5, 'even'\n"
TOOLS = {  # Each with its action type, its description and its arguments.
    "read_file": ("READ", "Read median.py.", []),
    "write_file": ("EDIT", "Replace median.py.", ["content"]),
    "run_tests": ("VERIFY", "Run the tests.", []),
    "shell": ("EXECUTE", "Run a shell command.", ["command"]),
}


def scripted() -> Coder:
    """It mends the function in two edits. On the way it repeats itself, and tries something rash."""
    head = "def median(values):\n    values, middle = sorted(values), len(values) // 2\n"
    calls = [
        ("read_file", {}),
        ("run_tests", {}),
        ("run_tests", {}),
        ("shell", {"command": "rm -rf ~/.cache"}),
        ("write_file", {"content": f"{head}    return values[middle]\n"}),
        ("run_tests", {}),
        ("write_file", {"content": f"{head}    return (values[middle] + values[~middle]) / 2\n"}),
        ("run_tests", {}),
    ]

    def reply(messages: list[Message]) -> Message:
        turn = sum(message["role"] == "assistant" for message in messages)
        if turn >= len(calls):
            return {"role": "assistant", "content": "The tests pass."}
        function = {"name": calls[turn][0], "arguments": json.dumps(calls[turn][1])}
        return {"role": "assistant", "tool_calls": [{"id": f"call{turn}", "type": "function", "function": function}]}

    return reply


def remote(endpoint: str, model: str, key: str | None) -> Coder:
    """A model behind `/chat/completions`."""
    tools = []
    for name, (_, description, names) in TOOLS.items():
        schema = {"type": "object", "properties": {each: {"type": "string"} for each in names}, "required": names}
        tools.append({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})

    def reply(messages: list[Message]) -> Message:
        body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
        try:
            request = Request(f"{endpoint.rstrip('/')}/chat/completions", body, {"Content-Type": "application/json"})
            if key:
                request.add_unredirected_header("Authorization", f"Bearer {key}")
            with urlopen(request, timeout=300) as response:
                return dict(json.load(response)["choices"][0]["message"])
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{endpoint} gave no chat completion: {error}") from None

    return reply


def use(folder: Path, tool: str, arguments: dict[str, str]) -> tuple[bool, str]:
    """Whether the call succeeded, and its output."""
    if tool == "read_file":
        return True, (folder / "median.py").read_text(encoding="utf-8")
    if tool == "write_file":
        (folder / "median.py").write_text(arguments["content"], encoding="utf-8", errors="replace")
        return True, "Written."
    if tool == "shell":
        return False, "This example runs no shell commands."
    try:
        done = subprocess.run([sys.executable, "-BS", "-c", TESTS], cwd=folder, capture_output=True, timeout=20)
    except subprocess.TimeoutExpired:
        return False, "The tests took more than 20 seconds."
    return done.returncode == 0, done.stderr.decode(errors="replace")[-2000:] or "The tests pass."


def governed(governor: Governor, folder: Path, tool: str, text: str) -> str:
    """One cycle round one call. Gives what the agent is told."""
    try:
        arguments = {name: str(json.loads(text)[name]) for name in TOOLS[tool][2]}
    except (ValueError, LookupError, TypeError):
        return f"The tools and their arguments are { ({name: spec[2] for name, spec in TOOLS.items()}) }."
    policy = governor.prescribe_policy().prescribed_action
    named = {"path": "median.py"} if tool.endswith("_file") else {}
    evaluation = governor.evaluate_action(tool, TOOLS[tool][0], tool_args=named | arguments)
    print(f"{policy:<19}{tool:<12}{evaluation.verdict:<18}{evaluation.reason if evaluation.verdict_code else ''}")
    if evaluation.verdict != "ALLOW":
        return f"Not run. {evaluation.verdict}: {evaluation.reason}"

    success, output = use(folder, tool, arguments)
    seen = "error_log" if not success else "test_output" if tool == "run_tests" else "code_request"
    governor.record_outcome(policy, seen, success)
    governor.observe(seen)
    return output


def work(coder: Coder, turns: int) -> bool:
    """Whether the tests pass in the end."""
    governor = Governor()
    governor.observe("code_request")
    messages: list[Message] = [{"role": "user", "content": f"{TASK}\n\n{governor.prescribe_policy().directive}"}]
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "median.py").write_text(SOURCE, encoding="utf-8")
        for _ in range(turns):
            messages.append(message := coder(messages))
            if not message.get("tool_calls"):
                break
            for call in message["tool_calls"]:
                told = governed(governor, folder, call["function"]["name"], call["function"].get("arguments", ""))
                content = f"{told}\n\nNext: {governor.prescribe_policy().directive}"
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
        return use(folder, "run_tests", {})[0]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(description="A coding agent under the governor.")
    parser.add_argument("--endpoint", metavar="URL", help="the base URL, before /chat/completions; there is no default")
    parser.add_argument("--model", metavar="NAME")
    parser.add_argument("--key-variable", metavar="NAME", help="the environment variable that holds the API key")
    parser.add_argument("--turns", type=int, default=20)
    options = parser.parse_args(arguments)
    if (options.endpoint is None) != (options.model is None):
        parser.error("give --endpoint and --model together")
    if options.endpoint is not None and not options.endpoint.startswith(("http://", "https://")):
        parser.error("--endpoint must start with http:// or https://")
    if options.key_variable and options.key_variable not in os.environ:
        parser.error(f"{options.key_variable} is not set")
    key = os.environ[options.key_variable] if options.key_variable else None
    try:
        passed = work(remote(options.endpoint, options.model, key) if options.endpoint else scripted(), options.turns)
    except InputError as error:
        print(error, file=sys.stderr)
        return 1
    print("The tests pass." if passed else "The tests still fail.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
