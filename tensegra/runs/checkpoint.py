"""Checkpoints: weights as safetensors and settings as JSON. Loading one imports only code that is trusted."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from tensegra.arguments import config_of, parameters, schema_of
from tensegra.errors import InputError
from tensegra.intervals import Interval
from tensegra.registry import Kind, assemble, build, check_registered, factory_of, is_registered, look_up, named
from tensegra.rollout import Agent, Contract, Env, Predictor, PrivilegedAgent, Split, Task
from tensegra.rollout.data import Fingerprinted, Fitted, ReadsFiles, Seen, SparesFiles, check_fitted, note_seen, seen_by
from tensegra.rollout.declarations import HasContract
from tensegra.runs.checkpoint_config import Results, Settings, check_settings, encode, intervals, read_config
from tensegra.runs.checkpoint_files import CARD, CONFIG, WEIGHTS, read_files, write_files
from tensegra.runs.files import file_hash
from tensegra.runs.model_card import model_card
from tensegra.runs.paths import locate, redact, remember, shareable
from tensegra.runs.seal import CHECKPOINT, is_run
from tensegra.runs.weights import NoLargerThan, check_finite, check_match, serialise, weights_of

_BUILTIN = "builtin:"
_REPOSITORY = re.compile(r"(?P<id>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)


@dataclass(frozen=True)
class Origin:
    """What a loaded agent keeps of its checkpoint, to save it again."""

    settings: Settings
    results: dict[str, Interval]
    digest: str
    weights_hash: str
    own_priors: tuple[str, ...]
    """Those that the agent itself declared, and not its environment."""


class Restorable:
    """An agent that knows how it is stored, and what it was loaded from."""

    _origin: Origin | None = None

    def stored_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """What a checkpoint is to keep of the settings that it was built from, so that it loads as it is now."""
        return dict(settings)


@dataclass(frozen=True)
class Checkpoint:
    """A trained agent's weights, and all that is needed to build the agent round them."""

    settings: Settings
    weights: dict[str, Tensor]
    source: str
    digest: str
    """SHA-256 of the weights and the settings. The results, the card and the layout of the JSON do not count."""
    results: dict[str, Interval] = field(default_factory=dict)
    folder: Path | None = None
    trusted: bool = False
    """The user has said that the code which it names may be imported."""

    @property
    def fitted(self) -> dict[str, Any] | None:
        """What its environment took from the training data, if that was `Fitted`."""
        if (text := self.settings.training.get("fitted")) is None:
            return None
        with suppress(TypeError, ValueError, RecursionError):
            if isinstance(fitted := json.loads(text), dict):
                return fitted
        raise InputError(f"{self.source}: training.fitted is damaged")

    def located(self, group: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Options of its `env` or its `agent`, with each file that they name at its place on this machine."""
        return dict(locate(options, self.folder, dict(self.settings.training.get("inputs", {})), group))

    def env(self, split: Split | None = None) -> Env | Task:
        """The environment or the task that it was trained in. For one `split`, it reads only the files that it must."""
        if not self.settings.env:
            raise InputError(f"{self.source} was saved without an environment; give one as env")
        options = self.located("env", self.settings.env if split is None else without_spare(self.settings.env, split))
        env: Env | Task = build(Kind.ENVIRONMENT, options, trusted=self.trusted, fitted=self.fitted)
        return env

    @overload
    def agent(self, env: Env | None = None, device: torch.device | str = "cpu") -> Agent: ...
    @overload
    def agent(self, env: Task, device: torch.device | str = "cpu") -> Predictor: ...
    def agent(self, env: Env | Task | None = None, device: torch.device | str = "cpu") -> Agent | Predictor:
        """The agent or the predictor, in evaluation mode, for `env` or else for its own environment."""
        factory = factory_of(Kind.AGENT, self.settings.agent, trusted=self.trusted)
        agent: Agent | Predictor = restore(self, factory, env, device)
        return agent


def without_spare(options: Mapping[str, Any], split: Split, typed: Collection[str] = ()) -> dict[str, Any]:
    """An environment's options, less the training files that it can do without, unless the user has `typed` them."""
    factory = look_up(Kind.ENVIRONMENT, named(options)) if is_registered(Kind.ENVIRONMENT, named(options)) else None
    spare = factory.spare(options, split) if isinstance(factory, SparesFiles) else ()
    return {name: value for name, value in options.items() if name in typed or name not in spare}


def restore(
    checkpoint: Checkpoint, part: Callable[..., Any], env: Env | Task | None, device: torch.device | str
) -> Any:
    """Build `part` round the weights. The stored environment is built only for an agent that asks for one."""
    settings, source, label = checkpoint.settings, checkpoint.source, f"agent {named(checkpoint.settings.agent)}"
    if isinstance(part, type) and issubclass(part, PrivilegedAgent):
        raise InputError(f"{source} names {label}, which reads the hidden state")
    asked = parameters(part).get("env")
    if env is None and asked is not None and (settings.env or asked.default is asked.empty):
        env = checkpoint.env()
    if isinstance(env, Fitted) and (fitted := checkpoint.fitted) is not None:
        check_fitted(fitted, env.fitted, f"{source} does not fit this environment")
    spec = settings.spec if env is None else env.spec
    for name, trained in vars(settings.spec).items():
        if (offered := getattr(spec, name)) != trained:
            raise InputError(f"{source} does not fit this environment: {name} is {trained} there, {offered} here")

    mismatch = f"{source}: {WEIGHTS} does not match {CONFIG}"
    schema = schema_of(part) if "config" in parameters(part) and not is_dataclass(part) else part
    options = _unstored(schema) | checkpoint.located("agent", settings.agent)
    with NoLargerThan(checkpoint.weights, mismatch):
        agent = assemble(part, options, label, spec=spec, env=env, trusted=checkpoint.trusted)
    if isinstance(agent, PrivilegedAgent):
        raise InputError(f"{source} names {label}, which reads the hidden state")
    check_match(checkpoint.weights, weights_of(agent), mismatch)
    check_finite(checkpoint.weights, source)
    if isinstance(agent, nn.Module):
        agent.load_state_dict(checkpoint.weights)
        agent.to(device).eval()
        note_seen(agent, _seen(checkpoint))
    if isinstance(agent, Restorable):
        priors = agent.contract.priors if isinstance(agent, HasContract) else ()
        origin = Origin(settings, checkpoint.results, checkpoint.digest, weights_hash(checkpoint.weights), priors)
        object.__setattr__(agent, "_origin", origin)
    return agent


def _unstored(config: Any) -> dict[str, Any]:
    """Where a checkpoint leaves an option out, it has its default; or the `unstored` in its field's metadata."""
    options = fields(config) if is_dataclass(config) else ()
    return {option.name: option.metadata["unstored"] for option in options if "unstored" in option.metadata}


def _seen(checkpoint: Checkpoint) -> Seen:
    """Release 0.1 kept no record, so its checkpoints are taken to have seen their files as those are now."""
    training, name = checkpoint.settings.training, checkpoint.settings.env.get("name")
    if not training.keys() & {"inputs", "seen"}:
        with suppress(InputError, OSError):
            if isinstance(part := look_up(Kind.ENVIRONMENT, name), type) and issubclass(part, Fingerprinted):
                return Seen.in_training(checkpoint.env())
    return Seen.decode(training.get("seen", ""))


def input_hashes(env: object, options: Mapping[str, Any]) -> dict[str, str]:
    """The hash of each file that an environment reads, by its setting. `env.file` counts without being declared."""
    files = {"file": options.get("file"), **(env.files if isinstance(env, ReadsFiles) else {})}
    return {f"env.{name}": file_hash(file) for name, file in files.items() if file is not None}


def fitted_by(env: object) -> dict[str, str]:
    """For `Settings.training`. It is kept as text, or a symbol such as `~` would be taken for a path."""
    return {"fitted": json.dumps(env.fitted)} if isinstance(env, Fitted) else {}


def shareable_contract(contract: Contract, settings: object) -> Contract:
    """The contract, less any path of this machine that a clause quotes."""
    return Contract(
        **{part: tuple(redact(one, settings) for one in clauses) for part, clauses in vars(contract).items()}
    )


def save_checkpoint(
    folder: str | Path,
    agent: Agent | Predictor,
    *,
    env: Env | Task,
    settings: dict[str, dict[str, Any]],
    contract: Contract,
    results: Results | None = None,
) -> None:
    """Write a checkpoint. `settings` has `agent`, `env` and `halting` as in a config, and may have `training`."""
    described = Settings(spec=env.spec, contract=contract, **settings)
    described = replace(described, training=described.training | fitted_by(env))
    write_files(Path(folder).expanduser(), pack(agent, described, results or {})(None))


def pack(agent: object, settings: Settings, results: Results) -> Callable[[str | None], dict[str, bytes]]:
    """Check that the checkpoint would load. The result gives its files, for the repository that the card is to name."""
    weights, label = weights_of(agent), "cannot save the checkpoint"
    if isinstance(agent, Restorable):
        settings = replace(settings, agent=agent.stored_settings(settings.agent))
    config = config_of(agent)
    newer = {name: vars(config)[name] for name, old in _unstored(config).items() if vars(config)[name] != old}
    settings = replace(settings, agent=settings.agent | newer)
    check_settings(settings, label)
    local = {group: getattr(settings, group) for group in ("agent", "env", "halting", "training")}
    remember(local)
    settings = replace(settings, **shareable(local), contract=shareable_contract(settings.contract, local))
    if seen := seen_by(agent):
        settings = replace(settings, training=settings.training | {"seen": seen.encode()})
    check_finite(weights, label)
    measured = intervals(results, label)
    files = {CONFIG: encode(settings, measured), WEIGHTS: serialise(weights)}
    count = sum(weight.numel() for weight in weights.values())
    return lambda repo_id: files | {CARD: model_card(settings, measured, count, repo_id)}


def load_checkpoint(
    source: str | Path,
    revision: str | None = None,
    *,
    token: str | bool | None = None,
    cache_dir: str | Path | None = None,
    local_files_only: bool = False,
    trust_code: bool = False,
) -> Checkpoint:
    """Read a checkpoint folder, a run folder that holds one, `builtin:NAME`, or `OWNER/NAME[@REVISION]` on the Hub.

    A folder that exists wins over a repository of the same name, unless a revision is given. A `Path` is always local.
    One that names unregistered code is refused unless `trust_code` is set, since importing that code runs it.
    """
    name, folder = str(source), Path(source).expanduser()
    remote = _REPOSITORY.fullmatch(source) if isinstance(source, str) else None
    if remote and (revision is not None or not folder.exists()):
        from tensegra.runs.repository import download

        if revision is not None and remote["revision"] not in (None, revision):
            raise InputError(f"{name} names one revision, and revision={revision!r} another")
        folder = download(remote["id"], revision or remote["revision"], token, cache_dir, local_files_only)
    elif revision is not None:
        raise InputError(f"only a Hub repository, OWNER/NAME, has revisions, and {name} is not one")
    elif name.startswith(_BUILTIN):
        folder = Path(look_up(Kind.CHECKPOINT, name.removeprefix(_BUILTIN)))
    elif (folder / CHECKPOINT).is_dir() and (is_run(folder) or not (folder / WEIGHTS).exists()):
        folder = folder / CHECKPOINT
    if not folder.is_dir():
        raise InputError(f"checkpoint {name} {'is a file; give its folder' if folder.exists() else 'does not exist'}")
    checkpoint = read_files(folder, partial(_read, name, folder))
    if trust_code is not True:
        check_registered({"agent": checkpoint.settings.agent, "env": checkpoint.settings.env}, name)
    return replace(checkpoint, trusted=trust_code is True)


def weights_hash(weights: Mapping[str, Tensor]) -> str:
    """Tells whether an agent has been trained since it was loaded."""
    return hashlib.sha256(serialise(weights)).hexdigest()


def _read(source: str, folder: Path, config: Path, stored: Path) -> Checkpoint:
    settings, results = read_config(config)
    try:
        content = stored.read_bytes()
        weights = load(content)
    except FileNotFoundError:
        raise InputError(f"{stored} is missing") from None
    except SafetensorError as error:
        raise InputError(f"{stored} is truncated or corrupt: {error}") from None
    digest = hashlib.sha256(content + encode(settings, {})).hexdigest()
    return Checkpoint(settings, weights, source, digest, results, folder.absolute())
