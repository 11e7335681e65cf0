"""What verification reads of each stored format. A reported value may be of any type: a wrong one is a mismatch."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from tensegra.metrics import MetricKinds
from tensegra.runs.released import stored_kinds

Content = dict[str, Any]
Name = Annotated[str, Field(pattern="^[^/]+$")]


class Closed(BaseModel):
    """A key that is not known here could change what a figure means."""

    model_config = ConfigDict(extra="forbid")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Column(Closed):
    condition: str
    name: str
    per: str | None = None


class Definition(Closed):
    """A figure, as an audit declares it."""

    of: Column
    less: Column | None = None
    meaning: str = ""


class Run(BaseModel):
    verb: str
    config: Content
    config_hash: str
    inputs: Content
    source_hash: str
    source: Content
    contract: Any = None


class RunSummary(Open):
    metrics: dict[str, Content]
    sha256: dict[Literal["episodes.csv", "details.json"], str] = {}


class AuditSummary(BaseModel):
    figures: dict[str, Definition]


class HeadroomSummary(BaseModel):
    policies: Annotated[list[str], Field(min_length=1)]
    simple: Annotated[list[str], Field(min_length=1)]
    success_reward: Annotated[FiniteFloat, Field(gt=0)]


class Planned(BaseModel):
    settings: Content


class Manifest(BaseModel):
    jobs: dict[str, Planned]


class PlannedJob(BaseModel):
    folder: str


class PlanFile(BaseModel):
    jobs: list[PlannedJob]


class Study(BaseModel):
    protocol_hash: str
    sha256: dict[str, str]


class Receipt(BaseModel):
    cpu_seconds: FiniteFloat | None = None


class JobRecord(PlannedJob):
    arm: str
    split: str | None
    seed: int | None
    finished: bool
    receipts: list[Receipt]
    config: Content = {}
    config_hash: str | None = None
    inputs: Content = {}
    contract: Any = None
    means: Content = {}
    episodes: Content | None = None
    figures: dict[str, Definition] = {}
    kinds: MetricKinds = stored_kinds({})


class Arm(Closed):
    settings: list[str]
    weights: str | None = None
    init_from: str | None = None


class Split(Closed):
    settings: list[str]
    episodes: Annotated[int, Field(ge=1, le=1_000_000)]
    split: str
    arms: list[str] | None = None
    audit: str | None = None
    evaluation_seed: int | None = None


class Endpoint(Closed):
    split: str
    metric: str
    minus: str | None = None
    better: Literal["higher", "lower"] | None = None


class Contrast(Closed):
    endpoint: str
    arm: str
    baseline: list[str]
    at_least: float | None = None
    above: float | None = None
    judged_on: Literal["interval", "estimate"] = "interval"


class Target(Closed):
    endpoint: str
    arm: str
    at_least: float | None = None
    at_most: float | None = None


class Gate(Closed):
    contrasts: list[str]
    targets: list[str]


class Curve(Closed):
    x: str
    metric: str
    lines: dict[str, dict[float, tuple[str, str]]]


class Protocol(Closed):
    question: str
    seeds: Annotated[list[int], Field(min_length=1, max_length=1000)]
    evaluation_seed: int
    settings: list[str]
    arms: dict[str, Arm]
    splits: dict[str, Split]
    endpoints: dict[str, Endpoint]
    contrasts: dict[Name, Contrast]
    targets: dict[Name, Target]
    gates: dict[str, Gate] = {}
    curves: dict[str, Curve]
    overrides: list[str]

    def arms_of(self, split: str) -> list[str]:
        return [arm for arm in self.arms if arm in (self.splits[split].arms or self.arms)]

    def dangling(self) -> list[str]:
        """The names that it uses and does not define."""
        splits = {endpoint.split for endpoint in self.endpoints.values()}
        splits |= {on for curve in self.curves.values() for line in curve.lines.values() for _, on in line.values()}
        endpoints = {c.endpoint for c in self.contrasts.values()} | {t.endpoint for t in self.targets.values()}
        missing = (splits - self.splits.keys()) | (endpoints - self.endpoints.keys())
        for gate in self.gates.values():
            missing |= ({*gate.contrasts} - self.contrasts.keys()) | ({*gate.targets} - self.targets.keys())
        return sorted(missing)


class ReportedFigure(Open):
    per_seed: list[Any]
    student: Content | None = None


class ReportedEndpoint(Open):
    arms: dict[str, ReportedFigure | None]


class ReportedContrast(Open):
    gain: ReportedFigure | None


class ReportedTarget(Open):
    figure: ReportedFigure | None


class ReportedPoint(ReportedTarget):
    x: float


class ReportedCurve(Open):
    metric: Any
    lines: dict[str, list[ReportedPoint]]


class StudySummary(Open):
    metrics: dict[str, Content]
    endpoints: dict[str, ReportedEndpoint]
    contrasts: dict[str, ReportedContrast]
    targets: dict[str, ReportedTarget]
    gates: dict[str, Content] = {}
    curves: dict[str, ReportedCurve]
