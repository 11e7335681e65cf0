"""What the governor answers. Each is a fresh record, and the server publishes its fields as a tool's output schema."""

from dataclasses import dataclass

from tensegra.governor.names import Modification, Policy, Regime, Verdict

DIRECTIVES = (
    "Ask about what is unclear before you act.",
    "Write the code, with no filler.",
    "Find the cause, and patch it.",
    "Run the checks, and conclude.",
)


@dataclass
class State:
    """What the governor believes. `expected_free_energy` is by policy, and lower is better."""

    dominant_regime: Regime
    confidence: float
    belief_distribution: dict[str, float]
    shannon_entropy_nats: float
    entropy_velocity: float
    loop_detected: bool
    target_goal_regime: Regime
    goal_progress: float
    goal_drift: float
    progress_index: float
    expected_free_energy: dict[str, float]
    engine_backend: str = "tensegra.inference"


@dataclass
class Prescription:
    """The policy with the least expected free energy."""

    prescribed_action: Policy
    action_index: int
    directive: str
    rationale: str


@dataclass
class Evaluation:
    """Whether a proposed call may run. Only ALLOW lets it run as it is."""

    verdict: Verdict
    verdict_code: int
    effective_risk_level: str
    reason: str
    modification_directive: Modification | None
