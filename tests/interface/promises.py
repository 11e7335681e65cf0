"""The public interface, as the lines of promised.txt. Run this file to add what is new to that list.

A line is `SUBJECT: (SIGNATURE)` or `SUBJECT: WORD WORD ...`. A signature may gain arguments that have defaults, and a
list may gain words. Annotations, and whatever a class inherits from another library, vary with versions and are left
out.
"""

import ast
import asyncio
import inspect
import sys
import tomllib
from argparse import ArgumentParser
from collections.abc import Mapping
from enum import Enum
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol, is_typeddict
from unittest.mock import patch

import yaml
from pydantic import BaseModel
from torch import nn

ROOT = Path(__file__).parents[2]
LIST = Path(__file__).with_name("promised.txt")
COMMAND = "python tests/interface/promises.py"
HEADER = f"# What Tensegra promises to keep: see docs/compatibility.md. Written by `{COMMAND}`.\n"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
ENTRY_POINTS = PROJECT["project"]["entry-points"]
MODULES = sorted([*PROJECT["tool"]["setuptools"]["packages"], "tensegra.batches"])
EXTRAS = {"tensegra.pretrained": "transformers", "mcp": "mcp"}
"""The subjects that begin so can be described only if that library is installed."""
BASES = (nn.Module, ValueError, RuntimeError, str, int, tuple, Mapping)
SPECIAL = ("__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__")


def unavailable():
    return tuple(subject for subject, library in EXTRAS.items() if find_spec(library) is None)


def public_modules():
    modules = (import_module(name) for name in MODULES if not name.startswith(unavailable()))
    return {module.__name__: module for module in modules if hasattr(module, "__all__")}


def current():
    """Today's interface: a signature or a list of words for each subject."""
    found = {}
    for subject, promise in (*_python(), *_verbs(), *_settings(), *_names(), *_files(), *_tools()):
        if text := promise if isinstance(promise, str) else " ".join(sorted(set(map(str, promise)))):
            found[subject] = text
    return found


def stored():
    lines = LIST.read_text(encoding="utf-8").splitlines() if LIST.exists() else []
    return dict(line.split(": ", 1) for line in lines if line and not line.startswith("#"))


def broken(promised, found):
    """One line for each promise that is no longer kept."""
    for subject, before in promised.items():
        now = found.get(subject)
        if now is None or now.startswith("(") != before.startswith("("):
            yield f"{subject} is gone"
        elif before.startswith("("):
            yield from (f"{subject}: {fault}" for fault in _refused_calls(before, now))
        elif lost := sorted(set(before.split()) - set(now.split())):
            yield f"{subject} has lost {', '.join(lost)}"


def _refused_calls(before, now):
    (old_places, old_names, old_needs, old_stars), (places, names, needs, stars) = map(_parsed, (before, now))
    for place, name in enumerate(old_places):
        if place >= len(places) or (name in old_names and places[place] != name):
            yield f"{name} is no longer argument {place + 1}"
    yield from (f"{name} can no longer be given by name" for name in sorted(old_names - names))
    renamed = {new for old, new in zip(old_places, places, strict=False) if old in old_needs - old_names}
    yield from (f"{name} is now required" for name in sorted(needs - old_needs - renamed))
    yield from (f"it no longer takes {star}" for star in sorted(old_stars - stars))


def _parsed(signature):
    """The arguments by position, those that have a name, those with no default, and the catch-alls."""
    given = ast.parse(f"def f{signature}: pass").body[0].args
    places = [argument.arg for argument in (*given.posonlyargs, *given.args)]
    needs = set(places[: len(places) - len(given.defaults)])
    needs |= {only.arg for only, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if default is None}
    stars = {star for star, taken in (("*args", given.vararg), ("**kwargs", given.kwarg)) if taken}
    return places, {argument.arg for argument in (*given.args, *given.kwonlyargs)}, needs, stars


def _signature(function, skip=0):
    listed = list(inspect.signature(function).parameters.values())[skip:]
    bare = [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...) for p in listed]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def _keywords(required, optional=()):
    """A signature for what is asked for by name alone."""
    listed = [*sorted(required), *(f"{name}=..." for name in sorted(optional))]
    return f"(*, {', '.join(listed)})" if listed else "()"


def _ours(thing):
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "tensegra"


def _python():
    for name, module in public_modules().items():
        yield name, module.__all__
        for export in sorted(module.__all__):
            subject, thing = f"{name}.{export}", getattr(module, export)
            if isinstance(thing, type):
                yield from _class(subject, thing)
            elif inspect.isfunction(inspect.unwrap(thing)):
                yield subject, _signature(thing)


def _class(subject, cls):
    lineage = [base for base in reversed(cls.__mro__) if _ours(base)]
    members = {name: member for base in lineage for name, member in vars(base).items()}
    declared = {name for base in lineage for name in inspect.get_annotations(base)}
    names = {name for name in (*members, *declared) if not name.startswith("_") or name in SPECIAL}
    if issubclass(cls, Enum):
        values = {name: member.value for name, member in cls.__members__.items()}
        yield f"{subject} members", (f"{name}={str(value).replace(' ', '_')}" for name, value in values.items())
        names = {name for name in names - values.keys() if _ours(getattr(members.get(name), "fget", members.get(name)))}
    elif Protocol in cls.__bases__:
        yield f"{subject} asks for", _keywords(names)  # So that one more is refused, like a new required argument.
    elif is_typeddict(cls):
        yield subject, _keywords(cls.__required_keys__, cls.__optional_keys__)
    elif issubclass(cls, BaseModel):
        yield subject, _model(cls)
        names = {name for name in names if not name.startswith("model_")}
    elif issubclass(cls, tuple):
        yield subject, _signature(cls)
    else:
        made = [vars(base)["__init__"] for base in lineage if _ours(vars(base).get("__init__"))]
        yield subject, _signature(made[-1], skip=1) if made else "()"
    yield f"{subject} is a", (base.__name__ for base in BASES if issubclass(cls, base))
    methods = {name: members[name] for name in sorted(names & members.keys() - declared) if _is_method(members[name])}
    yield f"{subject} has", names - methods.keys()
    for name, method in methods.items():
        function = getattr(method, "__func__", method)
        yield f"{subject}.{name}", _signature(function, skip=0 if isinstance(method, staticmethod) else 1)
    if isinstance(members.get("sites"), tuple):
        yield f"{subject} sites", members["sites"]


def _is_method(member):
    plain = inspect.isfunction(inspect.unwrap(member)) and not isinstance(member, cached_property)
    return plain or isinstance(member, classmethod | staticmethod)


def _model(schema):
    required = {name for name, field in schema.model_fields.items() if field.is_required()}
    return _keywords(required, schema.model_fields.keys() - required)


class _Parsing(Exception):
    pass


def _verbs():
    from tensegra.cli.launching import JOBS
    from tensegra.experiments.verbs import KEYS

    def stop(parser, *_, **__):
        raise _Parsing(parser)

    yield "tensegra study keys", KEYS
    for verb, target in ENTRY_POINTS["tensegra.verbs"].items():
        if verb in (*JOBS, "study"):
            continue
        with patch.multiple(ArgumentParser, parse_args=stop, parse_known_args=stop, parse_intermixed_args=stop):
            try:
                resolve_name(target)([])
            except _Parsing as parsing:
                actions = parsing.args[0]._actions
        flags = [flag + ("" if a.nargs == 0 else "=VALUE") for a in actions for flag in a.option_strings]
        places = [f"{a.metavar}{'...' if a.nargs in ('+', '*') else ''}" for a in actions if not a.option_strings]
        yield f"tensegra {verb} takes", (*flags, *places)


def _settings():
    from tensegra.cli.composition import Composer, session
    from tensegra.cli.launching import JOBS
    from tensegra.runs.identity import flatten

    groups = sorted(folder.name for folder in (ROOT / "configs").iterdir() if any(folder.glob("*.yaml")))
    yield "config groups", groups
    with session() as loader:
        for verb in JOBS:
            yield f"tensegra {verb} keys", set(Composer(verb, loader).config(())) - set(groups)
    for name, section in _yaml(ROOT / "configs/train.yaml").items():
        if isinstance(section, dict):
            yield f"config {name} keys", flatten(section)
    # A recipe or a tuning is chosen by the environment and the agent, and has no keys of its own.
    for group in sorted({*groups} - {"recipe", "tuning"}):
        files = sorted((ROOT / "configs" / group).glob("*.yaml"))
        yield f"config {group} choices", (file.stem for file in files)
        for file in files:
            if "defaults" not in (options := _yaml(file)):  # Such a choice has the keys of the one that it builds on.
                yield f"config {group}={file.stem} keys", (options.keys() | flatten(options).keys()) - {"name"}


def _yaml(file):
    return yaml.safe_load(file.read_text(encoding="utf-8"))


def _names():
    import gymnasium

    import_module("tensegra.envs.gym")
    yield "gymnasium ids", (name for name in gymnasium.registry if name.startswith("tensegra/"))
    yield "extras", PROJECT["project"]["optional-dependencies"].keys() - {"bench", "dev"}
    for group, entries in ENTRY_POINTS.items():
        yield f"registered in {group}", entries


def _files():
    """The keys of the files that users write, besides those of public config classes."""
    for kind, home in (("protocol", "experiments.protocol"), ("rules", "governor.inspection.rulebook")):
        for name, schema in vars(import_module(f"tensegra.{home}")).items():
            written = isinstance(schema, type) and issubclass(schema, BaseModel) and _ours(schema)
            if written and not name.startswith("_") and name != "Knowledge":
                yield f"{kind} file keys, {name}", _model(schema)


def _tools():
    if "mcp" in unavailable():
        return
    from tensegra.governor import Governor
    from tensegra.governor.server import GovernorServer

    for tool in asyncio.run(GovernorServer(Governor()).list_tools()):
        arguments, required = tool.input_schema.get("properties", {}), tool.input_schema.get("required", ())
        yield f"mcp {tool.name}", _keywords(required, arguments.keys() - {*required})
        for name, schema in arguments.items():
            yield f"mcp {tool.name} {name} accepts", (*_types(schema), *schema.get("examples", ()))
        outputs, definitions = tool.output_schema["properties"].items(), tool.output_schema.get("$defs")
        kinds = [f"{name}={kind}" for name, schema in outputs for kind in _types(schema, definitions)]
        yield f"mcp {tool.name} gives", kinds


def _types(schema, definitions=None):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    nested = (word for option in schema.get("anyOf", ()) for word in _types(option, definitions))
    return [*nested, *schema.get("enum", ()), *([schema["type"]] if "type" in schema else [])]


def main(arguments):
    parser = ArgumentParser(COMMAND, description=f"Add what is new in the public interface to {LIST.name}.")
    parser.add_argument("--force", action="store_true", help="drop broken promises too: only for what was not released")
    force = parser.parse_args(arguments).force
    if unavailable():
        return "install every extra first, as `make setup` does"
    found = current()
    if (faults := list(broken(stored(), found))) and not force:
        return "\n".join(
            [*faults, f"{LIST.name} is unchanged. Put these back; if none was ever released, add --force."]
        )
    LIST.write_text(HEADER + "".join(f"{s}: {found[s]}\n" for s in sorted(found)), encoding="utf-8", newline="\n")
    print(*faults, f"{LIST.name} has {len(found):,} lines", sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
