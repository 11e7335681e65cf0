"""Checks one line of promised.txt, whose header gives the forms. It reaches the product only as a user would."""

import asyncio
import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from importlib import import_module
from inspect import Parameter, Signature
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import gymnasium
import pandas as pd
from typing_extensions import get_protocol_members

from tensegra.cli import compose, main
from tensegra.rollout import sites_of
from tensegra.runs import load_checkpoint


def check(line):
    """Raise if the promise is broken."""
    if call := re.fullmatch(r"(mcp )?([\w.]+)\((.*)\)", line):
        tool, name, arguments = call.groups()
        return binds(inspect.signature(eval(f"lambda {arguments}: None")), (_tool_takes if tool else _takes)(name))
    subject, listed = line.split(": ")
    kind, *rest = subject.split()
    words = set()
    for prefix, options in re.findall(r"([^\s{]+)(?:\{(\S+)\})?", listed):
        words |= {prefix + option for option in options.split(",")}
    if kind == "asks":
        assert not (more := get_protocol_members(resolve_name(*rest)) - words), f"it now asks for {sorted(more)}"
    elif kind == "choices":
        for word in words:
            compose("audit" if rest == ["audit"] else "train", [f"{rest[0]}={word}"])
    else:
        found = LISTS[kind](*rest) if kind in LISTS else _members(resolve_name(subject))
        assert not (lost := words - set(found)), f"it has lost {sorted(lost)}"


def binds(shown, now):
    """Raise unless `now` takes the shortest and the longest call that `shown` does, by position and by name."""
    listed, places = list(shown.parameters.values()), list(now.parameters)
    for given in (listed, [one for one in listed if one.default is one.empty]):
        for placed in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
            by_position = [one.name for one in given if one.kind <= placed]
            now.bind(*by_position, **{one.name: None for one in given if one.kind > placed})
            moved = [name for place, name in enumerate(by_position) if name in places and places[place] != name]
            assert not moved, f"{moved} have moved"


def _takes(name):
    parent, _, last = name.rpartition(".")
    function = getattr(owner := resolve_name(parent), last)
    needs_self = isinstance(owner, type) and inspect.isfunction(inspect.getattr_static(owner, last))
    return inspect.signature(partial(function, None) if needs_self else function)


def _members(thing):
    """A class's fields count, though it has no attribute for one with no default."""
    return [*dir(thing), *(name for base in getattr(thing, "__mro__", ()) for name in inspect.get_annotations(base))]


def _help(verb):
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([verb, "--help"])
    return re.findall(r"[\w-]+", printed.getvalue())


def _settings(verb, *overrides):
    return pd.json_normalize(compose(verb, overrides)).columns


def _sites(*overrides):
    with TemporaryDirectory() as out:
        least = ("trainer.steps=0", "trainer.select_episodes=1", "episodes=1", "env.max_steps=1")
        assert main(["train", *overrides, *least, f"out={out}"]) == 0
        checkpoint = load_checkpoint(out)
        return sites_of(env := checkpoint.env(), checkpoint.agent(env))


@cache
def _tools():
    from tensegra.governor import Governor
    from tensegra.governor.server import GovernorServer

    return {tool.name: tool for tool in asyncio.run(GovernorServer(Governor()).list_tools())}


def _tool_takes(name):
    schema = _tools()[name].input_schema
    defaults = dict.fromkeys(schema.get("properties", ())) | dict.fromkeys(schema.get("required", ()), Parameter.empty)
    return Signature([Parameter(key, Parameter.KEYWORD_ONLY, default=value) for key, value in defaults.items()])


def _gymnasium_ids():
    import_module("tensegra.envs.gym")
    return gymnasium.registry


LISTS = {
    "help": _help,
    "settings": _settings,
    "sites": _sites,
    "mcp": lambda name: _tools()[name].output_schema["properties"],
    "gymnasium": _gymnasium_ids,
}
