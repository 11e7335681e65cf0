"""Real tools: a workflow of ordinary typed functions, driven by the policies of the simulated environment.

Declare a `Pipeline` of functions and `Step`s. Each `Run` holds the results, and a trace of `Event`s.
"""

from .declaration import Step
from .pipeline import Pipeline
from .trace import Event, FailureKind, Outcome, PolicyStalled, Run, StepFailed

__all__ = ["Event", "FailureKind", "Outcome", "Pipeline", "PolicyStalled", "Run", "Step", "StepFailed"]
