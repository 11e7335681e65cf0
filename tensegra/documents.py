"""Reading the files that users write: text such as a table of data, and YAML such as protocols, rules and configs."""

import os
import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from tensegra.errors import InputError


def read_text(path: Path, max_bytes: int) -> str:
    """A file of UTF-8 text, with or without a byte-order mark. Every line ends in `\\n`."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB")
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        text = path.read_text("utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if bad := re.search("[\0\udc80-\udcff]", text):  # UTF-16 has NULs, at which pandas would end a cell.
        line = text.count("\n", 0, bad.start()) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8")
    return text


class TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text for a schema to type: YAML 1.1 reads `off` as false, and `1e-4` as no number.

    Keys are read in lower case, and one that is given twice is refused, since the first would be lost silently.
    """

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value.lower() in seen:
                    problem = f"the key {key.value!r:.60} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                key.value = key.value.lower()
                seen.add(key.value)
        return node


Loader = type[yaml.BaseLoader] | type[yaml.SafeLoader]


def read_yaml(path: str | os.PathLike[str], max_bytes: int, loader: Loader = TextLoader) -> Any:
    """The content of a file, or None if it has none."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    return parse_yaml(content, os.fspath(path), max_bytes, loader)


def parse_yaml(content: bytes, source: str, max_bytes: int, loader: Loader = TextLoader) -> Any:
    """The same, for bytes that came from `source`. They may be UTF-8 or UTF-16."""
    if len(content) > max_bytes:
        raise InputError(f"{source} is longer than {max_bytes:,} bytes")
    try:
        reader = loader(content)
        if (root := reader.get_single_node()) is None:
            return None
        if _size(root, {}) > max_bytes:
            raise yaml.MarkedYAMLError(problem=f"its aliases stand for more than {max_bytes:,} values")
        return reader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {_cause(error)}") from None
    except RecursionError:
        raise InputError(f"{source} is not valid YAML: it is nested too deeply, or holds itself") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # The last two, from an escape that is no character.
        raise InputError(f"{source} is not valid YAML in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from None


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """With each alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if node not in known:
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[node] = 1 + sum(_size(child, known) for child in children)
    return known[node]


def _cause(error: yaml.MarkedYAMLError) -> str:
    if not isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        return str(error.problem)
    cause = f"not valid YAML: {error.problem}"
    if "flow" in (error.context or "") and error.context_mark:
        opened = f"close the bracket of line {error.context_mark.line + 1}"
        return f"{cause}; {opened}, and put text that holds [ ] {{ }} or a comma in quotes"
    if (error.problem or "").startswith("found character '`'"):
        return f"{cause}; remove any ``` lines that were copied with it, and put text that begins with ` in quotes"
    if (error.problem or "").startswith(("mapping values", "found character '\\t'")):
        return f"{cause}; use plain spaces to indent and after a colon, and put text that holds a colon in quotes"
    return cause
