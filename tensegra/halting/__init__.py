"""When an episode is over: pure, batched strategies, after the Thousand Brains Project's recognition strategies.

A strategy maps a `ModelView` and a `Counter` to a `Result`. It keeps no state and never waits for the device.
Build one directly or with `from_config`, and add your own with `register`.

In Monty's names, an "LM" is a learning module: here, any head that can conclude. An agent is *matching* while it works
towards a conclusion, and *exploring* while it gathers data. To *time out* is to set both `is_done` and `time_out_lms`.
The counters include the current microstep. In a strategy of your own, combine flags with `&`, `|` and `torch.where`,
since an `if` on a tensor makes the host wait.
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
