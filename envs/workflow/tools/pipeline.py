"""A declared workflow with its cache, and one run of it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch

from tensegra.errors import InputError, suggest
from tensegra.registry import Kind, build
from tensegra.rollout import Agent, Episodes, Spec, rollout
from tensegra.runs import load_checkpoint

from ..features import TYPICAL_RISK
from ..graphs import Workflow
from ..local import LOCAL_SPEC
from .cache import Cache
from .declaration import Step, declare
from .env import ToolEnv
from .hints import mismatch
from .trace import PolicyStalled, Run
from .values import Value
from .workbench import Workbench


@runtime_checkable
class _BuiltForSpec(Protocol):
    spec: Spec


class Pipeline:
    """Typed functions over named inputs, in any order. A step is reused only if all that it read is unchanged.

    `cache` is a file that keeps the records between processes; without one they last as long as the pipeline.
    `ignore` names variables outside the functions, such as counters, whose changes are no reason to compute again.

    What counts as a change:

    - A value: its type and content. `1` is not `1.0`, and the order of a dictionary counts.
    - A `Path` in an input or a result: its name, and the content of the file or the whole folder.
    - A file that the step opens, or that a string in its operands, result or code names: its content.
    - A file that it writes: its content after the call; or if it only appends, whether the file exists. Pass a
      destination as a `str`.
    - A folder that it lists, a path that it asks about, and the environment variables, working directory and `sys.argv`
      that it reads.
    - A function: its bytecode, defaults and wiring, and the variables, functions and classes of yours that it uses,
      however indirectly. Comments and layout do not count. A module counts as it was loaded.
    - A library: its version, and the well-known settings of pandas, Matplotlib, NumPy, PyTorch and the standard
      library.

    Unless it is `pure`, a step always runs if it uses another process, the network, a database, the clock, unseeded
    randomness, an object whose state cannot be read, or a lookup by string such as `eval`; or if it changes a variable
    outside itself. Steps that read it are still reused if its value is the same.

    Python does not report the files that compiled code opens, as safetensors and Arrow do. Such a file is seen if a
    string names it whole. On Linux it is also seen below the working directory or a folder that the step names, down to
    2,000 folders each. A step that uses a well-known compiled reader always runs if no such file is seen. If one is
    seen, a second one elsewhere is not.

    A module of yours that a function imports in its body is imported when the run starts. Your functions under
    `functools.cache` are emptied before a step that uses them. Watching adds an audit hook for the life of the process,
    and during a call patches a few functions of `os`, `time` and the random generators.

    Each step gets its own copy of its operands, and all results are held in memory. The cache has one record a step, so
    going back to an earlier input computes again. A row of release 0.1 is reused only if it is plain built-in data from
    a function that could open no file.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any],
        steps: Iterable[Step | Callable[..., Any]],
        *,
        cache: str | Path | None = None,
        ignore: Collection[str] = (),
    ) -> None:
        self._inputs, self._ignore = dict(inputs), _names(ignore, "ignore")
        self._tools = tools = declare(self._inputs, steps)
        parents = {step: [name for name in tool.sources if name in tools] for step, tool in tools.items()}
        needs = {step: [name for name in tool.sources if name in inputs] for step, tool in tools.items()}
        self._workflow = Workflow.of(parents, needs, dict.fromkeys(tools, 0.0))
        self._cache = Cache(cache)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        policy: str | Path | Agent = "validate_all",
        trust: Collection[str] = (),
        risk: float = TYPICAL_RISK,
        seed: int = 0,
    ) -> Run:
        """Bring every step up to date. `policy` is a scripted one's name, a checkpoint, or an agent.

        Whatever the policy, nothing is reused unchecked, except that it may leave the inputs named in `trust` unread
        while their files keep their size and modification time. `risk` is the chance that it is told of such a file
        having changed all the same. `seed` is for a policy that draws at random.

        A policy that has no effect for 32 microsteps, or ends the episode early, raises `PolicyStalled`, and its work
        stays cached. The default policy needs one pass. Any other looks at every step for each level of the graph.
        """
        trust = _names(trust, "trust")
        for name in (*inputs, *sorted(trust)):
            if name not in self._inputs:
                raise InputError(f"there is no input {name!r}; {suggest(str(name), list(self._inputs))}")
        if not 0 < risk < 1:
            raise InputError(f"risk must be above 0 and below 1, got {risk}")
        values = {name: self._value(name, inputs) for name in self._inputs}
        bench = Workbench(self._tools, values, self._cache, self._ignore)
        if policy == "validate_all":
            return self._validate_all(bench)
        env, agent = _paired(policy, partial(ToolEnv, self._workflow, bench, trust, risk))
        with torch.no_grad():
            last = rollout(env, agent, Episodes.range(1, seed=seed)).state
        if not env.delivered:
            left = [self._workflow.names[slot] for slot in (last.open | last.stale)[0].nonzero()[:, 0].tolist()]
            work = f"with {left[0]!r} still to do ({len(left)} in all)" if left else "and never stopped"
            label = policy if isinstance(policy, str | Path) else type(policy).__name__
            raise PolicyStalled(f"the policy {label} stalled {work}", bench.trace)
        return bench.run()

    def _validate_all(self, bench: Workbench) -> Run:
        """What that policy does, in one pass. Through the environment, each level would cost a look at every step."""
        for step in self._workflow.names[self._workflow.requirements :]:
            usable = step in bench.records and bench.ready(step) and not bench.causes(step)
            if usable:
                bench.validate(step)
            if not usable or bench.causes(step) or not bench.reuse(step):
                bench.compute(step)
        return bench.run()

    def _value(self, name: str, inputs: Mapping[str, Any]) -> Value:
        if name not in inputs:
            raise InputError(f"input {name!r} is missing")
        if wrong := mismatch(inputs[name], self._inputs[name]):
            raise InputError(f"input {name!r}: {wrong}")
        try:
            value = Value.of(inputs[name], self._ignore)
        except Exception as error:  # Pickling runs the code of the value's classes.
            raise InputError(f"input {name!r} cannot be stored: {error}") from error
        for path in map(Path, value.identity.signs):
            if not (path.is_file() or path.is_dir()):
                raise InputError(
                    f"input {name!r}: there is no file or folder {path}; pass a place to write to as a str"
                )
            if self._cache.file is not None and self._cache.file.is_relative_to(path.resolve()):
                raise InputError(f"input {name!r}: {path} holds the cache, so every run would change it")
        return value


def _names(names: Collection[str], option: str) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Collection):
        raise InputError(f"{option} must be a list of names, got {names!r:.60}")
    return frozenset(names)


def _paired(policy: str | Path | Agent, showing: Callable[[bool], ToolEnv]) -> tuple[ToolEnv, Agent]:
    """The environment with the observation that the policy was built for, and the policy as an agent."""
    if isinstance(policy, str) and policy.isidentifier():
        env = showing(False)
        agent: Agent = build(Kind.AGENT, {"name": policy}, spec=env.spec, env=env)
        if isinstance(agent, torch.nn.Module):
            raise InputError(f"the policy {policy} must be trained; give a checkpoint, such as builtin:workflow")
        return env, agent
    if isinstance(policy, str | Path):
        checkpoint = load_checkpoint(policy)
        env = showing(checkpoint.settings.spec == LOCAL_SPEC)
        return env, checkpoint.agent(env)
    if not isinstance(policy, Agent) or isinstance(policy, type):
        raise InputError(f"policy must be a name, a checkpoint or an agent, got {policy!r:.60}")
    return showing(isinstance(policy, _BuiltForSpec) and policy.spec == LOCAL_SPEC), policy
