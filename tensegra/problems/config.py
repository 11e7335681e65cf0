"""`env=problem`: a `Problem` from a module of operations and files of examples."""

import inspect
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensegra.errors import InputError
from tensegra.problems.derivation.env import DerivationEnv
from tensegra.problems.env import ProblemEnv
from tensegra.problems.playing import PlaysProblem
from tensegra.problems.problem import Problem
from tensegra.problems.vocabulary import Vocabulary
from tensegra.rollout import Split
from tensegra.rollout.data import check_fitted
from tensegra.symbolic.annotations import functions_of, public_functions
from tensegra.user_code import is_users, module_at


@dataclass(frozen=True)
class ProblemConfig:
    """The arguments of `Problem` and of its environment, with names for what is code and paths for what is data."""

    operations: str | None = None
    """A module in the working folder or an installed one, or the path of a `.py` file."""
    train: str | None = None
    test: str | None = None
    selection: float | str = 0.1
    teacher: str | None = None
    """`MODULE.FUNCTION`, or `FILE.py:FUNCTION`."""
    pointers: bool = False
    commit_price: float = 0.0
    max_steps: int | None = None
    executor: bool = True
    dry_runs: bool = True


class Configured(PlaysProblem):
    """An environment that knows its settings, so that a run and a checkpoint can name it."""

    config: ProblemConfig
    _listed: bool
    """The operations are a list, from a module that may have others. Then a checkpoint finds its own by name."""

    @property
    def fitted(self) -> dict[str, Any]:
        return super().fitted | ({"listed": True} if self._listed else {})

    @property
    def modules(self) -> set[str]:
        code = [self.problem.teacher, *(function.source for function in self.problem.functions)]
        homes = {home for one in code if (home := _home(one)) and is_users(home)}
        if self.config.operations is not None:  # It may only gather functions from elsewhere.
            homes.add(Path(self.config.operations).name)
        return {home.partition(".")[0] for home in homes} - {"tensegra"}


class ConfiguredProblem(Configured, ProblemEnv):
    """`env=problem`. Where the answers are the graphs' own, what is made is a `ConfiguredDerivation`.

    Args:
        trusted: The user has let the settings name code to import.
        typed_options: Options that the user gave, and so may name code in any case.
        fitted: From the checkpoint that is to play it.
        problem: One that is already built, which the config then only describes.
    """

    def __new__(cls, config: ProblemConfig | None = None, **given: Any) -> Any:
        """Only the examples tell which to make, so they are read here."""
        if config is None:  # A copy.
            return super().__new__(cls)
        problem, fitted = given.get("problem"), given.get("fitted")
        listed = problem is not None or bool(fitted and fitted.get("listed"))
        allowed = {"operations", "teacher"} if given.get("trusted") else set(given.get("typed_options", ()))
        problem = problem or _problem(config, allowed, fitted)
        made = ConfiguredDerivation(config, problem) if problem.derived else super().__new__(cls)
        made.config, made.problem, made._listed = config, problem, listed
        return made

    def __init__(
        self,
        config: ProblemConfig,
        *,
        trusted: bool = False,
        typed_options: Collection[str] = (),
        fitted: Mapping[str, Any] | None = None,
        problem: Problem | None = None,
    ) -> None:
        if not config.dry_runs:
            raise InputError("dry_runs=false is for examples whose answer is the graph's")
        super().__init__(
            self.problem, commit_price=config.commit_price, max_steps=config.max_steps, executor=config.executor
        )

    @classmethod
    def of(cls, problem: Problem, **options: Any) -> Configured:
        """A problem from Python, with settings for as much of it as has a name."""
        homes = {_home(function.source) for function in problem.functions}
        teacher = problem.teacher and (home := _home(problem.teacher)) and f"{home}.{problem.teacher.__name__}"
        files = {role: str(Path(file).expanduser().absolute()) for role, file in problem.files.items()}
        if "test" not in files or not (problem.share or "selection" in files):
            files.pop("train", None)  # From it alone, other splits would be cut than the problem has.
        config = ProblemConfig(homes.pop() if len(homes) == 1 else None, teacher=teacher, pointers=problem.pointers)
        given: dict[str, Any] = {"selection": problem.share or config.selection, **files, **options}
        return cls(replace(config, **given), problem=problem)

    @staticmethod
    def spare(options: Mapping[str, Any], split: Split) -> tuple[str, ...]:
        """Unless the examples to play are cut from the training file."""
        return ("train", "selection") if split is Split.HELD_OUT and options.get("test") is not None else ()


class ConfiguredDerivation(Configured, DerivationEnv):
    """What `ConfiguredProblem` makes of examples whose answer is the graph's."""

    built_by = ConfiguredProblem

    def __init__(self, config: ProblemConfig, problem: Problem) -> None:
        changed = problem.teacher, config.pointers, config.commit_price, not config.executor
        for name, given in zip(("teacher", "pointers", "commit_price", "executor"), changed, strict=True):
            if given:
                raise InputError(f"{name} does not apply to examples whose answer is the graph's")
        super().__init__(problem, dry_runs=config.dry_runs, max_steps=config.max_steps)


def _problem(config: ProblemConfig, allowed: set[str], fitted: Mapping[str, Any] | None) -> Problem:
    if config.train is None and fitted is None:
        raise InputError("give env.train=FILE, with an example a line in NetworkX's node-link JSON")
    if config.train is None and config.test is None:
        raise InputError("this checkpoint's examples were given in Python; give env.test=FILE")
    operations, teacher = _operations(config, allowed, fitted), None  # First: a teacher may be in their module.
    if config.teacher is not None and "teacher" in allowed:  # A trained agent plays without one.
        module, name = _teacher(config)
        if not module or not callable(teacher := getattr(module_at(module, "env.teacher"), name, None)):
            raise InputError(f"env.teacher={config.teacher} names no function; give MODULE.FUNCTION")
    return Problem(
        operations,
        config.train,
        config.test,
        selection=config.selection,
        teacher=teacher,
        vocabulary=None if fitted is None else Vocabulary.from_json(fitted.get("vocabulary", {})),
        pointers=config.pointers,
    )


def _operations(config: ProblemConfig, allowed: set[str], fitted: Mapping[str, Any] | None) -> Any:
    """Held against the checkpoint's here, before an example can be refused for what they lack."""
    trained = None if fitted is None else [str(signature) for signature in fitted.get("operations", ())]
    names = [signature.rpartition("(")[0] for signature in trained or ()]
    if config.operations is None:
        if trained:
            raise InputError(
                f"this checkpoint's operations ({', '.join(names):.200}) were given in Python, and it holds no code; "
                "put them in a file, and give env.operations=FILE.py"
            )
        return ()
    if "operations" not in allowed:
        raise InputError(
            f"its operations are in {config.operations!r:.200}, which runs when it is imported; if you trust it, give "
            "env.operations=MODULE, or trust_code=true (in Python, trust_code=True; to `report`, --trust-code)"
        )
    found = public_functions(module_at(config.operations, "env.operations"))
    _, teacher = _teacher(config)
    if fitted and fitted.get("listed"):
        found = {name: found[name] for name in names if name in found}
    elif teacher not in names:
        found.pop(teacher, None)
    functions = functions_of(found)
    if trained is not None:
        offered = {"operations": [function.signature for function in functions]}
        check_fitted({"operations": trained}, offered, f"the checkpoint does not fit {config.operations}")
    if not functions:
        raise InputError(f"env.operations: {config.operations} defines no public function, and lists none in __all__")
    return functions


def _teacher(config: ProblemConfig) -> tuple[str, str]:
    """Its module and its name. By itself, a name is that of a function beside the operations."""
    module, _, name = (config.teacher or "").replace(".py:", ".py.").rpartition(".")
    return module or config.operations or "", name


def _home(function: Any) -> str | None:
    """The module in which another process would find this under its own name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    if module is None or module.__name__ == "__main__" or not inspect.isroutine(function):
        return None
    return module.__name__ if vars(module).get(function.__name__) is function and module.__spec__ else None
