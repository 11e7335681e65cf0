"""The one loop, and everything that crosses it.

An `Env` is a batched function from state to state. An `Agent` sees only its `Observation`. `rollout` joins them, asks a
halting strategy when to stop, and lets the caller replace whatever crosses a named `Site`. A supervised
`Task` and its `Predictor` need no loop, and `evaluate` scores them too.
"""

from tensegra.rollout.agent import Agent, Context, Contract, Decision, PrivilegedAgent
from tensegra.rollout.captions import Caption, Captioned
from tensegra.rollout.env import Env, Labels, Oracle, ReturnsVariants, Spec, Transition
from tensegra.rollout.episodes import Episodes, Split
from tensegra.rollout.evaluation import evaluate
from tensegra.rollout.loop import Microstep, Trajectory, rollout
from tensegra.rollout.messages import Action, Observation, Returns
from tensegra.rollout.sites import Intervention, Moment, Site
from tensegra.rollout.task import Examples, Predictor, Task

__all__ = [
    "Action",
    "Agent",
    "Caption",
    "Captioned",
    "Context",
    "Contract",
    "Decision",
    "Env",
    "Episodes",
    "Examples",
    "Intervention",
    "Labels",
    "Microstep",
    "Moment",
    "Observation",
    "Oracle",
    "Predictor",
    "PrivilegedAgent",
    "Returns",
    "ReturnsVariants",
    "Site",
    "Spec",
    "Split",
    "Task",
    "Trajectory",
    "Transition",
    "evaluate",
    "rollout",
]
