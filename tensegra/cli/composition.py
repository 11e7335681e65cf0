"""From overrides, as a user types them, to a job's settings. Hydra composes them, and nothing here imports torch."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from difflib import get_close_matches
from functools import cache, lru_cache, partial
from importlib.metadata import entry_points
from itertools import islice, product
from math import prod
from typing import Any, cast

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from tensegra.cli.inheritance import Inheritance, check_importable
from tensegra.cli.sources import PackageSource
from tensegra.errors import InputError, install_command

MAX_JOBS = 10_000
INHERITED = {"env": "name", "halting": "_target_"}
"""The groups that a job takes from its checkpoint, and the key that shows that it chose its own."""
_TEXTS = ("out", "checkpoint", "init_from", "revision", "env.file", "env.edges", "env.series")
_EXTRA_LAUNCHERS = ("joblib", "submitit_local", "submitit_slurm")


@contextmanager
def session() -> Iterator[ConfigLoader]:
    """Hydra on Tensegra's configs. A caller's own Hydra is set aside meanwhile."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("tensegra.configs", job_name="tensegra", version_base="1.3"):
            yield GlobalHydra.instance().config_loader()
    finally:
        GlobalHydra.instance().hydra = theirs


class Composer:
    """The configs of many jobs. Hydra takes a quarter of a second over each, nearly all of it to merge the groups, so
    jobs with the same groups share that work. Use it within a `session`.
    """

    def __init__(self, verb: str, loader: ConfigLoader) -> None:
        self.verb, self._parse = verb, cache(OverridesParser.create(loader).parse_override)
        self._merged = cache(_merge)
        self._inheritance = cache(partial(Inheritance, verb))
        self._clock: DictConfig | None = None

    def line(self, overrides: Sequence[str]) -> list[str]:
        """One job's overrides as Hydra needs them, with what a `_target_` or a config of the user's inherits."""
        search_path, *typed = for_hydra(self.verb, overrides)
        inheritance = self._inheritance(search_path)
        line = inheritance.with_targets(typed)
        return [search_path, *inheritance.tuning(line), *line]

    def config(self, overrides: Sequence[str], *, with_hydra: bool = False) -> DictConfig:
        """As `hydra.compose` gives it. Of Hydra's own node, only what a launcher reads is sure to be this job's."""
        with explained():
            line = self.line(overrides)
            config = self._assigned(line, with_hydra)
            return hydra.compose(self.verb, line, with_hydra) if config is None else config

    def settings(self, overrides: Sequence[str]) -> dict[str, Any]:
        """Resolved, as plain data."""
        config = self.config(overrides)
        if self._clock is not None:
            OmegaConf.copy_cache(self._clock, config)  # So that ${now:…} is one moment for all.
        self._clock = config
        check_importable(settings := resolve(config))
        return settings

    def _assigned(self, line: list[str], with_hydra: bool) -> DictConfig | None:
        """None if Hydra must do it all: to add or delete a key, or to say what is wrong."""
        groups, values = [], []
        for text in line:
            try:
                override = self._parse(text)
            except HydraException:
                return None
            if override.is_hydra_override() or override.key_or_group.partition("/")[0] in _groups():
                groups.append(text)
            elif override.is_add() or override.is_delete() or override.is_sweep_override() or override.package:
                return None
            else:
                values.append(override)
        # Installed configs are read once a process, as its code is. A user's own files and variables may have changed.
        installed = line[0] == for_hydra(self.verb, ())[0] and not any("env_copy" in text for text in groups)
        whole, own = (_merge_installed if installed else self._merged)(self.verb, tuple(groups))
        config = deepcopy(whole if with_hydra else own)
        try:
            for override in values:
                key, value = override.key_or_group, override.value()
                if OmegaConf.is_dict(OmegaConf.select(config, key)) and not isinstance(value, dict):
                    return None  # Perhaps a choice in a group that only the search path has.
                OmegaConf.update(config, key, value, force_add=override.is_force_add())
        except OmegaConfBaseException:
            return None
        return config


def _merge(verb: str, groups: tuple[str, ...]) -> tuple[DictConfig, DictConfig]:
    """With Hydra's own node, and without."""
    whole = hydra.compose(verb, list(groups), return_hydra_config=True)
    own = deepcopy(whole)
    with open_dict(own):
        del own["hydra"]
    return whole, own


_merge_installed = lru_cache(maxsize=256)(_merge)


@cache
def _groups() -> frozenset[str]:
    return frozenset(GlobalHydra.instance().config_loader().list_groups(""))


def resolve(config: DictConfig) -> dict[str, Any]:
    """A config as plain data."""
    with explained():
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def expand(overrides: Sequence[str], loader: ConfigLoader) -> list[list[str]]:
    """Every combination of a sweep's values, the first key slowest. Of two overrides of one key, the later holds."""
    choices: dict[str, list[str]] = {}
    with explained():
        for override in OverridesParser.create(loader).parse_overrides([_as_typed(o, True) for o in overrides]):
            key = override.get_key_element()
            if not override.is_sweep_override():
                choices[key] = [str(override.input_line)]
            elif override.is_hydra_override() or not override.is_discrete_sweep():
                raise InputError(f"cannot sweep {override.input_line}: give a job's setting as A,B or range(A,B)")
            else:
                choices[key] = [f"{key}={value}" for value in islice(override.sweep_string_iterator(), MAX_JOBS + 1)]
            if not choices[key]:
                raise InputError(f"{override.input_line} gives no value, so the sweep has no job")
    if prod(map(len, choices.values())) > MAX_JOBS:
        raise InputError(f"a sweep takes at most {MAX_JOBS:,} jobs; split it into several commands")
    return [list(combination) for combination in product(*choices.values())]


def for_hydra(verb: str, arguments: Sequence[str]) -> list[str]:
    """A user's arguments as Hydra needs them, with the plug-ins' configs on its search path."""
    typed = [_as_typed(argument) for argument in arguments]
    theirs = [argument for argument in typed if argument.startswith("hydra.searchpath=[")]
    places = [*_plugins(), *(argument.partition("[")[2].removesuffix("]") for argument in theirs)]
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


def _as_typed(argument: str, sweeping: bool = False) -> str:
    """Spell out `launcher`, and quote a path or a revision, which Hydra would read as a value: `out=1.10` as 1.1.

    In a sweep, commas separate the inputs.
    """
    argument = re.sub(r"^(\+*)launcher\.", r"\1hydra.launcher.", re.sub(r"^launcher=", "hydra/launcher=", argument))
    key, _, text = argument.partition("=")
    if key not in _TEXTS or text.startswith(("'", '"')) or (key != "out" and text == "null"):
        return argument
    return f"{key}={','.join(map(quoted, text.split(',') if sweeping and key != 'out' else [text]))}"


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
        if group == "hydra/launcher" and name in _EXTRA_LAUNCHERS:
            return f"the {name} launcher is not installed: {install_command('sweep')}"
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
