"""How many of an undertrained agent's failures does the locate audit explain, and how easily is a repair accepted?

Usage: python -m tensegra.experiments.natural_failures OUT ENV [SETTING=VALUE ...] --steps N ... --seeds S ...
"""

from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import pandas as pd
from omegaconf import OmegaConf

import tensegra
from tensegra import InputError
from tensegra.devices import configure_cpu
from tensegra.registry import Kind, build
from tensegra.rollout import Env, Episodes, Split
from tensegra.runs import Subject, run_audit
from tensegra.runs.files import write_atomically
from tensegra.training import TrainerConfig, train

RECORDS = "failures.csv"
_EVIDENCE = {
    "rescued": "rescued",
    "same_microstep": "an error is left at that microstep",
    "proposal_only": "the gate stays shut",
}


def failures(
    settings: Mapping[str, Any], steps: Sequence[int], seeds: Sequence[int], episodes: int, split: Split
) -> Iterator[dict[str, Any]]:
    """Train with each seed for each number of updates, and audit. One row for each episode that failed."""
    env, audit = None, build(Kind.AUDIT, {"name": "locate"})
    for seed in seeds:
        given = {**settings, "trainer": {**settings.get("trainer", {}), "steps": 0}}
        start = tensegra.fit(**given, seed=seed, episodes=1, split=Split.SELECTION.value)
        # With one environment and one algorithm, the audit searches for its rules once, and each seed's training once.
        env, name = env or cast(Env, start.env), start.settings["algorithm"]
        algorithm = build(Kind.ALGORITHM, {"name": name, **start.settings.get(name, {})})
        for updates in steps:
            agent = deepcopy(start.agent)
            train(env, agent, algorithm, TrainerConfig(**start.settings["trainer"] | {"steps": updates}), seed=seed)
            findings = run_audit(audit, Subject(env, agent, Episodes.range(episodes, seed=seed, split=split)))
            (records,) = findings.records.values()
            for episode, found in findings.details.items():
                repairs = found.get("repairs", {}).values()
                yield {
                    "seed": seed,
                    "steps": updates,
                    "episode": episode,
                    "fault": found["fault"],
                    "why": found["why"],
                    **{name: int(found.get(name, False)) for name in _EVIDENCE},
                    "tried": len(repairs),
                    "refused": sum(not one["accepted"] for one in repairs),
                    "other_repair": float(records["other_repair"][episode]),
                }


def tables(rows: pd.DataFrame) -> str:
    """For each agent and for all, its failures by fault; then how often a repair was accepted."""
    counts = pd.crosstab([rows["steps"], rows["seed"]], rows["fault"], margins=True, margins_name="all")
    unexplained = counts.get("unexplained", 0) / counts["all"]
    strictly = (rows["fault"] == "unexplained") | rows[["same_microstep", "proposal_only"]].any(axis=1)
    shares = {
        "unexplained": ((rows["fault"] == "unexplained").sum(), len(rows)),
        **{label: (rows[name].sum(), len(rows)) for name, label in _EVIDENCE.items()},
        "unexplained, or either of those two": (strictly.sum(), len(rows)),
        "repairs refused": (rows["refused"].sum(), rows["tried"].sum()),
        "another repair accepted too": (rows["other_repair"].sum(), rows["other_repair"].count()),
    }
    lines = [f"{name}: {part:,.0f} of {whole:,}" for name, (part, whole) in shares.items()]
    return "\n".join([counts.assign(**{"share unexplained": unexplained.round(3)}).to_string(), "", *lines])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description="Stop training early, and see which failures the locate audit explains.")
    parser.add_argument("out", type=Path, help=f"a folder for {RECORDS}")
    parser.add_argument("env", help="an environment's name")
    parser.add_argument("settings", nargs="*", help="as `tensegra train` takes them, such as env.nodes=16")
    parser.add_argument("--steps", type=int, nargs="+", required=True, help="each agent's number of updates")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--episodes", type=int, default=50, help="audited for each agent")
    parser.add_argument("--split", type=Split, choices=list(Split), default=Split.HELD_OUT)
    options = parser.parse_args(arguments)
    if not 1 <= options.episodes <= 100_000 or min(*options.steps, *options.seeds) < 0:
        parser.error("--episodes must be between 1 and 100,000, and --steps and --seeds at least 0")
    if (records := options.out / RECORDS).exists():
        parser.error(f"{records} exists; choose another folder")
    configure_cpu(1)
    settings: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"env.name={options.env}", *options.settings]))
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        rows = pd.DataFrame(failures(settings, options.steps, options.seeds, options.episodes, options.split))
        write_atomically(records, rows.assign(format=1).to_csv(index=False, lineterminator="\n").encode())
    except (InputError, OSError) as error:
        parser.error(str(error))
    print(tables(rows) if len(rows) else "No episode failed.", f"\nThe records are in {records}", sep="\n")


if __name__ == "__main__":
    main()
