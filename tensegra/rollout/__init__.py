"""The one loop, and everything that crosses it.

An `Env` is a batched function from state to state. An `Agent` sees only its `Observation`. `rollout` joins them, asks a
halting strategy when to stop, and lets the caller replace whatever crosses a named `Site`: `at` limits an
intervention to chosen microsteps, rows or heads, and a `Recording` keeps a site's values to patch them in. A supervised
`Task` and its `Predictor` need no loop, and `evaluate` scores them too.
"""

from tensegra.metrics import DeclaresDirections, DeclaresMetricKinds, Direction, Directions, MetricKinds
from tensegra.rollout.agent import Agent, Context, Contract, Decision, PrivilegedAgent, untouched
from tensegra.rollout.captions import Caption, Captioned
from tensegra.rollout.data import Fingerprinted, ReadsFiles
from tensegra.rollout.declarations import (
    HasBatchSize,
    HasNoPolicy,
    HasPriors,
    HasSupervision,
    NamesFeatures,
    NamesPredictor,
    Narrows,
    Ragged,
    ReadsOut,
)
from tensegra.rollout.env import Env, Labels, Oracle, Spec, Transition
from tensegra.rollout.episodes import Episodes, Split
from tensegra.rollout.evaluation import evaluate
from tensegra.rollout.limits import at
from tensegra.rollout.loop import Microstep, Trajectory, device_of, rollout, sites_of
from tensegra.rollout.messages import Action, Observation, Returns
from tensegra.rollout.patching import Recording
from tensegra.rollout.repeats import FiniteExamples, distinct_episodes
from tensegra.rollout.review import Blame, Need, Review, Reviewer
from tensegra.rollout.sites import Intervention, Moment, Site, intervene
from tensegra.rollout.task import Examples, Predictor, Task
from tensegra.rollout.variables import FALSE_TRUE, DeclaresVariables, Variable, variables_of
from tensegra.rollout.variants import (
    Checkable,
    Factors,
    InterchangeVariants,
    Octet,
    OctetVariants,
    OffersFactors,
    ReturnsVariants,
    StructureVariants,
    Twins,
    Unit,
)
from tensegra.taps import HoldsModules, Tap, inner_sites, with_rows

__all__ = [
    "FALSE_TRUE",
    "Action",
    "Agent",
    "Blame",
    "Caption",
    "Captioned",
    "Checkable",
    "Context",
    "Contract",
    "Decision",
    "DeclaresDirections",
    "DeclaresMetricKinds",
    "DeclaresVariables",
    "Direction",
    "Directions",
    "Env",
    "Episodes",
    "Examples",
    "Factors",
    "Fingerprinted",
    "FiniteExamples",
    "HasBatchSize",
    "HasNoPolicy",
    "HasPriors",
    "HasSupervision",
    "HoldsModules",
    "InterchangeVariants",
    "Intervention",
    "Labels",
    "MetricKinds",
    "Microstep",
    "Moment",
    "NamesFeatures",
    "NamesPredictor",
    "Narrows",
    "Need",
    "Observation",
    "Octet",
    "OctetVariants",
    "OffersFactors",
    "Oracle",
    "Predictor",
    "PrivilegedAgent",
    "Ragged",
    "ReadsFiles",
    "ReadsOut",
    "Recording",
    "Returns",
    "ReturnsVariants",
    "Review",
    "Reviewer",
    "Site",
    "Spec",
    "Split",
    "StructureVariants",
    "Tap",
    "Task",
    "Trajectory",
    "Transition",
    "Twins",
    "Unit",
    "Variable",
    "at",
    "device_of",
    "distinct_episodes",
    "evaluate",
    "inner_sites",
    "intervene",
    "rollout",
    "sites_of",
    "untouched",
    "variables_of",
    "with_rows",
]
