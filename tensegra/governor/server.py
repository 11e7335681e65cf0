"""The governor's seven tools, through the MCP SDK."""

from collections.abc import Awaitable, Callable, Iterable
from functools import wraps
from importlib.metadata import version
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field, StrictInt

from tensegra.errors import InputError
from tensegra.governor.governor import Governor
from tensegra.governor.messages import (
    RISKS,
    ActionType,
    Evaluation,
    ObservationType,
    Policy,
    Prescription,
    Regime,
    Reset,
    State,
)

INSTRUCTIONS = (
    "Call actinf_observe on each message or tool result, and follow actinf_prescribe_policy. Before a tool call, call "
    "actinf_evaluate_action with its exact arguments, and run it only on ALLOW. Then call actinf_record_outcome."
)


def _one_of(names: Iterable[str], meaning: str) -> Any:
    """Not an enum in the schema, by which a client would refuse another letter case or an index."""
    return Field(description=f"{meaning}: {', '.join(names)}.", examples=list(map(str, names)))


Observed = Annotated[str | StrictInt, _one_of(ObservationType, "The kind of observation")]
Arguments = Annotated[dict[str, Any] | str | None, Field(description="The call's arguments, exactly as it gets them.")]
Progress = Annotated[float | None, Field(description="How much nearer the task is to done, from -1 to 1. 0 is none.")]


class GovernorServer(MCPServer[None]):
    """An MCP server whose seven tools are a governor's methods."""

    def __init__(self, governor: Governor) -> None:
        super().__init__(
            "tensegra-governor", instructions=INSTRUCTIONS, version=version("tensegra"), log_level="WARNING"
        )
        for tool in _tools(governor):
            reads = tool.__name__ in ("actinf_get_state", "actinf_prescribe_policy")
            hints = ToolAnnotations(
                read_only_hint=reads, destructive_hint=tool.__name__ == "actinf_reset", open_world_hint=False
            )
            self.add_tool(_in_turn(tool), annotations=hints, structured_output=True)

    async def call_tool(self, name: str, arguments: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """The SDK drops an unknown argument, and a command under a misspelt `tool_args` would pass uninspected."""
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                raise ToolError(f"{name} has no argument {unknown[0]!r:.60}; it takes {', '.join(known) or 'none'}")
        return await super().call_tool(name, arguments, *args, **kwargs)


def _in_turn(tool: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """The SDK would run plain functions in threads, at the same time. A coroutine that never waits runs alone."""

    @wraps(tool)
    async def call(**arguments: Any) -> Any:
        try:
            return tool(**arguments)
        except (InputError, OSError) as error:
            raise ToolError(str(error)) from None

    return call


def _tools(governor: Governor) -> list[Callable[..., Any]]:
    def actinf_observe(
        obs_type: Observed,
        context_attributes: Annotated[dict[str, Any] | None, Field(description="Telemetry for the history.")] = None,
        tool: Annotated[str | None, Field(description="The tool whose result this is.")] = None,
        args: Arguments = None,
        progress_delta: Progress = None,
    ) -> State:
        """Report a message or a tool's result. The governor updates its belief about the work, and plans again."""
        return governor.observe(obs_type, context_attributes, tool, args, progress_delta)

    def actinf_get_state() -> State:
        """The governor's belief, goal, progress and loop flag. Reading them changes nothing."""
        return governor.get_state()

    def actinf_prescribe_policy() -> Prescription:
        """How to go on: the policy with the least expected free energy, and a one-line directive."""
        return governor.prescribe_policy()

    def actinf_evaluate_action(
        proposed_tool: Annotated[str, Field(description="The name of the tool to be called.")],
        action_type: Annotated[str | StrictInt, _one_of(ActionType, "What the call does")] = "EXECUTE",
        risk_level: Annotated[str | None, _one_of(RISKS, "Your own estimate, which inspection may raise")] = None,
        confidence_threshold: Annotated[float, Field(description="The confidence that a write needs, 0 to 1.")] = 0.8,
        tool_args: Arguments = None,
    ) -> Evaluation:
        """Judge a call before it runs. ALLOW: run it. MODIFY: follow the directive, then ask again.

        ASK_CONFIRMATION: ask the user. DENY: it is a loop, so do something else.
        """
        return governor.evaluate_action(proposed_tool, action_type, risk_level, confidence_threshold, tool_args)

    def actinf_record_outcome(
        action: Annotated[str | StrictInt, _one_of([*Policy, *ActionType], "The policy followed, or the call's type")],
        outcome_obs: Observed,
        success: bool,
        progress_delta: Progress = None,
    ) -> State:
        """Report how the last allowed call went. Progress is by default 0.1 on success and 0 on failure."""
        return governor.record_outcome(action, outcome_obs, success, progress_delta)

    def actinf_set_goal(target_regime: Annotated[str | StrictInt, _one_of(Regime, "The regime to reach")]) -> State:
        """Set the goal. Plans are charged for their drift from it, so the prescription may change."""
        return governor.set_goal(target_regime)

    def actinf_reset(reset_type: Annotated[str | StrictInt, _one_of(Reset, "How much to forget")] = "belief") -> State:
        """belief: the belief only. episode: history and loop flags too. model: what was learned, and the goal, too."""
        return governor.reset(reset_type)

    return [
        actinf_observe,
        actinf_get_state,
        actinf_prescribe_policy,
        actinf_evaluate_action,
        actinf_record_outcome,
        actinf_set_goal,
        actinf_reset,
    ]
