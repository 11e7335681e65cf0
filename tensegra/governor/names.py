"""The governor's vocabulary, and how a caller's spelling of it is read."""

from enum import StrEnum, auto
from functools import cache
from typing import Any, TypeVar

from tensegra.errors import InputError
from tensegra.governor.inspection import Risk

E = TypeVar("E", bound=StrEnum)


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


class Cue(StrEnum):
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
    """The ways of going on. They are the model's actions."""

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


class Verdict(_Capitals):
    """In the order of their codes."""

    ALLOW = auto()
    MODIFY = auto()
    ASK_CONFIRMATION = auto()
    DENY = auto()


class Modification(_Capitals):
    """What to do in place of a call whose verdict is MODIFY."""

    DRY_RUN_OR_DIFF_PREVIEW = auto()
    INSPECT_ONLY = auto()


class Reset(StrEnum):
    """Each level takes in those before it."""

    BELIEF = auto()
    EPISODE = auto()
    MODEL = auto()


REGIMES, CUES, POLICIES = tuple(Regime), tuple(Cue), tuple(Policy)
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
    """A risk has no index: READ and EDIT would make one ambiguous."""
    name = given.name if isinstance(given, Risk) else str(given).strip().upper()
    if name not in RISKS:
        raise InputError(f"unknown risk level {given!r:.60}; choose from {', '.join(RISKS)}")
    return RISKS[name]


@cache
def _spellings(kind: type[StrEnum]) -> dict[str, int]:
    return {spelling: index for index, name in enumerate(kind) for spelling in (name.lower(), str(index))}
