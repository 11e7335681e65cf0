"""The real half of a run: it reads files, calls functions, and writes down what it did. It makes no choices."""

import pickle
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

import torch

from tensegra.errors import InputError
from tensegra.symbolic import Cause, Fault

from .cache import Cache, Record, UnprovenRecord
from .declaration import Recipe, Tool
from .dependencies import Aspect, Effects, restore_rng, state_of
from .fingerprints import Reach, digest
from .hints import mismatch
from .hooks import Inotify
from .trace import Event, FailureKind, Outcome, Run, StepFailed
from .values import Value, load_plain
from .watch import Watch, static_impurities

_REACHING = {"open", "input", "eval", "exec", "globals", "vars", "getattr", "help", "breakpoint", "__import__"}


class Workbench:
    """An input whose files look as they last did starts `unread`, and is believed to be unchanged."""

    def __init__(
        self, tools: Mapping[str, Tool], inputs: Mapping[str, Value], cache: Cache, ignore: frozenset[str]
    ) -> None:
        self.tools, self._cache, self._ignore = tools, cache, ignore
        self.values = dict(inputs)
        """The inputs, and each step that is committed to a value."""
        self.records: dict[str, Record] = {}
        self._unproven: set[str] = set()
        for step in tools:
            try:
                if record := cache.record(step):
                    self.records[step] = record
            except UnprovenRecord:
                self._unproven.add(step)
        self.unread: set[str] = set()
        self.trace: list[Event] = []
        # Both hold until a step is called, which may change any variable or file.
        self._recipes: dict[str, Recipe] = {}
        self._states: dict[tuple[Aspect, str], str] = {}
        # The policy runs without gradients; the functions run as their caller would have run them.
        self._gradients = torch.is_grad_enabled()
        for step in tools:  # What cannot be compared is refused before any work is done.
            self._recipe(step)
        self._spoiled: dict[str, list[str]] = {}
        self._results: dict[str, Any] = {}
        self._failures: dict[str, StepFailed] = {}
        for name, value in inputs.items():
            if value.identity.signs:
                self.unread.add(name)
                if (last := cache.last_seen(name)) and last.form == value.identity.form:
                    self.values[name] = replace(value, identity=last)
                if self.values[name].identity.touched():
                    self.read(name)

    def digest(self, name: str) -> str | None:
        """None for a step that is open or has failed."""
        return self.values[name].identity.digest if name in self.values else None

    def ready(self, step: str) -> bool:
        """All that the step reads has a value."""
        return all(source in self.values for source in self.tools[step].sources)

    def foreign(self, step: str) -> list[Cause]:
        """What is known against a record besides its operands: its function, what else it touched, and its files."""
        record = self.records[step]
        parts = _differences(record.recipe, self._recipe(step).parts)
        causes = [Cause(step, Fault.OTHER_STEP, detail=f"{', '.join(parts)} changed")] if parts else []
        impurities = [] if self.tools[step].pure else self._impurities(step)
        causes += [Cause(step, Fault.UNPROVEN, detail=f"it {impurity}") for impurity in impurities]
        changed = [Aspect.CONTENT.format(file) for file in self._spoiled.get(step, ())]
        for aspect, subject, state in record.effects.dependencies if record.effects else ():
            if (aspect, subject) not in self._states:
                self._states[aspect, subject] = state_of(aspect, subject)
            if self._states[aspect, subject] != state:
                changed.append(aspect.format(subject))
        return causes + [Cause(step, Fault.OTHER_ENTITIES, detail=f"{what} changed") for what in dict.fromkeys(changed)]

    def read(self, name: str) -> None:
        """Learn what an input's files really hold."""
        if name not in self.unread:
            return
        self.unread.remove(name)
        then, now = self.values[name].identity, (value := self.values[name].read()).identity
        self.values[name] = value
        if (then.signs, then.contents) != (now.signs, now.contents):
            self._cache.see(name, now)
        note = "new" if not then.contents else "changed" if then.changes(now) else "unchanged"
        self.trace.append(Event(name, Outcome.READ, now.seconds, note))

    def validate(self, step: str, guard: bool = False) -> None:
        """Read the files that the record rests on, and those that it names."""
        self._open(step)
        start, record = perf_counter(), self.records[step]
        now = record.identity.read()
        self._spoiled[step] = record.identity.changes(now)
        if not self._spoiled[step]:
            self.records[step] = replace(record, identity=now)
        causes = self.causes(step)
        note = "the record is stale" if causes else "nothing against the record"
        self.trace.append(Event(step, Outcome.VALIDATED, perf_counter() - start, note, causes, guard))

    def reuse(self, step: str) -> bool:
        """Commit a step to its record, if the value can still be loaded."""
        start, record = perf_counter(), self.records[step]
        value = Value(self._cache.pickled(step, record) or b"", record.identity)
        try:
            self._results[step] = value.copy()
        except Exception:  # Loading runs the code of the value's classes, which may have moved or gone.
            del self.records[step]
            self._unproven.add(step)
            return False
        for name, state in record.effects.generators if record.effects else ():
            restore_rng(name, state)  # Later steps draw what they would have drawn after a call.
        self.values[step] = value
        unchecked = tuple(source for source in self.tools[step].sources if source in self.unread)
        note = f"UNCHECKED: trusts {', '.join(unchecked)}" if unchecked else "same function, same operands"
        note += "; vouched for" * (self.tools[step].pure and bool(self._impurities(step)))
        self.trace.append(Event(step, Outcome.REUSED, perf_counter() - start, note, unchecked=unchecked))
        return True

    def compute(self, step: str, overruled: str = "") -> None:
        """Run a step on what is committed. `overruled` is the guard's reason, if it is the guard that asks."""
        self._open(step)
        start, sources, old = perf_counter(), self.tools[step].sources, self.records.get(step)
        causes, outcome, recipe = self.causes(step), Outcome.COMPUTED, self._recipe(step)
        for committed in (self.values, self._results, self._failures):
            committed.pop(step, None)
        if failure := next((self._failures[source] for source in sources if source in self._failures), None):
            outcome, note, causes = Outcome.SKIPPED, f"{failure.step} failed", ()
        elif isinstance(called := self._call(step, recipe), StepFailed):
            outcome, note, failure = Outcome.FAILED, f"{called.kind}: {called.detail}", called
        else:
            value, effects = called
            reads = {source: self.values[source].identity.digest for source in sources}
            seconds = perf_counter() - start
            record = Record(value.identity, recipe.parts, reads, seconds, effects, digest(value.pickled))
            self._cache.keep(step, record, value.pickled)
            self.values[step], self._results[step], self.records[step] = value, value.copy(), record
            self._spoiled.pop(step, None)
            self._unproven.discard(step)
            note = "record not used" if causes else "no record"
            if old is not None:
                same = old.identity.digest == record.identity.digest
                note = f"{'stale' if causes else 'record not used'}; {'same' if same else 'new'} value"
            if effects.impurities and not self.tools[step].pure:
                note += f"; not reusable: it {effects.impurities[0]}"
        if failure:
            self._failures[step] = failure
        note = f"{overruled}: {note}" if overruled else note
        self.trace.append(Event(step, outcome, perf_counter() - start, note, causes, bool(overruled), failure=failure))

    def run(self) -> Run:
        results = {step: self._results[step] for step in self.tools if step in self._results}
        return Run(results, self._failures, self.trace)

    def causes(self, step: str) -> tuple[Cause, ...]:
        """All that is known against the step's record."""
        if step in self._unproven:
            return (
                Cause(step, Fault.UNPROVEN, detail="its record is damaged, unreadable or not signed with your key"),
            )
        if step not in self.records:
            return ()
        reads, sources = self.records[step].reads, self.tools[step].sources
        changed = [name for name in sources if name in reads and self.digest(name) not in (None, reads[name])]
        faults = {name: Fault.CHANGED_STEP if name in self.tools else Fault.OLD_VERSION for name in changed}
        return (*self.foreign(step), *(Cause(step, fault, name) for name, fault in faults.items()))

    @cached_property
    def _inotify(self) -> Inotify:
        return Inotify()

    def _recipe(self, step: str) -> Recipe:
        if step not in self._recipes:
            try:
                with torch.set_grad_enabled(self._gradients):
                    self._recipes[step] = self.tools[step].recipe(self._ignore)
            except RecursionError:
                raise InputError(
                    f"step {step!r} uses a variable too deeply nested to compare; list it in `ignore`"
                ) from None
        return self._recipes[step]

    def _impurities(self, step: str) -> list[str]:
        """A record of format 1 was not watched, so it stands only if nothing in its reach could leave the process."""
        if effects := self.records[step].effects:
            return list(effects.impurities)
        reach = self._recipe(step).reach
        sealed = reach.libraries <= {"builtins", "types", "_operator"} and not (reach.paths or reach.missing)
        sealed &= not any(static_impurities(reach)) and not any({name, f"{name}()"} & reach.words for name in _REACHING)
        try:
            for source in self.values.keys() & self.tools[step].sources:
                load_plain(self.values[source].pickled)
        except pickle.UnpicklingError:
            sealed = False
        return [] if sealed else ["was cached by a release that did not watch what a step reads"]

    def _open(self, step: str) -> None:
        for source in self.tools[step].sources:
            self.read(source)

    def _call(self, step: str, recipe: Recipe) -> tuple[Value, Effects] | StepFailed:
        tool = self.tools[step]
        operands = tool.operands(lambda source: self.values[source].copy())
        for name, operand in operands.items():
            if wrong := mismatch(operand, tool.hints[name]):
                return StepFailed(step, FailureKind.WRONG_TYPE, f"for {name!r}, {wrong}")
        watch = self._watch(step, recipe)
        self._recipes.clear()
        self._states.clear()
        try:
            with torch.set_grad_enabled(self._gradients), watch.watching():
                result = tool.call(operands)
        except (Exception, SystemExit) as error:
            return _caused(step, FailureKind.RAISED, error)
        if wrong := mismatch(result, tool.hints["return"]):
            return StepFailed(step, FailureKind.WRONG_TYPE, wrong)
        # Otherwise the record would claim to have read what it did not.
        for source in tool.sources:
            then = self.values[source].identity
            if then.touched() and (changes := then.changes(then.read())):
                advice = "a place to write to must be passed as a str"
                return StepFailed(step, FailureKind.FILE_CHANGED, f"{changes[0]}, from {source!r} ({advice})")
        try:
            value = Value.of(result, self._ignore).read()
        except Exception as error:  # Pickling runs the code of the value's classes.
            return _caused(step, FailureKind.UNSTORABLE, error)
        effects, after = watch.effects(self._reach(value)), self._recipe(step).parts
        # Reuse would skip a change that later steps may read, and could not tell whether a late module was edited.
        changes = [f"changes {part}" for part in _differences(recipe.parts, after)]
        late = [f"imports {name}, which only the call can find" for name in recipe.reach.missing if name in sys.modules]
        return value, replace(effects, impurities=(*effects.impurities, *changes, *late))

    def _watch(self, step: str, recipe: Recipe) -> Watch:
        tool, file = self.tools[step], self._cache.file
        operands = [self.values[source] for source in tool.sources]
        judged = [path for value in operands for path in value.identity.signs]
        judged += [str(file), f"{file}-journal"] if file else []
        return Watch(Reach.union([recipe.reach, *map(self._reach, operands)]), judged, self._inotify, tool.pure)

    def _reach(self, value: Value) -> Reach:
        return value.reach or Value.of(value.copy(), self._ignore).reach or Reach()


def _differences(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [part for part in {**now, **then} if then.get(part) != now.get(part)]


def _caused(step: str, kind: FailureKind, error: BaseException) -> StepFailed:
    failure = StepFailed(step, kind, f"{type(error).__name__}: {error}".removesuffix(": "))
    failure.__cause__ = error
    return failure
