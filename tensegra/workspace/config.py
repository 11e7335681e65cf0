"""The options of the workspace agent."""

from dataclasses import dataclass
from typing import Any

from tensegra.arguments import TARGET
from tensegra.attention.edge_list import AGGREGATIONS
from tensegra.options import check_choice, check_ranges
from tensegra.workspace.parts import PROTOCOLS

MAX_WIDTH, MAX_DEPTH, MAX_HISTORY = 8192, 256, 4096
"""These hold for the neural baselines too."""

Recipe = dict[str, Any]
"""`{"_target_": name, **options}`: the plain data from which a config or a checkpoint builds a part."""

_CHOICES = {
    "gate": ("local", "global"),
    "compute": ("recurrent", "fixed"),
    "transitions": ("protected", "learned"),
    "returns": ("held", "once"),
    "structure": ("graph", "none", "local"),
    "aggregation": AGGREGATIONS,
}


@dataclass(frozen=True)
class WorkspaceConfig:
    """The size of a `WorkspaceAgent`, the options of its stock parts, and the recipes of any others."""

    width: int = 48
    depth: int = 1
    """Applications of the one shared cell in a microstep. With no graph, perception has as many layers too."""
    gate: str = "local"
    """`local`: each candidate decides whether to commit. `global`: the workspace picks at most one."""
    compute: str = "recurrent"
    """`recurrent`: the state is carried on. `fixed`: each microstep starts afresh, and has only its `depth`."""
    transitions: str = "protected"
    """`protected`: the executor's returns are encoded. `learned`: the agent's own predictions of them are."""
    returns: str = "held"
    """`held`: a return is read again at every microstep. `once`: only as it arrives."""
    structure: str = "graph"
    """`graph`: a row attends along the relations. `none`: to every row, by content. `local`: to no other row.

    Pointers keep to neighbours under all three.
    """
    state_noise: float = 0.1
    """Added to the carried state in training, so that the cell learns to pull a drifting state back.

    Not while the agent explores: a sampled action must have the same probability when its episode is replayed.
    """
    history: int = 32
    """With no graph: how many past observations stay in the workspace as rows, beside the first."""
    critic: bool | None = None
    """Whether there is a value head. By default there is one only where there is no graph."""
    perception: Recipe | None = None
    """Like the next five: `{"_target_": "idea.Cell", **options}`. With no `_target_`, options of the stock part.

    Here, `{"model": NAME, **options}` is short for a `PretrainedPerception`.
    """
    grounding: Recipe | None = None
    attention: Recipe | None = None
    cell: Recipe | None = None
    encoder: Recipe | None = None
    proposer: Recipe | None = None
    aggregation: str = "softmax"
    """How a row combines what it reads along a relation: `softmax`, `sum` or `max`."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice(name, vars(self)[name], choices)
        check_ranges(self, width=(1, MAX_WIDTH), depth=(1, MAX_DEPTH), state_noise=(0, 10), history=(1, MAX_HISTORY))
        for role in PROTOCOLS:  # A config file has these two as null, so that one override can name a part.
            given = (vars(self)[role] or {}).items()
            recipe = {key: value for key, value in given if value is not None or key not in (TARGET, "model")}
            if role == "perception" and "model" in recipe:
                recipe.setdefault(TARGET, "PretrainedPerception")
            object.__setattr__(self, role, recipe or None)
