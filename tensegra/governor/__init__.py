"""An active inference agent that gates the actions of another agent.

`Governor` judges the tool calls of an agent that we did not train, and `tensegra governor` serves it over MCP.
`Governed` holds an agent in one of our environments to the no-progress rule. Each name is imported when it is first
used, so that `tensegra.governor.inspection` does not load torch.
"""

from typing import TYPE_CHECKING

from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.governor.governor import Governor
    from tensegra.governor.messages import Evaluation, Prescription, State
    from tensegra.governor.model import GovernorConfig
    from tensegra.governor.wrapper import Governed, GovernedConfig
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        Evaluation="messages",
        Governed="wrapper",
        GovernedConfig="wrapper",
        Governor="governor",
        GovernorConfig="model",
        Prescription="messages",
        State="messages",
    )

__all__ = ["Evaluation", "Governed", "GovernedConfig", "Governor", "GovernorConfig", "Prescription", "State"]
