"""From overrides, as a user types them, to a job's settings. Hydra composes them, and nothing here imports torch."""

import io
import os
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from tensegra.errors import InputError, install_command
from tensegra.jobs.inheritance import Inheritance, check_importable
from tensegra.jobs.sources import FolderSource, PackageSource, verbatim
from tensegra.options import check_choice

JOBS = {
    "train": "tensegra.jobs.training:train_job",
    "eval": "tensegra.jobs.evaluation:eval_job",
    "audit": "tensegra.jobs.auditing:audit_job",
    "headroom": "tensegra.jobs.headroom:headroom_job",
}
INHERITED = {"env": "name", "halting": "_target_"}
"""The groups that a job takes from its checkpoint, and the key that shows that it chose its own."""
_FOLDERS = ("out", "hydra.run.dir", "hydra.sweep.dir")
_EXTRAS = ("joblib", "submitit_local", "submitit_slurm", "optuna")


def compose(verb: str, overrides: Sequence[str]) -> dict[str, Any]:
    """The settings that `tensegra VERB OVERRIDES` would run with."""
    check_choice("verb", verb, JOBS)
    with session() as loader:
        config = Composer(verb, loader).config(overrides)
        out = results_folder(config, "run")
        config.out, config.hydra.runtime.output_dir = literal(out), literal(out.absolute())
        return resolve(config)


@contextmanager
def session(*, initialise: bool = True) -> Iterator[Any]:
    """Hydra on Tensegra's configs, as its config loader. A caller's own Hydra is set aside meanwhile."""
    for source in (FolderSource, PackageSource):
        Plugins.instance().register(source)
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        if initialise:
            hydra.initialize_config_module("tensegra.configs", job_name="tensegra", version_base="1.3")
        yield GlobalHydra.instance().config_loader() if initialise else None
    finally:
        GlobalHydra.instance().hydra = theirs


class Composer:
    """The config of each job, for a single run and a sweep alike. Use it within a `session`.

    Hydra takes a quarter of a second to merge the groups, so jobs with the same groups share that work.
    """

    def __init__(self, verb: str, loader: ConfigLoader) -> None:
        self.verb, self.loader = verb, loader
        self._merged = lru_cache(maxsize=256)(_merge)
        self._inheritance = cache(Inheritance)
        self._clock: DictConfig | None = None

    def line(self, overrides: Sequence[str]) -> list[str]:
        """One job's overrides as Hydra needs them, with what a `_target_` or a config of the user's inherits."""
        search_path, *typed = for_hydra(self.verb, overrides)
        reader = _inheritance_installed if self._is_installed(search_path) else self._inheritance
        inheritance = reader(self.verb, search_path)
        line = inheritance.with_targets(typed)
        return [search_path, *inheritance.tuning(line), *line]

    def config(self, overrides: Sequence[str]) -> DictConfig:
        """As `hydra.compose` gives it, with Hydra's own node, which lists the job's overrides as they were typed."""
        config = self._compose(overrides, with_hydra=True)
        if self._clock is not None:
            OmegaConf.copy_cache(self._clock, config)  # So that ${now:…} is one moment for all.
        self._clock = config
        node, naming = config.hydra, config.hydra.job.config.override_dirname
        node.overrides.task = typed = [text for text in map(spelled_out, overrides) if not is_for_hydra(text)]
        named = sorted(text for text in typed if key_of(text) not in ("out", *naming.exclude_keys))
        node.job.override_dirname = naming.item_sep.join(text.replace("=", naming.kv_sep) for text in named)
        node.runtime.cwd = literal(os.getcwd())
        node.job.chdir = False  # Inputs and loose files are named from the working folder.
        return config

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """Hydra's `ConfigLoader` method, with which a sweeper checks a job's overrides."""
        theirs = [text for text in master_config.hydra.overrides.hydra if key_of(text) == "hydra.searchpath"]
        return self._compose([*theirs, *sweep_overrides], with_hydra=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def _is_installed(self, search_path: str) -> bool:
        """Installed configs are read once a process, as its code is. A user's files and variables may have changed."""
        return search_path == for_hydra(self.verb, ())[0]

    def _compose(self, overrides: Sequence[str], with_hydra: bool) -> DictConfig:
        with explained():
            line = self.line(overrides)
            config = self._assigned(line, with_hydra)
            return _compose(self.verb, line) if config is None else config

    def _assigned(self, line: list[str], with_hydra: bool) -> DictConfig | None:
        """None if Hydra must do it all: to delete a key, or to say what is wrong."""
        groups, values = [], []
        for text in line:
            try:
                override = _parse(text)
            except HydraException:
                return None
            added = override.is_add() and "." not in override.key_or_group  # Perhaps a group of the user's.
            if added or override.is_hydra_override() or override.key_or_group.partition("/")[0] in _groups():
                groups.append(text)
            elif override.is_delete() or override.is_sweep_override() or override.package:
                return None
            else:
                values.append(override)
        installed = self._is_installed(line[0]) and not any("env_copy" in text for text in groups)
        whole, own = (_merge_installed if installed else self._merged)(self.verb, tuple(groups))
        config = (whole if with_hydra else own).copy()
        try:
            for override in values:
                key, value = override.key_or_group, override.value()
                if OmegaConf.is_dict(OmegaConf.select(config, key)) and not isinstance(value, dict):
                    return None  # Perhaps a choice in a group that only the search path has.
                if override.is_add() and OmegaConf.select(config, key) is not None:
                    return None
                OmegaConf.update(config, key, value, force_add=override.is_add() or override.is_force_add())
        except OmegaConfBaseException:
            return None
        return config


@lru_cache(maxsize=4096)
def _parse(override: str) -> Override:
    return OverridesParser.create().parse_override(override)


def _compose(verb: str, line: Sequence[str]) -> DictConfig:
    return GlobalHydra.instance().config_loader().load_configuration(verb, list(line), RunMode.RUN)


class _Snapshot:
    """A config as it is now. Unpickling it takes a sixth of the time of `deepcopy`."""

    def __init__(self, config: DictConfig) -> None:
        _Pickler(content := io.BytesIO()).dump(config)
        self._content = content.getvalue()

    def copy(self) -> DictConfig:
        config: DictConfig = _Unpickler(io.BytesIO(self._content)).load()
        return config


_classes: dict[int, type] = {}
"""Those of pickled configs. A structured config's class may have no name by which to import it."""


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        return id(_classes.setdefault(id(value), value)) if isinstance(value, type) else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, key: int) -> type:
        return _classes[key]


def _merge(verb: str, groups: tuple[str, ...]) -> tuple[_Snapshot, _Snapshot]:
    """With Hydra's own node, and without."""
    whole = _Snapshot(config := _compose(verb, groups))
    with open_dict(config):
        del config["hydra"]
    return whole, _Snapshot(config)


_merge_installed, _inheritance_installed = lru_cache(maxsize=256)(_merge), cache(Inheritance)


@cache
def _groups() -> frozenset[str]:
    return frozenset(GlobalHydra.instance().config_loader().list_groups(""))


def resolve(config: DictConfig) -> dict[str, Any]:
    """A job's settings as plain data: its config, less what is for Hydra and the sweeper."""
    with explained(), _as_current(config):
        values = {str(key): config[key] for key in config if key not in ("hydra", "objective")}
        settings = {
            key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            if OmegaConf.is_config(value)
            else value
            for key, value in values.items()
        }
    check_importable(settings)
    return settings


def results_folder(config: DictConfig, mode: str) -> Path:
    """`hydra.run.dir` or `hydra.sweep.dir`, by the `mode`. Both follow `out`, which outranks a file that sets them."""
    with explained(), _as_current(config):
        lines = OmegaConf.to_container(config.hydra.overrides)
        assert isinstance(lines, dict)
        typed = {key_of(text): text for text in (*lines["hydra"], *lines["task"])}
        out_wins = "${hydra" not in typed.get("out", "${hydra")
        own = typed.get(f"hydra.{mode}.dir")
        folder = config.out if out_wins and not own else config.hydra[mode].dir
        if out_wins and own and "${out}" not in own and Path(folder) != Path(str(config.out)):
            raise InputError(f"out and hydra.{mode}.dir both say where the results go; give one of them")
    if not folder:
        raise InputError("give out=DIR")
    return Path(str(folder)).expanduser()


@contextmanager
def _as_current(config: DictConfig) -> Iterator[None]:
    """Let `${hydra:…}` read this config's node."""
    before = HydraConfig.instance().cfg
    try:
        if "hydra" in config and "${hydra:" in str(config):
            HydraConfig.instance().set_config(config)
            OmegaConf.set_readonly(config.hydra, False)
        yield
    finally:
        HydraConfig.instance().cfg = before


def for_hydra(verb: str, arguments: Sequence[str]) -> list[str]:
    """A user's arguments as Hydra needs them, with the plug-ins' configs on its search path."""
    typed = [spelled_out(argument) for argument in arguments]
    theirs = [argument for argument in typed if argument.startswith("hydra.searchpath=[")]
    ours = ",".join(_plugins())
    places = [ours, *(argument.partition("[")[2].removeprefix(ours).strip(",]") for argument in theirs)]
    rest = [argument for argument in typed if argument not in theirs]
    return [
        f"hydra.searchpath=[{','.join(filter(None, places))}]",
        *(rest if verb == "train" else _over_checkpoint(rest)),
    ]


@cache
def _plugins() -> tuple[str, ...]:
    return tuple(f"{PackageSource.scheme()}://{entry.module}" for entry in entry_points(group="tensegra.configs"))


def quoted(text: object) -> str:
    """Text that Hydra's parser reads as it is."""
    return QuotedString(str(text), Quote.single).with_quotes()


def literal(value: Any) -> Any:
    """Plain data, or a path, as a config's value in which nothing is an interpolation."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value)) if isinstance(value, str | Path) else value


def key_of(override: str) -> str:
    """What an override sets."""
    return override.partition("=")[0].lstrip("+~")


def is_for_hydra(override: str) -> bool:
    """Whether an override sets up Hydra itself, and not the job."""
    return key_of(spelled_out(override)).startswith(("hydra.", "hydra/"))


def spelled_out(argument: str, sweeping: bool = False) -> str:
    """Spell out `launcher`, and quote a folder or a `verbatim` setting, which Hydra would read as a value.

    In a sweep, commas separate the inputs.
    """
    argument = re.sub(r"^(\+*)launcher\.", r"\1hydra.launcher.", re.sub(r"^launcher=", "hydra/launcher=", argument))
    key, _, text = argument.partition("=")
    is_text = key in _FOLDERS or any(fnmatchcase(argument, pattern) for pattern in verbatim())
    if not is_text or text.startswith(("'", '"')) or (key not in _FOLDERS and text == "null"):
        return argument
    return f"{key}={','.join(map(quoted, text.split(',') if sweeping and key not in _FOLDERS else [text]))}"


def _over_checkpoint(arguments: Sequence[str]) -> list[str]:
    """With no `env=`, `env.x=…` changes the checkpoint's environment. Its keys are new to Hydra, so add them."""
    chosen = {argument.partition("=")[0] for argument in arguments}
    if "checkpoint" in chosen and "agent" not in chosen and any(key.startswith("agent.") for key in chosen):
        raise InputError("a checkpoint fixes its agent's options; train another to change them")
    inherited = tuple(f"{group}." for group in INHERITED if group not in chosen)
    return [f"++{argument}" if argument.startswith(inherited) else argument for argument in arguments]


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's complaints into one line each."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_explain(error)) from None
    except ValueError as error:
        if not str(error).startswith("Config group override must be"):
            raise
        raise InputError("a group such as env or agent takes a name, not a number") from None


def _explain(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    cause = error.__cause__
    if isinstance(error, MissingMandatoryValue):
        return f"give {error.full_key}=..."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group in ("hydra/launcher", "hydra/sweeper") and name in _EXTRAS:
            return f"the {name} {group.removeprefix('hydra/')} is not installed: {install_command('sweep')}"
        return f"unknown {group} {name!r}; choose from {', '.join(error.options)}"
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read {error.override!r}: settings are KEY=VALUE, with a value that has spaces or signs in 'quotes'"
        )
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.parent_node is not None:
        close = get_close_matches(str(cause.key), [str(key) for key in cause.parent_node], n=1)
        return f"{lines[0].rstrip('.')}: there is no setting {cause.full_key!r}" + (
            f"; did you mean {close[0]!r}?" if close else ""
        )
    return re.sub(r"\s+", " ", " ".join(lines[:4]))
