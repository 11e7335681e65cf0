"""The composition study: does an agent that has met each factor alone act rightly when it meets three at once?

It is a plug-in that ships with Tensegra: entry points register its agents, algorithms, audits and `configs`. Each name
is imported when it is first used, so that Hydra finds the configs without loading torch.
"""

from typing import TYPE_CHECKING

from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from .consumer import ConsumerAgent, ConsumerConfig
    from .consumption import Consumption
    from .factors import FactorsAudit
    from .octets import OctetsAudit
    from .planner.agent import PlannerAgent, PlannerConfig
    from .planner.learning import ModelLearning
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        ConsumerAgent="consumer",
        ConsumerConfig="consumer",
        Consumption="consumption",
        FactorsAudit="factors",
        ModelLearning="planner.learning",
        OctetsAudit="octets",
        PlannerAgent="planner.agent",
        PlannerConfig="planner.agent",
    )

__all__ = [
    "ConsumerAgent",
    "ConsumerConfig",
    "Consumption",
    "FactorsAudit",
    "ModelLearning",
    "OctetsAudit",
    "PlannerAgent",
    "PlannerConfig",
]
