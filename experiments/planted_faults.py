"""Does the locate audit name a fault that was planted? Gives each planting's share, and the confusion tables.

Usage: python -m tensegra.experiments.planted_faults OUT [--episodes N] [--seed S] [--group G]
"""

from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tensegra import InputError
from tensegra.devices import configure_cpu
from tensegra.intervals import interval
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, ReturnsVariants
from tensegra.runs import Findings, Subject, load_checkpoint, run_audit
from tensegra.runs.files import write_atomically

from .fault_injection import FAULTS, INJECTIONS, Injection

RECORDS = "failures.csv"


def locate(planting: Injection, episodes: Episodes, **options: Any) -> Findings:
    """Audit a shipped agent with this planting. Programs are those that turn on a condition, as any fault may need."""
    checkpoint = load_checkpoint(planting.checkpoint)
    env = build(Kind.ENVIRONMENT, checkpoint.settings.env)
    env = env.where_returns_matter() if isinstance(env, ReturnsVariants) else env
    agent: Any = checkpoint.agent(env)
    return run_audit(build(Kind.AUDIT, {"name": "locate", **options}), Subject(env, planting.plant(agent), episodes))


def failures(plantings: Iterable[Injection], episodes: Episodes, **options: Any) -> pd.DataFrame:
    """One row for each episode that failed under each planting."""
    rows = [
        (one.group, one.name, one.fault, episodes.seed, episode, found["fault"], int(found.get("rescued", False)))
        for one in plantings
        for episode, found in locate(one, episodes, **options).details.items()
    ]
    return pd.DataFrame(rows, columns=["group", "planting", "planted", "seed", "episode", "named", "rescued"])


def tables(rows: pd.DataFrame, plantings: Sequence[Injection]) -> str:
    """Each planting's shares; then for each group and for all, what was named (across) for what was planted (down)."""
    rows = rows.assign(right=rows["named"] == rows["planted"])
    shares = rows.groupby("planting").agg(
        failed=("right", "size"), right=("right", "mean"), rescued=("rescued", "mean")
    )
    parts = [shares.reindex([one.name for one in plantings]).to_string(float_format="{:.3g}".format, na_rep="none")]
    groups = dict(iter(rows.groupby("group", sort=False)))
    for group, own in (groups | ({"all": rows} if len(groups) > 1 else {})).items():
        share = interval(own["right"], proportion=True)
        confusion = pd.crosstab(own["planted"], own["named"])
        confusion = confusion.reindex([one for one in FAULTS if one in confusion.index])
        confusion = confusion[sorted(confusion, key=lambda name: (*FAULTS, name).index(name))]
        heading = f"{group!s}: right in {share.mean:.3f} ({share.low:.3f} to {share.high:.3f}) of {share.n:,} failures"
        parts.append(f"{heading}\n{confusion.to_string()}")
    return "\n\n".join(parts)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description="Plant each fault in a shipped agent, and see what the locate audit names.")
    parser.add_argument("out", type=Path, help=f"a folder for {RECORDS}")
    parser.add_argument("--episodes", type=int, default=100, help="held-out episodes for each planting")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--group", choices=sorted({one.group for one in INJECTIONS}), help="only these plantings")
    options = parser.parse_args(arguments)
    if not 1 <= options.episodes <= 100_000 or options.seed < 0:
        parser.error("--episodes must be between 1 and 100,000, and --seed at least 0")
    if (records := options.out / RECORDS).exists():
        parser.error(f"{records} exists; choose another folder")
    configure_cpu(1)
    plantings = [one for one in INJECTIONS if options.group in (None, one.group)]
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        rows = failures(plantings, Episodes.range(options.episodes, seed=options.seed))
        write_atomically(records, rows.assign(format=1).to_csv(index=False, lineterminator="\n").encode())
    except (InputError, OSError) as error:
        parser.error(str(error))
    print(tables(rows, plantings), f"\nThe records are in {records}", sep="\n")


if __name__ == "__main__":
    main()
