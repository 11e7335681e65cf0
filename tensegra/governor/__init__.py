"""An active inference agent that gates the actions of another agent.

`Governor` judges the tool calls of an agent that we did not train, and `tensegra governor` serves it over MCP.
`Governed` holds an agent in one of our environments to the no-progress rule. Each name is imported when it is first
used, so that `tensegra.governor.inspection` does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensegra.governor.config import GovernorConfig
    from tensegra.governor.governor import Governor
    from tensegra.governor.results import Evaluation, Prescription, State
    from tensegra.governor.wrapper import Governed, GovernedConfig
else:
    _HOMES = {
        **dict.fromkeys(("Evaluation", "Prescription", "State"), "results"),
        **dict.fromkeys(("Governed", "GovernedConfig"), "wrapper"),
        "Governor": "governor",
        "GovernorConfig": "config",
    }

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Evaluation", "Governed", "GovernedConfig", "Governor", "GovernorConfig", "Prescription", "State"]
