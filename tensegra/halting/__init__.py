"""When an episode is over: pure, batched strategies, after the Thousand Brains Project's recognition strategies.

A strategy maps a `ModelView` and a `Counter` to a `Result`. It keeps no state and never waits for the device.
Build one directly or with `from_config`, and add your own with `register`.
"""

from tensegra.halting.config import from_config, register
from tensegra.halting.rules import (
    AnyPolicy,
    BeliefConverged,
    GainBelowPrice,
    MaximumSteps,
    MaxTotalSteps,
    MinEvalMaxTotalSteps,
    MinimumLMs,
    MontyIsDone,
    NaiveScan,
    ObjectRecognition,
    StepLimit,
)
from tensegra.halting.strategy import Conclusion, Counter, ModelView, Result, Strategy

__all__ = [
    "AnyPolicy",
    "BeliefConverged",
    "Conclusion",
    "Counter",
    "GainBelowPrice",
    "MaxTotalSteps",
    "MaximumSteps",
    "MinEvalMaxTotalSteps",
    "MinimumLMs",
    "ModelView",
    "MontyIsDone",
    "NaiveScan",
    "ObjectRecognition",
    "Result",
    "StepLimit",
    "Strategy",
    "from_config",
    "register",
]
