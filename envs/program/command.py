"""`tensegra run`: one result a file, and one bad file does not stop the others.

With `--json`, a line has `file`, `value`, `error`, `commits`, `rejected` and `microsteps`. The value is text as Python
prints it, or null beside an error. Any error makes the exit status 1.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from rich.console import Console

from tensegra import InputError
from tensegra.jobs.console import progress
from tensegra.rollout import Agent, Microstep
from tensegra.runs import Checkpoint, accelerate

from .display import Trace
from .env import ProgramEnv
from .execution import Execution, execute
from .language import Program, show
from .syntax import MAX_CHARACTERS, parse

CHECKPOINT = Path(__file__).parent / "checkpoint"
"""`builtin:program`."""


def run_files(
    files: Sequence[str], checkpoint: Checkpoint, device: torch.device, *, as_json: bool, trace: bool, resting: bool
) -> int:
    """Print each file's result, and give the exit status."""
    agent = checkpoint.agent(ProgramEnv(), device)
    accelerate(agent, resting=resting)
    # With --json, standard output holds nothing else.
    console = Console(stderr=as_json) if trace else None
    failed = False
    for file in files:
        try:
            result = _run(file, agent, console)
        except InputError as error:
            result = Execution(error=str(error))
        value = None if result.value is None else show(result.value)
        if as_json:
            print(json.dumps({"file": file, **asdict(result), "value": value}), flush=True)
        elif value is None:
            print(f"{file}: {result.error}", file=sys.stderr)
        else:
            print(f"{file}: {value}" if len(files) > 1 else value, flush=True)
        failed |= value is None
    return int(failed)


def _run(file: str, agent: Agent, console: Console | None) -> Execution:
    program = _read(file)
    trace = None if console is None else Trace(program)
    with progress(f"{file}: microsteps", None) as update:

        def watch(step: Microstep) -> None:
            update(advance=1, note=f"{int(step.transition.state.stats.commits):,} commits")
            if trace is not None:
                trace(step)

        result = execute(program, agent, watch=watch)
    if console is not None and trace is not None:
        console.print(trace.table)
    return result


def _read(file: str) -> Program:
    try:
        with open(file, encoding="utf-8-sig") as text:
            return parse(text.read(MAX_CHARACTERS + 1))
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"the file is not UTF-8 text ({error.reason}); save it as UTF-8") from None
