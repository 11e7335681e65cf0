"""A study's raw records, and the ratios that they hold."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tensegra.errors import InputError
from tensegra.runs.files import parse_json

from .estimates import Ratio, Terms
from .files import FORMAT, Vector, numbers, read_json, read_text, rows_of, shaped
from .intervals import counted
from .schemas import Column, Definition, JobRecord, Protocol, Study
from .verification import Verification

STUDY, PROTOCOL, JOBS, EPISODES = "study.json", "protocol.json", "jobs.jsonl.gz", "episodes.csv.gz"
STUDY_FORMAT = 2
_KEYS = ("split", "metric", "arm", "seed")
Rows = dict[str, Vector]
"""One job's, by name."""


@dataclass(frozen=True)
class StudyRecords:
    format: int
    protocol: Protocol
    protocol_hash: str
    jobs: list[JobRecord]
    evaluations: dict[tuple[str, str], list[JobRecord | None]]
    """By split and arm, the job that stands for each seed."""
    rows: dict[tuple[str, str, int], Rows]
    """By split, arm and seed."""
    _terms: dict[tuple[str, str, str], Terms | None] = field(default_factory=dict)

    def is_pending(self, split: str, arm: str) -> bool:
        return not all(job and job.finished for job in self.evaluations.get((split, arm), [None]))

    def terms(self, split: str, metric: str, arm: str) -> Terms | None:
        """A metric as signed ratios. None unless it has every seed, is finite, and applies to some episode."""
        if (cell := (split, metric, arm)) not in self._terms:
            terms = None if self.is_pending(split, arm) else self._build(*cell)
            self._terms[cell] = terms if terms and all(ratio.per.any() for _, ratio in terms) else None
        return self._terms[cell]

    def _build(self, split: str, metric: str, arm: str) -> Terms | None:
        seeds = [self.rows.get((split, arm, seed), {}) for seed in self.protocol.seeds]

        def read(name: str) -> Vector:
            """Infinite where a seed lacks the row, since neither has a mean."""
            is_whole = all(name in rows for rows in seeds)
            return np.stack([rows[name] for rows in seeds]) if is_whole else np.full((1, 1), np.inf)

        def of(column: Column) -> tuple[Vector, Vector | None]:
            per = None if column.per is None else read(f"{column.per}/{column.condition}")
            return read(f"{column.name}/{column.condition}"), per

        sides: list[tuple[Vector, Vector | None]]
        if not self.protocol.splits[split].audit:
            counter = next(filter(None, self.evaluations[split, arm])).kinds.pooled.get(metric, "")
            per = read(counter) if counter in seeds[0] else None
            sides = [(read(metric) if per is None else read(metric) * per, per)]
        elif (definition := self._definition(split, metric, arm)) is None:
            return None
        else:
            sides = [of(column) for column in (definition.of, definition.less) if column]
        if any(np.isinf(table).any() for side in sides for table in side if table is not None):
            return None
        if len(sides) == 2 and all(per is None for _, per in sides):
            both = (~np.isnan(sides[0][0] + sides[1][0])).astype(float)
            sides = [(events, both) for events, _ in sides]
        return tuple((sign, Ratio(*counted(*side))) for sign, side in zip((1, -1), sides, strict=False))

    def _definition(self, split: str, metric: str, arm: str) -> Definition | None:
        first, *others = (job.figures.get(metric) if job else None for job in self.evaluations[split, arm])
        return first if all(other == first for other in others) else None


def read_records(folder: Path, verification: Verification) -> StudyRecords:
    """Read a study's raw records. A wrong hash is noted and they are read all the same, to find what has moved."""
    written = read_text(folder / STUDY)
    study = shaped(Study, parse_json(written, folder / STUDY, STUDY_FORMAT), folder / STUDY)
    frozen = read_json(folder / PROTOCOL)
    protocol = shaped(Protocol, frozen, folder / PROTOCOL)
    if dangling := protocol.dangling():
        raise InputError(f"{folder / PROTOCOL} is damaged: it uses {dangling[0]!r}, which it does not define")
    verification.check_hash(PROTOCOL, STUDY, study.protocol_hash, {"format": FORMAT, **frozen})
    texts = {name: read_text(folder / name) for name in (JOBS, EPISODES)}
    for name, text in texts.items():
        verification.check_hash(name, STUDY, study.sha256.get(name), text)

    lines = enumerate(texts[JOBS].split("\n"), start=1)
    jobs = [_job(line, f"{folder / JOBS}, line {number},") for number, line in lines if line.strip()]
    known = {(job.split, job.arm, job.seed): job for job in jobs}
    evaluations = {
        (split, arm): [known.get((split, arm, seed)) or known.get((split, arm, None)) for seed in protocol.seeds]
        for split in protocol.splits
        for arm in protocol.arms_of(split)
    }
    rows = _rows(folder, texts[EPISODES], protocol, verification)
    return StudyRecords(int(json.loads(written)["format"]), protocol, study.protocol_hash, jobs, evaluations, rows)


def _job(line: str, place: str) -> JobRecord:
    try:
        return shaped(JobRecord, json.loads(line), place)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{place} is not JSON: {error}") from None


def _rows(folder: Path, text: str, protocol: Protocol, verification: Verification) -> dict[tuple[str, str, int], Rows]:
    lines = rows_of(text, folder / EPISODES, _KEYS)
    next(lines)
    seeds = {str(seed): seed for seed in protocol.seeds}
    found: dict[tuple[str, str, int], Rows] = {}
    for line, row in lines:
        (split, name, arm, seed), cells = [*row, "", "", ""][: len(_KEYS)], row[len(_KEYS) :]
        subject = f"the row {split},{name},{arm},{seed}"
        if split not in protocol.splits or arm not in protocol.arms or seed not in seeds:
            verification.fail(subject, EPISODES, "is of a split, an arm or a seed that the protocol lacks")
        elif len(cells) != (episodes := protocol.splits[split].episodes):
            verification.fail(subject, EPISODES, f"has {len(cells):,} episodes, and the protocol declares {episodes:,}")
        elif name in (rows := found.setdefault((split, arm, seeds[seed]), {})):
            verification.fail(subject, EPISODES, "is given twice")
        else:
            rows[name] = np.array(numbers(cells, folder / EPISODES, line))
    return found
