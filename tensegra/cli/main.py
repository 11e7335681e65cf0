"""Finding a verb, and reporting a user's mistake."""

import gc
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points, version

from tensegra.errors import InputError

_SUMMARIES = {
    "run": "execute program files with a trained agent: run FILE... [--checkpoint C] [--json] [--trace]",
    "train": "train an agent: train env=program agent=workspace seed=0 out=DIR",
    "eval": "evaluate one on held-out episodes: eval checkpoint=C episodes=N out=DIR",
    "audit": "intervene on one, and measure the effect: audit audit=returns checkpoint=C out=DIR",
    "study": "run a protocol's arms and seeds, and analyse them: study study=NAME out=DIR",
    "governor": "gate another agent's tool calls, as an MCP server on stdio: governor [--state FILE]",
    "verify": "recompute every reported figure from the raw records: verify DIR",
    "status": "list the jobs of a sweep or a study: status DIR",
    "report": "write the HTML report of a run, a sweep, an audit or a study: report DIR",
    "headroom": "measure what a learned controller could gain over simple rules: headroom env=probe out=DIR",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit status."""
    verb, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    verbs = _verbs()
    if verb in ("-h", "--help"):
        names = [*_SUMMARIES, *sorted(verbs.keys() - _SUMMARIES.keys())]
        listing = "\n".join(f"  {name:<10}{_SUMMARIES.get(name, '')}" for name in names)
        print(f"usage: tensegra VERB ...\n\n{listing}\n\n`tensegra VERB --help` lists a verb's settings.")
        return 0
    if verb == "--version":
        print(version("tensegra"))
        return 0
    spare_the_collector()
    try:
        if verb not in verbs:
            raise InputError(f"unknown verb {verb!r}; choose from {', '.join(sorted(verbs))}")
        return int(verbs[verb].load()(rest))
    except (InputError, OSError) as error:
        print(f"tensegra: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def spare_the_collector() -> None:
    """At Python's own threshold, the garbage collector spends a tenth of a job in walking torch's modules.

    Its second at exit stays: that collection is what writes out a file that a user's module has left open.
    """
    gc.set_threshold(50_000)


@cache
def _verbs() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="tensegra.verbs")}
