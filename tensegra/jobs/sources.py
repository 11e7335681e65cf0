"""Reading the configs of a user or a plug-in.

Hydra's own readers miss a `# @package` line that follows a byte-order mark, `---` or a comment, and then silently put
the file's settings where nothing reads them.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from tensegra.documents import parse_yaml
from tensegra.errors import InputError

_PACKAGE = re.compile(r"\s*(?:(?:#|---).*\n\s*)*?#\s*@package[ \t]+(\S+)")


class FolderSource(ConfigSource):
    """A Hydra config source for `--config-dir`."""

    @staticmethod
    def scheme() -> str:
        return "tensegra-file"

    def load_config(self, config_path: str) -> ConfigResult:
        return _load(self, self._file(config_path))

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return (self._root() / config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        entries = [entry for entry in (self._root() / config_path).iterdir() if entry.name != "__pycache__"]
        groups = {entry.name for entry in entries if entry.is_dir()}
        configs = {entry.name.removesuffix(".yaml") for entry in entries if entry.name.endswith(".yaml")}
        return sorted({ObjectType.GROUP: groups, ObjectType.CONFIG: configs, None: groups | configs}[results_filter])

    def _root(self) -> Traversable:
        return Path(self.path)

    def _file(self, config_path: str) -> Traversable:
        return self._root() / f"{config_path.removesuffix('.yaml')}.yaml"


class PackageSource(FolderSource):
    """The same for a plug-in's package of configs."""

    @staticmethod
    def scheme() -> str:
        return "tensegra-pkg"

    def _root(self) -> Traversable:
        try:
            return files(self.path)
        except ImportError:
            return Path(os.devnull)  # It is no folder, so Hydra says that the package is not available.


def check_unshadowed(folder: Path) -> None:
    """Refuse a file that Hydra would pass over for an installed one of its name, unless the two are the same."""
    for package, installed in _installed():
        for file in _shadowed(installed, folder):
            raise InputError(f"{file} would not be read, since {package} has a config of that name; rename it")


@cache
def verbatim() -> tuple[str, ...]:
    """The overrides whose value is taken as typed, as shell patterns from each installed `verbatim.yaml`."""
    patterns: list[str] = []
    for _, installed in _installed():
        if (file := installed / "verbatim.yaml").is_file():
            listed = parse_yaml(file.read_bytes(), str(file), 2**16)
            if not isinstance(listed, list) or not all(isinstance(pattern, str) for pattern in listed):
                raise InputError(f"{file} must be a list of patterns, such as env.data=*")
            patterns += listed
    return tuple(patterns)


def _installed() -> Iterator[tuple[str, Traversable]]:
    for package in ("tensegra.configs", *(entry.module for entry in entry_points(group="tensegra.configs"))):
        with suppress(ImportError):  # Hydra names a package that is missing.
            yield package, files(package)


def _shadowed(installed: Traversable, folder: Path) -> Iterator[Path]:
    for theirs in installed.iterdir():
        ours = folder / theirs.name
        if theirs.is_dir():
            yield from _shadowed(theirs, ours)
        elif ours.suffix == ".yaml" and ours.is_file() and ours.read_bytes() != theirs.read_bytes():
            yield ours


def _load(source: ConfigSource, file: Traversable) -> ConfigResult:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    try:
        config = OmegaConf.load(io.StringIO(text))
    except (YAMLError, OSError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<file>", ', "at ").split())
        raise InputError(f"{file} is not a valid config: {cause:.300}") from None
    if not isinstance(config, DictConfig):
        raise InputError(f"{file} must map settings to their values")
    header = {"package": found[1] if (found := _PACKAGE.match(text)) else None}
    return ConfigResult(source.provider, source.full_path(), config, header)
