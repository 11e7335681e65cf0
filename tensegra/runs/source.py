"""The code that is running: each source file's hash and, in Tensegra's own checkout, the commit and a diff's hash."""

import hashlib
import os
import subprocess
import sys
import tomllib
from collections.abc import Collection
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

# A wheel nests the outer folders in the library's, and a checkout does not. Files get the same names in both.
_PACKAGES = ("tensegra", "tensegra.audits", "tensegra.envs", "tensegra.experiments")
_SOURCES = (".py", ".lark", ".pomdp")


def source_files(packages: Collection[str] = _PACKAGES) -> dict[str, str]:
    """A short hash of each source file of these packages; by default, of Tensegra's."""
    return dict(sorted({pair for package in packages for pair in _hashes(package).items()}))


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


def _hashes(package: str) -> dict[str, str]:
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
def _read(package: str, roots: tuple[str, ...], origin: str | None) -> dict[str, str]:
    """Read once: a process runs the code that it started with."""
    files = {
        "/".join((*package.split("."), *file.relative_to(root).parts)): file
        for root in roots
        for file in Path(root).rglob("*")
        if file.suffix in _SOURCES and not file.name.startswith(".")
    }
    if not files and origin:
        files = {Path(origin).name: Path(origin)}
    return {name: hashlib.sha256(file.read_bytes()).hexdigest()[:12] for name, file in files.items()}
