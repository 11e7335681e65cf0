"""`tensegra study`. Nothing heavy is imported until there is a study to run."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.errors import InputError
from tensegra.jobs.composition import key_of
from tensegra.runs.identity import is_incidental

from .overrides import rooted
from .protocol import find, read_protocol, shipped, validate
from .report_verb import EPISODES, write_report

_USAGE = """\
usage: tensegra study study=NAME|PATH out=DIR [seeds=[0,1,2]] [episodes=N] [KEY=VALUE ...]
       tensegra study analyse=DIR

Trains a protocol's arms in every seed, evaluates each checkpoint on its splits, and reports the paired contrasts.
Repeat the command to resume.

  study=     a shipped study, or a protocol file
  seeds=     in place of the protocol's
  episodes=  in place of every split's
  KEY=VALUE  the launcher, device, threads, jobs_per_device and logger, as in a sweep. Any other setting, such as
             trainer.steps=2, goes to every training job. Like seeds and episodes, it becomes part of the protocol
  analyse=   runs nothing: writes the summary, tables and plots again, in a study's out or in a folder of records

Shipped studies:"""
KEYS = ("study", "out", "seeds", "episodes", "analyse")
_LISTED = 10


def study(arguments: Sequence[str]) -> int:
    """Run or analyse a study. The exit status is 0 if it has finished, whether or not it met its gates."""
    if not arguments or {"-h", "--help"} & set(arguments):
        listing = [f"  {name:<19} {read_protocol(path).question}" for name, path in shipped().items()]
        print(_USAGE, *(listing or ["  none"]), sep="\n")
        return 0
    if flags := [argument for argument in arguments if argument.startswith("-")]:
        raise InputError(f"a study takes no {flags[0]}: its protocol says which jobs to run")
    ours = {name: value for name, _, value in (a.partition("=") for a in arguments) if name in KEYS}
    rest = [argument for argument in arguments if argument.partition("=")[0] not in KEYS]
    if "analyse" in ours:
        if len(arguments) > 1 or not ours["analyse"]:
            raise InputError("give analyse=DIR alone: the frozen protocol says what is analysed")
        return _report(Path(ours["analyse"]).expanduser(), {})
    for name, form in (("study", "NAME or study=PATH"), ("out", "DIR")):
        if not ours.get(name):
            raise InputError(f"give {name}={form}")
    path, out = find(ours["study"]).absolute(), Path(ours["out"]).expanduser()

    content = read_protocol(path).model_dump(mode="json")
    launch = [override for override in rest if is_incidental(key_of(override))]
    content["overrides"] += [rooted(override, Path.cwd()) for override in rest if override not in launch]
    if "seeds" in ours:
        content["seeds"] = [seed.strip() for seed in ours["seeds"].removeprefix("[").removesuffix("]").split(",")]
    for split in content["splits"].values() if "episodes" in ours else ():
        split["episodes"] = ours["episodes"]
    protocol = validate(content, "the command line")

    from .runner import run

    errors = run(re.sub(r"[^\w.+-]", "_", path.stem), protocol, path.parent, out.resolve(), launch)
    return _report(out, errors, html=True)


def _report(folder: Path, errors: Mapping[str, str], *, html: bool = False) -> int:
    from .analyse import analyse

    page, records, unfinished = analyse(folder)
    print(page)
    if html:
        try:
            print(f"The report is {write_report(folder, folder, ReplayOptions(EPISODES))[1]}")
        except InputError as error:  # A file that is in its way is no failure of the study.
            print(f"No report was written: {error}", file=sys.stderr)
    if unfinished:
        # A failed training job is the cause of its evaluations' absence, so those with a message come first.
        for name in sorted(unfinished, key=lambda name: name not in errors)[:_LISTED]:
            print(f"{name}: {errors.get(name, 'no result')}", file=sys.stderr)
        raise InputError(
            f"the study is unfinished: {len(unfinished):,} of its jobs have no result; "
            "`tensegra status` on its out says why, and repeating its command resumes it"
        )
    print(f"Results are in {records} ({sum(file.stat().st_size for file in records.iterdir()) / 1e6:.2f} MB)")
    return 0
