"""The real half of a run: it reads files, calls functions, and writes down what it did. It makes no choices."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch

from tensegra.errors import InputError
from tensegra.symbolic import Cause, Fault

from .cache import Cache, Record
from .declaration import Recipe, Tool
from .hints import mismatch
from .trace import Event, FailureKind, Outcome, Run, StepFailed
from .values import Identity, Value


class Workbench:
    """An input whose files look as they last did starts `unread`, and is believed to be unchanged."""

    def __init__(
        self, tools: Mapping[str, Tool], inputs: Mapping[str, Value], cache: Cache, ignore: frozenset[str]
    ) -> None:
        self.tools, self._cache, self._ignore = tools, cache, ignore
        self.values = dict(inputs)
        """The inputs, and each step that is committed to a value."""
        self.records = {name: record for name in tools if (record := cache.record(name))}
        self.unread: set[str] = set()
        self.trace: list[Event] = []
        self._recipes = {step: self._recipe(step) for step in tools}
        self._files: dict[str, Identity] = {}
        # The policy runs without gradients; the functions run as their caller would have run them.
        self._gradients = torch.is_grad_enabled()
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

    def foreign(self, step: str) -> list[Cause]:
        """What is known against a record besides what it read: another function made it, or its files have changed."""
        then, now = self.records[step].recipe, self._parts(step)
        parts = [part for part in {**now, **then} if then.get(part) != now.get(part)]
        causes = [Cause(step, Fault.OTHER_STEP, detail=f"{', '.join(parts)} changed")] if parts else []
        files = self._spoiled.get(step, ())
        return causes + [Cause(step, Fault.OTHER_ENTITIES, detail=f"its file {file} changed") for file in files]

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

    def validate(self, step: str, guard: bool) -> None:
        """Read the files that the record rests on, and those that it names."""
        self._open(step)
        start, record = perf_counter(), self.records[step]
        now = record.identity.read()
        self._spoiled[step] = record.identity.changes(now)
        if not self._spoiled[step]:
            self.records[step] = replace(record, identity=now)
        causes = self._causes(step)
        note = "the record is stale" if causes else "nothing against the record"
        self.trace.append(Event(step, Outcome.VALIDATED, perf_counter() - start, note, causes, guard))

    def reuse(self, step: str) -> bool:
        """Commit a step to its record, if the value can still be loaded."""
        start, record = perf_counter(), self.records[step]
        value = Value(self._cache.pickled(step, record) or b"", record.identity)
        try:
            self._results[step] = value.copy()
        except Exception:  # Loading runs the code of the value's classes, which may have moved or gone.
            return False
        self.values[step] = value
        unchecked = tuple(source for source in self.tools[step].sources if source in self.unread)
        note = f"UNCHECKED: trusts {', '.join(unchecked)}" if unchecked else "same function, same operands"
        self.trace.append(Event(step, Outcome.REUSED, perf_counter() - start, note, unchecked=unchecked))
        return True

    def compute(self, step: str, overruled: str = "") -> None:
        """Run a step on what is committed. `overruled` is the guard's reason, if it is the guard that asks."""
        self._open(step)
        start, sources, old = perf_counter(), self.tools[step].sources, self.records.get(step)
        causes, outcome, parts = self._causes(step), Outcome.COMPUTED, self._parts(step)
        for committed in (self.values, self._results, self._failures):
            committed.pop(step, None)
        if failure := next((self._failures[source] for source in sources if source in self._failures), None):
            outcome, note, causes = Outcome.SKIPPED, f"{failure.step} failed", ()
        elif isinstance(value := self._call(step), StepFailed):
            outcome, note, failure = Outcome.FAILED, f"{value.kind}: {value.detail}", value
        else:
            reads = {source: self.values[source].identity.digest for source in sources}
            # No later recipe may match a file that changed under the call, or a module that only the call could import.
            parts |= {part: "unseen" for part, now in self._parts(step).items() if now != parts[part]}
            parts |= {f"import {name}": "unseen" for name in self._recipes[step].missing if name in sys.modules}
            record = Record(value.identity, parts, reads, perf_counter() - start)
            self._cache.keep(step, record, value.pickled)
            self.values[step], self._results[step], self.records[step] = value, value.copy(), record
            self._spoiled.pop(step, None)
            note = "no record"
            if old is not None:
                same = old.identity.digest == record.identity.digest
                note = f"{'stale' if causes else 'record not used'}; {'same' if same else 'new'} value"
        if failure:
            self._failures[step] = failure
        note = f"{overruled}: {note}" if overruled else note
        self.trace.append(Event(step, outcome, perf_counter() - start, note, causes, bool(overruled), failure=failure))

    def run(self) -> Run:
        results = {step: self._results[step] for step in self.tools if step in self._results}
        return Run(results, self._failures, self.trace)

    def _recipe(self, step: str) -> Recipe:
        try:
            return self.tools[step].recipe(self._ignore)
        except RecursionError:
            raise InputError(
                f"step {step!r} uses a variable too deeply nested to compare; list it in `ignore`"
            ) from None

    def _parts(self, step: str) -> dict[str, str]:
        """The recipe, with its files as they are now: an earlier step of this run may have written them."""
        recipe = self._recipes[step]
        for file in recipe.files:
            if file not in self._files or self._files[file].touched():
                self._files[file] = Identity("", {file: ""}, {}).read()
        return {**recipe.parts, **{f"its file {file}": self._files[file].digest for file in recipe.files}}

    def _open(self, step: str) -> None:
        for source in self.tools[step].sources:
            self.read(source)

    def _causes(self, step: str) -> tuple[Cause, ...]:
        if step not in self.records:
            return ()
        reads, sources = self.records[step].reads, self.tools[step].sources
        changed = [name for name in sources if name in reads and self.digest(name) not in (None, reads[name])]
        faults = {name: Fault.CHANGED_STEP if name in self.tools else Fault.OLD_VERSION for name in changed}
        return (*self.foreign(step), *(Cause(step, fault, name) for name, fault in faults.items()))

    def _call(self, step: str) -> Value | StepFailed:
        tool = self.tools[step]
        operands = tool.operands(lambda source: self.values[source].copy())
        for name, operand in operands.items():
            if wrong := mismatch(operand, tool.hints[name]):
                return StepFailed(step, FailureKind.WRONG_TYPE, f"for {name!r}, {wrong}")
        try:
            with torch.set_grad_enabled(self._gradients):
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
            return Value.of(result, self._ignore).read()
        except Exception as error:  # Pickling runs the code of the value's classes.
            return _caused(step, FailureKind.UNSTORABLE, error)


def _caused(step: str, kind: FailureKind, error: BaseException) -> StepFailed:
    failure = StepFailed(step, kind, f"{type(error).__name__}: {error}".removesuffix(": "))
    failure.__cause__ = error
    return failure
