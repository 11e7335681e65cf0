"""What callers send and get back: the enums, the parsing of their names, and the records that the tools return."""

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache
from typing import Any, TypeVar

from tensegra.errors import InputError
from tensegra.governor.inspection import Risk

E = TypeVar("E", bound=StrEnum)
DIRECTIVES = (
    "Ask about what is unclear before you act.",
    "Write the code, with no filler.",
    "Find the cause, and patch it.",
    "Run the checks, and conclude.",
)


class _Capitals(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name


class Regime(_Capitals):
    """The kind of work under way. It is the model's hidden state."""

    EXPLORATION = auto()
    CODE_GENERATION = auto()
    REFACTORING = auto()
    DEBUGGING = auto()
    VERIFICATION = auto()
    DECISION = auto()


class ObservationType(StrEnum):
    """The kinds of observation."""

    GENERAL_CHAT = auto()
    CODE_REQUEST = auto()
    ERROR_LOG = auto()
    MATH_QUERY = auto()
    TEST_OUTPUT = auto()
    ARCHITECTURE_CHOICE = auto()
    CONFIRMATION = auto()
    UNKNOWN = auto()


class Policy(_Capitals):
    """What the governor can prescribe. These are the model's actions."""

    EPISTEMIC_EXPLORE = auto()
    PRAGMATIC_EXECUTE = auto()
    AUDIT_DIAGNOSE = auto()
    CONVERGE_CONCLUDE = auto()


class ActionType(_Capitals):
    """What a caller declares a tool call to be."""

    READ = auto()
    EDIT = auto()
    EXECUTE = auto()
    DIAGNOSE = auto()
    VERIFY = auto()


class GateVerdict(_Capitals):
    """The answers to a proposed call, in the order of their codes."""

    ALLOW = auto()
    MODIFY = auto()
    ASK_CONFIRMATION = auto()
    DENY = auto()


class Modification(_Capitals):
    """What to do in place of a call whose verdict is MODIFY."""

    DRY_RUN_OR_DIFF_PREVIEW = auto()
    INSPECT_ONLY = auto()


class Reset(StrEnum):
    """How much a reset forgets. Each level includes those before it."""

    BELIEF = auto()
    EPISODE = auto()
    MODEL = auto()


REGIMES, OBSERVATIONS, POLICIES = tuple(Regime), tuple(ObservationType), tuple(Policy)
UNKNOWN = OBSERVATIONS.index(ObservationType.UNKNOWN)
POLICY_OF = {
    ActionType.READ: Policy.EPISTEMIC_EXPLORE,
    ActionType.EDIT: Policy.PRAGMATIC_EXECUTE,
    ActionType.EXECUTE: Policy.PRAGMATIC_EXECUTE,
    ActionType.DIAGNOSE: Policy.AUDIT_DIAGNOSE,
    ActionType.VERIFY: Policy.CONVERGE_CONCLUDE,
}
RISKS = {**Risk.__members__, "READ": Risk.LOW, "EDIT": Risk.MEDIUM}


def index_of(kind: type[StrEnum], label: str, given: object) -> int:
    """The place of a name, in any letter case, or of an index, which may be written as text."""
    spellings = _spellings(kind)
    if type(given) is str and given in spellings:
        return spellings[given]
    if isinstance(given, str | int) and (index := spellings.get(str(given).strip().lower())) is not None:
        return index
    raise InputError(f"unknown {label} {given!r:.60}; choose from {', '.join(kind)}, or 0 to {len(kind) - 1}")


def member_of(kind: type[E], label: str, given: object) -> E:
    """Like `index_of`, but the member itself."""
    return list(kind)[index_of(kind, label, given)]


def policy_of(given: object) -> Policy:
    """A policy by its name or index, or the policy that a named action type carries out."""
    if (name := str(given).strip().upper()) in ActionType.__members__:
        return POLICY_OF[ActionType[name]]
    try:
        return member_of(Policy, "action", given)
    except InputError as error:
        raise InputError(f"{error}, or an action type: {', '.join(ActionType)}") from None


def risk_of(given: object) -> Risk:
    """A risk by its name. It has no index, as READ and EDIT would make one ambiguous."""
    name = given.name if isinstance(given, Risk) else str(given).strip().upper()
    if name not in RISKS:
        raise InputError(f"unknown risk level {given!r:.60}; choose from {', '.join(RISKS)}")
    return RISKS[name]


@cache
def _spellings(kind: type[StrEnum]) -> dict[str, int]:
    return {spelling: index for index, name in enumerate(kind) for spelling in (name.lower(), str(index))}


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
    """The governor's advice on what to do next: the policy with the least expected free energy."""

    prescribed_action: Policy
    action_index: int
    directive: str
    rationale: str


@dataclass
class Evaluation:
    """The governor's verdict on a proposed call. Only ALLOW lets it run as it is."""

    verdict: GateVerdict
    verdict_code: int
    effective_risk_level: str
    reason: str
    modification_directive: Modification | None
