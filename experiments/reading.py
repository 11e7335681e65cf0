"""From a protocol file to a `Protocol`, or to one message that names the place of the mistake."""

import re
import reprlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from tensegra.documents import read_yaml
from tensegra.errors import InputError, check_format, suggest

from .protocol import FORMAT, Arm, Contrast, Curve, Endpoint, Gate, Protocol, Split, Target

MAX_BYTES = 1_000_000
SHIPPED = Path(__file__).with_name("protocols")
_TAG = "tag:yaml.org,2002:"
_ENTRIES: dict[str, type[BaseModel]] = {
    "arms": Arm,
    "splits": Split,
    "endpoints": Endpoint,
    "contrasts": Contrast,
    "targets": Target,
    "gates": Gate,
    "curves": Curve,
}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SHAPES = {"tuple_type": "a list", "dict_type": "a mapping", "model_type": "a mapping", "string_type": "text"}


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type: YAML 1.1 reads the name `off` as false, and `1e-3` as text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (f"{_TAG}null", f"{_TAG}merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    yaml_constructors = {  # noqa: RUF012
        tag: construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.removeprefix(_TAG) in ("null", "str", "seq", "map")
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: set[str | float] = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                key.tag, text = f"{_TAG}str", key.value.strip()
                if (meaning := float(text) if _NUMBER.fullmatch(text) else text) in seen:
                    raise yaml.MarkedYAMLError(problem=f"the key {text!r} is given twice", problem_mark=key.start_mark)
                seen.add(meaning)
        return super().construct_mapping(node, deep)


def shipped() -> dict[str, Path]:
    """The protocols that come with the package, by name."""
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def find(study: str) -> Path:
    """A shipped study by its name, or else a file."""
    if study in shipped():
        return shipped()[study]
    if (path := Path(study).expanduser()).is_file():
        return path
    names = f"; {suggest(study, list(shipped()))}" if shipped() else ""
    raise InputError(f"study={study} is neither a protocol file nor a shipped study{names}")


def read_protocol(path: Path) -> Protocol:
    """A protocol whose keys, types and references have been checked. Its overrides are checked by `plan`."""
    return validate(read_yaml(path, MAX_BYTES, _Loader), str(path))


def validate(content: object, source: str) -> Protocol:
    """A protocol from plain data. `source` names where that came from."""
    if not isinstance(content, dict) or not isinstance(found := content.get("format"), str | int):
        raise InputError(f"{source} is not a protocol: it has no line `format: {FORMAT}`")
    check_format(source, found, FORMAT)
    try:
        return Protocol.model_validate(content)
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the spelling is the better thing to report.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    *parents, key = map(str, first["loc"] or ("",))
    place = ".".join(part for part in (*parents, key) if part != "[key]")
    if first["type"] == "value_error":
        cause = str(first["ctx"]["error"])
    elif first["type"] == "extra_forbidden":
        schema = _ENTRIES[parents[0]] if parents else Protocol
        cause = f"{place}: unknown key; {suggest(key, list(schema.model_fields))}"
    elif first["type"] == "missing":
        cause = f"{place} is missing"
    else:
        expected = f"expected {_SHAPES[first['type']]}" if first["type"] in _SHAPES else first["msg"].lower()
        cause = f"{place}: {expected}, got {reprlib.repr(first['input'])}"
    raise InputError(f"{source}: {cause}")
