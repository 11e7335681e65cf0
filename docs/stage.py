"""Lays out `build/docs`, from which `make docs` builds the site: the pages, what they link to, and the API reference.

It fails if a link is dead, a public name has no docstring, or the pages are not those of the `nav` in mkdocs.yml.
"""

import inspect
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOCS, PAGES, SOURCES = ROOT / "docs", ROOT / "build/docs", ROOT / "build/sources"
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]

LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml", ".yml": "yaml", ".txt": "text", "": "text"}
CODE_OR_LINK = re.compile(r"(?s:(```|~~~~~~).*?\1)|`[^`\n]*`|\]\((?!\w+:)(?P<target>[^)#\s]+)")
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def bring(source: Path) -> Path:
    """Stage a file or a folder of the repository, and all that it links to. Returns where it is staged.

    So one relative link serves both the repository and the site. Code becomes a highlighted page, and a folder a list.
    """
    as_page = source.is_dir() or source.suffix in {".md", *LANGUAGES}
    if source.is_relative_to(DOCS) and (source.suffix == ".md" or not as_page):
        staged = PAGES / source.relative_to(DOCS)
    else:
        # The suffix keeps a README from becoming its folder's index. Names that start with a dot would be left out.
        name = f"repository/{source.relative_to(ROOT).as_posix()}".replace("/.", "/_")
        staged = PAGES / (f"{name}.md" if as_page else name)
    if staged.exists():
        return staged

    def moved(match: re.Match[str]) -> str:
        if not match["target"]:
            return match[0]
        if not (target := (source.parent / match["target"]).resolve()).exists():
            sys.exit(f"{source.relative_to(ROOT)} links to {match['target']}, which does not exist")
        return f"]({Path(os.path.relpath(bring(target), staged.parent)).as_posix()}"

    staged.parent.mkdir(parents=True, exist_ok=True)
    if as_page:
        staged.touch()  # Links may lead back here.
        staged.write_text(CODE_OR_LINK.sub(moved, markdown_of(source)), encoding="utf-8")
    else:
        shutil.copy(source, staged)
    return staged


def markdown_of(source: Path) -> str:
    heading = f"{UNSEARCHED}# `{source.relative_to(ROOT).as_posix()}`\n\n"
    if source.is_dir():
        names = sorted(entry.name for entry in source.iterdir() if not entry.name.startswith((".", "__pycache__")))
        return heading + "".join(f"- [`{name}`]({source.name}/{name})\n" for name in names)
    text = source.read_text(encoding="utf-8")
    return text if source.suffix == ".md" else f"{heading}~~~~~~{LANGUAGES[source.suffix]}\n{text}~~~~~~\n"


def public_packages() -> list[str]:
    """Those with an `__all__`, but for one whose parent offers all the same names."""
    offered = {name: set(getattr(import_module(name), "__all__", ())) for name in SETUPTOOLS["packages"]}
    return [name for name in sorted(offered) if offered[name] - offered.get(name.rpartition(".")[0], set())]


def reference(packages: list[str]) -> Iterator[tuple[str, str]]:
    """The name and the text of each page of the API reference. A thing that two packages offer is in the first."""
    rows, described = [], set()
    for package in packages:
        module = import_module(package)
        rows.append(f"| [`{package}`]({package}.md) | {str(module.__doc__).splitlines()[0]} |\n")
        mentioned, sections = [], []
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            # A lazy export, or a function that is named like its module, is found only where it is defined.
            path = f"{thing.__module__ if is_defined(thing) else package}.{name}"
            if isinstance(thing, str):
                mentioned.append(f'`{name} = "{thing}"`')
            elif path in described:
                mentioned.append(f"[`{name}`][{path}]")
            else:
                sections.append(f"::: {path}")
            described.add(path)
        also = [f"It also offers {', '.join(mentioned)}."] if mentioned else []
        yield package, "\n\n".join([f"# {package}", str(module.__doc__), *also, *sections])
    introduction = (
        "Import each name from the package under which it is listed, and not from a module inside it. "
        "[Compatibility](../compatibility.md) says which names are promised to stay."
    )
    yield "index", f"# API reference\n\n{introduction}\n\n| Package | Holds |\n|---|---|\n{''.join(rows)}"


def is_defined(thing: object) -> bool:
    return inspect.isclass(thing) or inspect.isroutine(thing)


def undocumented(packages: list[str]) -> Iterator[str]:
    for module in map(import_module, packages):
        for name in module.__all__:
            thing = getattr(module, name)
            # A dataclass with no docstring gets its signature for one.
            if is_defined(thing) and (not thing.__doc__ or thing.__doc__.startswith(f"{name}(")):
                yield f"{module.__name__}.{name} has no docstring"


def unlisted() -> Iterator[str]:
    listed = set(re.findall(r"(?m)^ +- .*?(\S+\.md)$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8")))
    found = {page.relative_to(PAGES).as_posix() for page in PAGES.rglob("*.md")}
    yield from (f"the nav of mkdocs.yml omits {x}" for x in sorted(found - listed) if not x.startswith("repository/"))
    yield from (f"the nav of mkdocs.yml has {page}, which does not exist" for page in sorted(listed - found))


def main() -> None:
    for folder in (PAGES, SOURCES):
        shutil.rmtree(folder, ignore_errors=True)
    for page in DOCS.rglob("*.md"):
        bring(page)
    # mkdocstrings reads files, and must find `envs/` and its siblings inside `tensegra/`, as they are when installed.
    for package, home in SETUPTOOLS["package-dir"].items():
        ignored = shutil.ignore_patterns("__pycache__", "results")
        shutil.copytree(ROOT / home, SOURCES.joinpath(*package.split(".")), ignore=ignored)
    (PAGES / "api").mkdir()
    for name, text in reference(packages := public_packages()):
        (PAGES / f"api/{name}.md").write_text(text, encoding="utf-8")
    sys.exit("\n".join([*undocumented(packages), *unlisted()]) or None)


if __name__ == "__main__":
    main()
