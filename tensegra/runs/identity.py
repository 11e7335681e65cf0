"""What makes a run the run that it is: its settings, its input files, and the code that ran it.

`run.json` holds the `verb`; the resolved `config` and its `config_hash`; the SHA-256 of the `inputs`, by setting; and
under `source`, a hash of each of our `files` and of those of any `plugins`. All of these must match for a run to be
resumed or skipped. It also records `source.commit` and `source.diff`, `versions`, the `contract`, the `device`, and in
`resumed_on` each later device, thread count and set of versions.
"""

import ast
import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tensegra.runs.files import json_hash
from tensegra.runs.paths import shareable
from tensegra.user_code import is_installed

_LIBRARIES = ("tensegra", "torch", "numpy", "scipy", "einops", "gymnasium", "hydra-core", "safetensors")
_EXTRAS = ("transformers",)
_INCIDENTAL = ("out", "device", "threads", "launcher", "jobs_per_device", "logger", "save_every", "trust_code")
# Settings that release 0.1 lacked. These defaults are recorded but not hashed, so that a job's folder keeps its name.
_LATER = (("resting", True),)
_MOST_NAMED = 3
_version = cache(version)
# A wheel nests the outer folders in the library's, and a checkout does not. Files get the same names in both.
_PACKAGES = ("tensegra", "tensegra.audits", "tensegra.envs", "tensegra.experiments")
_SOURCES = (".py", ".lark", ".pomdp")


def config_hash(config: Mapping[str, Any]) -> str:
    """A hash of the settings that decide a result: not of where it runs, is kept or is shown."""
    return json_hash(hashed_settings(config))


def hashed_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that `config_hash` covers."""
    return {name: value for name, value in _decisive(config).items() if (name, value) not in _LATER}


def is_incidental(key: str) -> bool:
    """Whether a setting, as an override names it, says where or how a job runs, and so decides no result."""
    return re.split(r"[./@]", key)[0] in (*_INCIDENTAL, "hydra")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with their keys joined by dots."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def identity(
    verb: str, config: Mapping[str, Any], inputs: Mapping[str, str], *, plugins: Collection[str] = (), **details: Any
) -> dict[str, Any]:
    """The content of `run.json`.

    `inputs` maps each setting that names an input to that input's hash. `plugins` are the other packages whose parts
    the run uses. `details` are recorded, and never compared.
    """
    config, files = shareable(config), source_files()
    libraries = (*_LIBRARIES, *(name for name in _EXTRAS if name in sys.modules))
    return {
        "verb": verb,
        "config": {name: value for name, value in config.items() if name != "out"},
        "config_hash": config_hash(config),
        "inputs": dict(inputs),
        "source_hash": json_hash(files),
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in libraries}},
        **details,
        "source": {**own_checkout(), "files": files, "plugins": source_files(_with_imports(plugins))},
    }


def difference(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """Why these are the identities of two runs, as a clause; None if they are of one."""
    if held.get("verb") != wanted["verb"]:
        return f"its command is `tensegra {held.get('verb')}`"
    before, now = (_flat(dict(_LATER) | _decisive(shareable(run.get("config", {})))) for run in (held, wanted))
    if before != now:
        changes = [
            f"{name} is {before.get(name, 'unset')} there and {now.get(name, 'unset')} here"
            for name in _changed(before, now)
        ]
        return f"its settings differ: {_listed(changes)}"
    if names := _changed(held.get("inputs", {}), wanted["inputs"]):
        files = [f"{name}={now[name]}" if name in now else name for name in names]
        return f"its input files have changed since: {_listed(files)}"
    known = held.get("source", {})
    files = [
        file for kind in ("files", "plugins") if kind in known for file in _changed(known[kind], wanted["source"][kind])
    ]
    if files or held.get("source_hash") != wanted["source_hash"]:
        return "the source code has changed since" + (f": {_listed(files)}" if files else "")
    return None


def _decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in _INCIDENTAL}


def _flat(config: Mapping[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value, ensure_ascii=False) for key, value in flatten(config).items()}


def _changed(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**now, **before} if before.get(name) != now.get(name)]


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def source_files(packages: Collection[str] = _PACKAGES) -> dict[str, str]:
    """A short hash of each source file of these packages; by default, of Tensegra's."""
    return dict(sorted((name, digest) for package in packages for name, (_, digest) in _sources(package).items()))


@cache
def own_checkout() -> dict[str, str | None]:
    """`commit` and `diff`, which are None for an installed copy."""
    return describe_checkout(Path(__file__).resolve().parents[2])


def describe_checkout(root: Path) -> dict[str, str | None]:
    """The commit, and a hash of what is uncommitted, or "" if nothing is. The text itself may hold secrets.

    A repository that only encloses a copy is not ours.
    """
    try:
        project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8")).get("project", {})
        if project.get("name") != "tensegra" or not (root / ".git").exists():
            return {"commit": None, "diff": None}
        commit = _git(root, "rev-parse", "--verify", "HEAD").decode().strip()
        # Unlike `git diff`, this never takes the index's lock, for which a sweep's jobs would fight the user.
        diff = _git(root, "diff-index", "--patch", "--binary", "HEAD")
        patterns = (f"*{suffix}" for suffix in (*_SOURCES, ".yaml"))
        folders = [package.rpartition(".")[2] for package in (*_PACKAGES, "configs")]
        for file in _git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", *patterns).split(b"\0"):
            if (name := os.fsdecode(file)).partition("/")[0] in folders and (root / name).is_file():
                diff += b"\0".join((file, (root / name).read_bytes()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return {"commit": None, "diff": None}
    return {"commit": commit, "diff": f"sha256:{hashlib.sha256(diff).hexdigest()}" if diff else ""}


def _git(root: Path, *arguments: str) -> bytes:
    # Inside a hook, these would point git at another repository.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(["git", *arguments], cwd=root, env=environment, capture_output=True, timeout=60, check=True)
    return done.stdout


def _with_imports(packages: Collection[str]) -> set[str]:
    """These, and the loose files and packages that they import, from beside them or from the working folder."""
    found, waiting = set(packages), list(packages)
    while waiting:
        for name, (file, _) in _sources(waiting.pop()).items():
            home = file.parents[name.count("/")]
            folders = [str(home), os.getcwd()]
            for imported in set() if is_installed(home) else _imports(file) - found - {"tensegra"}:
                spec = PathFinder.find_spec(imported, folders)
                # A bare folder, such as that of wandb's logs, gives way to an installed package of its name.
                if spec and (spec.has_location or not _is_elsewhere(imported)):
                    found.add(imported)
                    waiting.append(imported)
    return found


def _is_elsewhere(package: str) -> bool:
    spec = find_spec(package)
    return spec is not None and spec.origin is not None


@cache
def _imports(file: Path) -> set[str]:
    with suppress(SyntaxError, ValueError, OSError):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        return {name.partition(".")[0] for name in names}
    return set()


def _sources(package: str) -> dict[str, tuple[Path, str]]:
    """Found without importing the package. A loose file is looked for in the working folder, as the registry does."""
    loose = None if "." in package or package in sys.modules else PathFinder.find_spec(package, [os.getcwd()])
    try:
        spec = loose if loose is not None and loose.has_location else find_spec(package) or loose
    except ValueError:  # A module that was made in memory.
        return {}
    if spec is None:
        return {}
    return _read(package, tuple(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)


@cache
def _read(package: str, roots: tuple[str, ...], origin: str | None) -> dict[str, tuple[Path, str]]:
    """Each file and its hash, by its name. Read once: a process runs the code that it started with."""
    files = {
        "/".join((*package.split("."), *file.relative_to(root).parts)): file
        for root in roots
        for file in Path(root).rglob("*")
        if file.suffix in _SOURCES and not file.name.startswith(".")
    }
    if not files and origin:
        files = {Path(origin).name: Path(origin)}
    return {name: (file, hashlib.sha256(file.read_bytes()).hexdigest()[:12]) for name, file in files.items()}
