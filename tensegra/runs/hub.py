"""`save_pretrained`, `from_pretrained` and `push_to_hub`, for any agent or predictor that inherits `Pretrained`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypedDict, Unpack

import torch

from tensegra.arguments import config_of, options_of, parameters
from tensegra.devices import select_device
from tensegra.errors import InputError
from tensegra.options import plain
from tensegra.registry import Kind, factory_of, is_registered, named, settings_of, target_of
from tensegra.rollout import Contract, Env, Spec, Task
from tensegra.rollout.data import Seen, note_seen
from tensegra.rollout.declarations import HasContract, HasSpec, as_lines, priors_of
from tensegra.runs.checkpoint import (
    Origin,
    Restorable,
    fitted_by,
    input_hashes,
    load_checkpoint,
    pack,
    restore,
    weights_hash,
)
from tensegra.runs.checkpoint_config import Results, Settings
from tensegra.runs.checkpoint_files import write_files
from tensegra.runs.paths import shareable
from tensegra.runs.seal import check_outside_runs
from tensegra.runs.weights import weights_of

_UNRECORDED = "the weights were changed after loading, by means that were not declared"


class Details(TypedDict, total=False):
    """What an agent cannot know of itself. Each replaces what a loaded agent's checkpoint said, but for supervision."""

    env: Env | Task | None
    results: Results | None
    halting: Mapping[str, Any] | None
    """As `tensegra.halting.from_config` takes it."""
    supervision: Sequence[str] | None
    """What it was taught with, such as `algorithm.supervision(env)`. It is added to the contract."""


@dataclass(frozen=True)
class _EnvRecord:
    """What is kept of an environment: enough to name it in a checkpoint, and nothing of its hidden state."""

    name: str
    settings: dict[str, Any]
    """Empty if it could not be built again from any."""
    spec: Spec
    priors: tuple[str, ...]
    fitted: dict[str, str]

    @classmethod
    def of(cls, env: Env | Task) -> Self:
        if not isinstance(env, HasSpec):
            raise InputError(f"env must be an environment or a task, such as ProgramEnv(), got {env!r:.60}")
        return cls(type(env).__name__, settings_of(Kind.ENVIRONMENT, env), env.spec, priors_of(env), fitted_by(env))


class Pretrained(Restorable):
    """Saves and loads an agent as a Tensegra checkpoint. It needs no call to `__init__`.

    The constructor may take `spec`, `env` and a dataclass `config`, as that of any registered agent may. A class that
    is not registered is saved under its import path. Its own `from_pretrained` loads it, and so does `trust_code`.
    """

    _saved_as: ClassVar[tuple[tuple[str, str], ...]] = ()
    """For a class that a registered function builds: that function's `name`, and the options that select the class."""
    _given: Mapping[str, Any]
    _stored_arguments: ClassVar[tuple[str, ...]] = ()
    """The other arguments of its constructor, which `stored_settings` accounts for."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        agent = super().__new__(cls)
        given = dict(zip(parameters(cls), args, strict=False)) | kwargs
        others = [name for name in given if name not in ("spec", "env", "config", *cls._stored_arguments)]
        object.__setattr__(
            agent, "_given", {"spec": given.get("spec"), "config": given.get("config"), "others": others}
        )
        if isinstance(given.get("env"), HasSpec):
            agent._built_for(given["env"])
        return agent

    def save_pretrained(self, folder: str | Path, **details: Unpack[Details]) -> None:
        """Write the checkpoint and its model card. An older checkpoint there is replaced, unless it is a run's.

        Other files in the folder are left alone, and so is a `README.md` that you have edited. If the weights have
        changed since loading, the training record becomes the digest that they started from, and unless you give
        `supervision` the contract says that the change was not declared. Of `env`, only its name and options are
        stored.
        """
        check_outside_runs(folder := Path(folder).expanduser())
        write_files(folder, self._pack(**details)(None))

    def push_to_hub(
        self,
        repo_id: str,
        *,
        revision: str | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        commit_message: str = "Upload a Tensegra checkpoint",
        **details: Unpack[Details],
    ) -> str:
        """Upload what `save_pretrained` writes, as one commit on the branch `revision`. Gives the commit's hash.

        The branch is made if it is new. With `private`, a repository that is already public is refused.
        """
        from tensegra.runs.repository import upload

        files = self._pack(**details)
        return upload(repo_id, files, revision=revision, private=private, token=token, message=commit_message)

    @classmethod
    def from_pretrained(
        cls,
        source: str | Path,
        *,
        env: Env | Task | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | Path | None = None,
        local_files_only: bool = False,
        device: torch.device | str = "cpu",
        trust_code: bool = False,
    ) -> Self:
        """The agent in a folder, `builtin:NAME` or a Hub repository, in evaluation mode. It must be of this class."""
        device = select_device(str(device))
        found = load_checkpoint(
            source, revision, token=token, cache_dir=cache_dir, local_files_only=local_files_only, trust_code=trust_code
        )
        name = str(named(found.settings.agent))
        other = f"{source} holds agent {name!r}, which is no {cls.__name__}"
        if name.rpartition(".")[2] == cls.__name__:
            part = cls
        elif "." in name or is_registered(Kind.AGENT, name):
            part = factory_of(Kind.AGENT, found.settings.agent, trusted=found.trusted)
        else:
            raise InputError(f"{other}; install the package that registers it, or load it through its own class")
        if isinstance(part, type) and not issubclass(part, cls):
            raise InputError(f"{other}; use {part.__name__}.from_pretrained")
        agent = restore(found, part, env, device)
        if not isinstance(agent, cls):
            raise InputError(f"{other}; use {type(agent).__name__}.from_pretrained")
        return agent

    def _built_for(self, env: Env | Task) -> None:
        object.__setattr__(self, "_given", {**self._given, "env": _EnvRecord.of(env)})

    def _pack(
        self,
        env: Env | Task | None = None,
        results: Results | None = None,
        halting: Mapping[str, Any] | None = None,
        supervision: Sequence[str] | None = None,
    ) -> Callable[[str | None], dict[str, bytes]]:
        record, origin = None if env is None else _EnvRecord.of(env), self._origin
        settings = self._as_built(record or self._given.get("env")) if origin is None else self._as_loaded(origin)
        taught, priors = as_lines(supervision or ()), tuple[str, ...]()
        if record is not None:
            if record.spec != settings.spec:
                name = next(name for name, size in vars(settings.spec).items() if vars(record.spec)[name] != size)
                raise InputError(f"this agent was not built for {record.name}: they differ in {name}")
            settings = replace(settings, env=record.settings, training=record.fitted | settings.training)
            priors = record.priors
        if halting is not None:
            settings = replace(settings, halting=plain(halting))

        changed = origin is None or weights_hash(weights_of(self)) != origin.weights_hash
        if origin is not None and changed:
            kept = {name: value for name, value in settings.training.items() if name in ("inputs", "fitted")}
            settings = replace(settings, training={"init_from": origin.digest, **kept})
            taught = taught or (_UNRECORDED,)
        elif origin is not None and results is None and shareable(vars(settings)) == shareable(vars(origin.settings)):
            # Results hold only for the weights, the environment and the halting that they were measured with.
            results = origin.results
        with suppress(OSError):  # A file that has gone since it was read must not cost the weights.
            if env is not None and (inputs := input_hashes(env, settings.env)):
                settings = replace(settings, training=settings.training | {"inputs": inputs})
        if changed:  # A loop of the user's own leaves no record, so the weights are taken to come from this data.
            note_seen(self, Seen.in_training(env))
        old = settings.contract
        contract = Contract(old.inputs, _once(*old.supervision, *taught), _once(*old.priors, *priors))
        return pack(self, replace(settings, contract=contract), plain(results or {}))

    def _as_built(self, record: _EnvRecord | None) -> Settings:
        """The settings of an agent that was built in Python."""
        cls = type(self)
        spec = self._given["spec"] or (self.spec if isinstance(self, HasSpec) else record and record.spec)
        if not isinstance(spec, Spec):
            raise InputError(f"this {cls.__name__} was built with no spec; give env to save it")
        if not isinstance(self, HasContract) or not isinstance(contract := self.contract, Contract):
            raise InputError(f"{cls.__name__} must declare its information contract, as `contract`, to be saved")
        fixed = dict(vars(cls).get("_saved_as", ()))
        if self._given["others"] and not fixed and not is_dataclass(cls):
            name = self._given["others"][0]
            raise InputError(f"{cls.__name__} could not be built again: move {name!r} into a dataclass `config`")
        options = options_of(cls, self._given["config"] or config_of(self))
        return Settings(
            agent={"name": target_of(Kind.AGENT, cls), **options, **fixed},
            env={} if record is None else record.settings,
            halting={"_target_": "MontyIsDone"},
            spec=spec,
            contract=replace(contract, priors=(*contract.priors, *(record.priors if record else ()))),
            training={} if record is None else dict(record.fitted),
        )

    def _as_loaded(self, origin: Origin) -> Settings:
        """The settings of its checkpoint, but with any part that has been replaced since, and what that declares."""
        settings = origin.settings
        if (stored := self.stored_settings(settings.agent)) == settings.agent or not isinstance(self, HasContract):
            return settings
        own, old = self.contract, settings.contract
        priors = (*own.priors, *(prior for prior in old.priors if prior not in origin.own_priors))
        return replace(settings, agent=stored, contract=Contract(own.inputs, own.supervision + old.supervision, priors))


def _once(*items: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))
