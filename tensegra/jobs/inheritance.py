"""Which configs a user's own class, or own config, inherits.

Hydra chooses a config by its name. `env._target_=idea.Env` names none, and `env=small` has no recipe under its name.
This module writes the overrides that fill those gaps, so that Hydra still does all the composing.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf

from tensegra import registry
from tensegra.arguments import TARGET, bases_of, options_in, parameters, schema_of
from tensegra.errors import InputError
from tensegra.registry import Kind
from tensegra.runs.identity import flatten

KINDS = {"env": Kind.ENVIRONMENT, "agent": Kind.AGENT, "algorithm": Kind.ALGORITHM, "audit": Kind.AUDIT}
_PART = re.compile(rf"agent\.\w+\.{TARGET}")


class Inheritance:
    """The configs of one verb under one `hydra.searchpath=` override. Hydra must be initialised."""

    def __init__(self, verb: str, search_path: str) -> None:
        self.verb, self.search_path = verb, search_path
        self._content, self._ancestry = cache(self._read), cache(self._ancestors)
        self._choices = cache(self._chosen)

    def with_targets(self, overrides: Sequence[str]) -> list[str]:
        """The overrides, with a config chosen for each `GROUP._target_`: that of a base class, or none."""
        # A part's options are new to Hydra too.
        parts = tuple(key.removesuffix(TARGET) for key in map(_key, overrides) if _PART.fullmatch(key))
        line = [f"++{t}" if t.startswith(parts) and not _PART.fullmatch(_key(t)) else t for t in overrides]
        for group in KINDS:
            typed = [text for text in line if _key(text) == f"{group}.{TARGET}"]
            line = [text for text in line if text not in typed]
            if not typed or (target := OverridesParser.create().parse_override(typed[-1]).value()) is None:
                continue
            if (group, self.verb) not in (("algorithm", "train"), ("audit", "audit")) and group not in ("env", "agent"):
                raise InputError(f"{self.verb} takes no {group}")
            factory = registry.factory_of(KINDS[group], {TARGET: target}, trusted=True)
            chosen = [text for text in line if _key(text) == group and "={" not in text]
            line = [
                *self._choose(group, factory, chosen[-1].partition("=")[2] if chosen else None),
                *(f"++{group}.{key}={typed[-1].partition('=')[2]}" for key in (TARGET, "name")),
                # Its options are new to Hydra. The registry checks them.
                *(f"++{t.lstrip('+')}" if _key(t).startswith(f"{group}.") else t for t in line if t not in chosen),
            ]
        return list(dict.fromkeys(reversed(line)))[::-1]

    def tuning(self, overrides: Sequence[str]) -> list[str]:
        """Overrides to put first, for the nearest recipe and tuning. Built-in configs need none."""
        chosen = [text for text in overrides if re.fullmatch(r"(\+\w+|env|agent|recipe|tuning)=[\w./-]+|~\w+", text)]
        if self.verb != "train" or all("=" not in text or _is_built_in(*text.split("=")) for text in chosen):
            return []
        choices = self._choices(tuple(chosen))
        env, agent = choices.get("env"), choices.get("agent")
        if env is None:
            return []
        envs, agents = self._ancestry("env", env), self._ancestry("agent", agent) if agent else []
        recipe = next((name for name in envs if self._content("recipe", name) is not None), envs[-1])
        pairs = product(envs[: envs.index(recipe) + 1], agents)  # A recipe of one's own ends the inheritance.
        tuned = next((pair for pair in pairs if self._content("tuning", "-".join(pair)) is not None), (env, agent))
        line = []
        for group, default, names in (("recipe", env, (recipe,)), ("tuning", f"{env}-{agent}", tuned)):
            name = "-".join(map(str, names))
            if choices.get(group) != default or name == default or not (inherited := self._content(group, name)):
                continue
            line.append(f"{group}={name}")
            for part, variant, base in zip(("env", "agent"), (env, agent), names, strict=False):
                # What a variant changes is its purpose, so it outranks what it inherits.
                own, usual = (flatten(self._content(part, config) or {}) for config in (variant, base))
                changed = [key for key in flatten(inherited) if key in own and own[key] != usual.get(key)]
                line += [f"++{key}={json.dumps(own[key], ensure_ascii=False)}" for key in changed]
        return line

    def _choose(self, group: str, factory: Callable[..., Any], chosen: str | None) -> list[str]:
        if group == "algorithm":  # It is no group: each has a section of its own, which a recipe may set.
            sections = ((name, self._section(name)) for name in _registered_bases(group, factory))
            base, options = next(((n, keys) for n, keys in sections if _takes(factory, keys)), ("", {}))
            inherited = [f"++algorithm.{key}=${{{base}.{key}}}" for key in options]
            return [*inherited, f"++algorithm_base={base}"] if base else []
        # A config that was asked for stays, unless it holds the options of some other, registered class.
        if chosen is not None and "." not in chosen:  # A study asks for a `_target_` by its `name`.
            options = self._options(group, chosen)
            if not registry.is_registered(KINDS[group], options.get("name")) or _takes(factory, options):
                return [f"{group}={chosen}"]
        if base := next(self._base_configs(group, factory), ""):
            return [f"{group}={base}"]
        if self.verb == "train":
            return [f"~{group}", *(["recipe=none"] if group == "env" else []), "tuning=none"]
        return ["~audit"] if group == "audit" else []

    def _chosen(self, overrides: tuple[str, ...]) -> Mapping[str, str | None]:
        loader = GlobalHydra.instance().config_loader()
        listed = loader.compute_defaults_list(self.verb, [self.search_path, *overrides], RunMode.RUN)
        return dict(listed.overrides.known_choices)

    def _ancestors(self, group: str, choice: str) -> list[str]:
        """A config, those that it extends, and those of its class's bases: nearest first, up to a built-in one."""
        loader = GlobalHydra.instance().config_loader()
        listed = loader.compute_defaults_list(None, [self.search_path, f"+{group}={choice}"], RunMode.RUN).defaults
        paths = [str(default.config_path) for default in reversed(listed)]
        names = [choice, *(path.partition("/")[2] for path in paths if path.startswith(f"{group}/"))]
        options = self._options(group, choice)
        buildable = options.get(TARGET) or registry.is_registered(KINDS[group], options.get("name"))
        if buildable and not any(_is_built_in(group, name) for name in names):
            names += self._base_configs(group, registry.factory_of(KINDS[group], options, trusted=True))
        last = next((index for index, name in enumerate(names) if _is_built_in(group, name)), len(names))
        return list(dict.fromkeys(names[: last + 1]))

    def _base_configs(self, group: str, factory: Callable[..., Any]) -> Iterator[str]:
        for name in _registered_bases(group, factory):
            if self._content(group, name) is not None and _takes(factory, self._options(group, name)):
                yield name

    def _options(self, group: str, choice: str) -> dict[str, Any]:
        return dict((self._content(group, choice) or {}).get(group) or {})

    def _section(self, algorithm: str) -> Any:
        return yaml.safe_load(files("tensegra.configs").joinpath("train.yaml").read_bytes()).get(algorithm, {})

    def _read(self, group: str, choice: str) -> dict[str, Any] | None:
        """One config by itself, unresolved; None if there is no such file."""
        if _is_built_in(group, choice):  # No search path can shadow it.
            return _built_in(f"+{group}={choice}")
        try:
            return _alone(self.search_path, f"+{group}={choice}")
        except MissingConfigException:
            return None


def _alone(*overrides: str) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(hydra.compose(None, list(overrides))))


_built_in = cache(_alone)


def check_importable(settings: Mapping[str, Any]) -> None:
    """Import every `_target_`, so that a mistake in one is reported once, and not by each job."""
    for found in registry.unregistered({group: settings.get(group) for group in KINDS}):
        place, _, target = found.partition(f".{TARGET}=")
        registry.factory_of(KINDS.get(place, Kind.PART), {TARGET: target}, trusted=True, label=place)


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def _is_built_in(group: str, choice: str) -> bool:
    return files("tensegra.configs").joinpath(group, f"{choice}.yaml").is_file()


def _registered_bases(group: str, factory: Callable[..., Any]) -> list[str]:
    return [name for base in bases_of(factory) if (name := registry.name_of(KINDS[group], base))]


def _takes(factory: Callable[..., Any], options: Mapping[str, Any]) -> bool:
    names = set(parameters(factory))
    if "config" in names and not is_dataclass(factory):
        names |= {field.name for field in fields(schema_of(factory))}
    return names >= options_in(options).keys()
