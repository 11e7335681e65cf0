"""An episode, drawn on its graph."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from tensegra.errors import InputError
from tensegra.rollout import Agent, Episodes, Microstep, PrivilegedAgent, rollout

from .env import WorkflowEnv
from .graphs import Workflow
from .public import Move
from .simulation import WorkflowState

MAX_DRAWN, _MAX_NAMED = 500, 60
_RED = "#d62728"
_LOOKS = {  # Marker and fill.
    "computed": ("o", "#f2a93b"),
    "validated, then reused": ("o", "#3f83c4"),
    "reused unchecked": ("o", "#a5d9a0"),
    "left open": ("o", "white"),
    "requirement": ("s", "0.85"),
    "probed requirement": ("s", "#3f83c4"),
}


def draw_episode(path: str | Path, env: WorkflowEnv, agent: Agent | PrivilegedAgent, episode: Episodes) -> None:
    """Play one episode and save its picture. A circle's area grows with the step's cost."""
    if len(episode) != 1:
        raise InputError(f"a picture shows one episode, got {len(episode)}")
    (workflow,) = env.workflows(episode)
    if len(workflow.names) > MAX_DRAWN:
        raise InputError(f"a picture shows at most {MAX_DRAWN} steps and requirements, got {len(workflow.names):,}")
    moves: list[torch.Tensor] = []

    def keep(step: Microstep) -> None:
        move = step.action.operation[0]
        moves.append(move * step.moment.state.public.available[0].gather(1, move[:, None])[:, 0])

    with torch.no_grad():
        played = rollout(env, agent, episode, watch=keep)
    state: WorkflowState = played.state
    made = {move: (torch.stack(moves) == move).any(0).tolist() for move in Move}
    world, instance = state.world, state.public.instance
    stale = (state.truth.relations(world.cache).any() | world.mislabelled | (state.versions > 0))[0].tolist()
    looks = [_look(slot, workflow, made) for slot in range(len(workflow.names))]

    places, tallest = _places(workflow)
    figure = Figure(figsize=(min(24, 3 + 1.3 * workflow.level.max()), min(24, 2 + 0.5 * tallest)), layout="constrained")
    axes = figure.subplots()
    for reader, read in workflow.edges.tolist():
        # An edge that skips a column bends, or it would seem to pass through the steps on its way.
        bend = f"arc3,rad={0.12 * (places[reader][0] - places[read][0] > 1)}"
        colour = "0.85" if read < workflow.requirements else "0.55"
        axes.add_patch(
            FancyArrowPatch(places[read], places[reader], arrowstyle="-", connectionstyle=bend, color=colour)
        )
    sizes = (60 + 140 * (instance.cost / instance.unit)[0].clamp(max=5)).tolist()
    for slot, (name, place, look) in enumerate(zip(workflow.names, places, looks, strict=True)):
        (marker, fill), (edge, width) = _LOOKS[look], (_RED, 2.5) if stale[slot] else ("0.3", 0.6)
        axes.scatter(*place, s=sizes[slot], marker=marker, color=fill, edgecolors=edge, linewidths=width, zorder=3)
        if len(places) <= _MAX_NAMED:
            below = (0, -3 - sizes[slot] ** 0.5 / 2)
            axes.annotate(name[-20:], place, below, textcoords="offset points", ha="center", va="top", size=7)
    keys = {look: (*_LOOKS[look], "0.3", 0.6) for look in _LOOKS if look in looks}
    keys["stale record, or changed requirement"] = ("o", "white", _RED, 2.5)
    handles = [Line2D([], [], ls="", ms=9, marker=m, mfc=fill, mec=edge, mew=w) for m, fill, edge, w in keys.values()]
    figure.legend(handles, list(keys), loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    outcome = "Correct" if played.metrics["success"] else "Wrong"
    axes.set_title(f"{outcome} result, at a cost of {float(state.cost):.3f}; recomputing everything costs 0.5", size=10)
    axes.margins(0.08)
    axes.axis("off")
    figure.savefig(path, dpi=130)


def _look(slot: int, workflow: Workflow, made: dict[Move, list[bool]]) -> str:
    if slot < workflow.requirements:
        return "probed requirement" if made[Move.PROBE][slot] else "requirement"
    if made[Move.COMPUTE][slot] or made[Move.REVISE][slot]:
        return "computed"
    if made[Move.REUSE][slot]:
        return "validated, then reused" if made[Move.VALIDATE][slot] else "reused unchecked"
    return "left open"


def _places(workflow: Workflow) -> tuple[list[tuple[float, float]], int]:
    """A column a level, each in the order of the mean height of what it reads; and the size of the tallest column."""
    reader, read = workflow.edges.T
    columns = [(workflow.level == level).nonzero()[0].tolist() for level in range(workflow.level.max() + 1)]
    places: dict[int, tuple[float, float]] = {}
    for level, column in enumerate(columns):
        heights = {slot: [places[source][1] for source in read[reader == slot]] for slot in column}
        for rank, slot in enumerate(sorted(column, key=lambda slot: sum(heights[slot]) / max(1, len(heights[slot])))):
            places[slot] = (level, (rank + 0.5) / len(column))
    return [places[slot] for slot in range(len(places))], max(map(len, columns))
