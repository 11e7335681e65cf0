"""The report of one training, evaluation or headroom run."""

from collections.abc import Mapping
from itertools import pairwise

from tensegra.analysis.panels import BLUE, GREEN, RED, Lines, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Block, Replays, Report, Section, Tone, ends, with_interval
from tensegra.analysis.reports.sections import (
    compute_panels,
    compute_section,
    contract_section,
    identity_section,
    thinned,
)
from tensegra.analysis.tables import Cell, Table, number
from tensegra.errors import InputError, counted
from tensegra.intervals import Interval
from tensegra.runs.folder import EPISODES, INTACT
from tensegra.runs.procedure import read_procedure
from tensegra.runs.stored import StoredRun
from tensegra.runs.sweeps import JobStatus

KINDS = {"train": "Training run", "eval": "Evaluation", "headroom": "Headroom", "audit": "Audit"}
_SCATTERED, _MOST_LOSSES = 500, 8


def evaluation_report(run: StoredRun, replays: Replays) -> Report:
    """The report of a finished `train` or `eval` run."""
    metrics = {name: figure for name, figure in run.metrics.items() if figure}
    chief, *others = [name for name in run.kinds.headlines if name in metrics] or list(metrics)[:1]
    figure = metrics[chief]
    name, shown = ("Success", "{:.1%}".format) if chief == "success" else (f"Mean {chief.replace('_', ' ')}", number)
    spread = ends(figure, shown)
    spread = f"95% interval {spread}" if figure.n > 1 or figure.low < figure.high else spread
    verdict = f"{name} is {shown(figure.mean)} on {episodes_of(run, figure.n)} ({spread})."
    reasons = [f"Mean {name.replace('_', ' ')} is {with_interval(metrics[name])}." for name in others]
    if (cut := metrics.get("truncated")) and 0 < cut.mean < 1:
        reasons.append(f"{cut.mean:.1%} of the episodes were cut off by a limit (n = {cut.n:,}).")
    if not run.curve.empty:
        kept = f"{run.summary.get('selected_step', 0):,} of {run.curve.index[-1]:,}"
        reasons.append(f"The checkpoint is that of update {kept}, chosen on the selection split.")
    reasons += [
        *repeats(run),
        *split_warning(run),
        "This is one seed: the intervals show how episodes vary, and not how seeds do.",
    ]

    drawn = [name for name in dict.fromkeys((chief, *others, *run.kinds.pooled)) if name in metrics]
    plot = Plot("outcomes", "Mean and 95% interval over episodes.", [Rows(n, [Row("", metrics[n])]) for n in drawn], 4)
    if len(run.conditions.get(INTACT, ())) != run.config["episodes"]:
        raise InputError(
            f"{run.path / EPISODES} is damaged: it does not list the run's {episodes_of(run, run.config['episodes'])}"
        )
    records = run.conditions[INTACT].dropna(how="all").head(_SCATTERED)
    groups = {"": records}
    if "success" in records:
        groups = {"succeeded": records[records["success"] >= 1], "failed": records[records["success"] < 1]}
    panels = compute_panels({label: rows.to_dict("records") for label, rows in groups.items()}, run.kinds.compute)
    results = [
        Section("Results", [plot, metrics_table("metrics", run.metrics)]),
        procedure_section(run),
        curves_section(run),
        compute_section(
            panels, f"A small point for each of the first {len(records):,} episodes, a large one for a mean."
        ),
    ]
    return run_report(run, verdict, reasons, results, replays)


def headroom_report(run: StoredRun, replays: Replays) -> Report:
    """The report of a headroom run: go or stop, and every policy that this was drawn from."""
    metrics, go, simple = run.metrics, run.summary["verdict"] == "go", run.summary["best_simple"]
    share = metrics["headroom_share"]
    assert share is not None
    verdict = (
        "Go: a learned controller has room to beat" if go else "Stop: a learned controller has no clear room to beat"
    )
    reasons = [
        f"A selector that sees only public information gains {with_interval(metrics['headroom'])} in utility over the "
        f"best simple policy, {simple}, on {episodes_of(run, share.n)}.",
        f"That is {share.mean:.1%} of the success reward ({share.low:.1%} to {share.high:.1%}). "
        "To go on, it must be at least 2%, with a lower bound above 0.5%.",
    ]
    if "residual_regret" in metrics:
        regret = with_interval(metrics["residual_regret"])
        reasons.append(f"The agent's residual regret against the {run.summary['reference']} is {regret}.")
    gains = [Row("selector", metrics["headroom"], GREEN if go else RED)]
    gains += _rows(metrics, "gain/")
    levels = [Rows(name, rows) for name in ("utility", "success") if (rows := _rows(metrics, f"{name}/"))]
    blocks: list[Block] = [
        Plot(
            "gains", "Paired by episode, with 95% intervals.", [Rows(f"utility gained over {simple}", gains, zero=True)]
        ),
        Plot("policies", "Each policy's mean and 95% interval. The ceiling reads the hidden state.", levels),
        metrics_table("metrics", metrics),
    ]
    results = [Section("Effects", blocks), compute_by_condition(run)]
    reasons += [*repeats(run), *split_warning(run)]
    return run_report(run, f"{verdict} the simple rules.", reasons, results, replays, Tone.GOOD if go else Tone.BAD)


def unfinished_report(run: StoredRun, status: JobStatus) -> Report:
    """The report of a training run that has no result yet: its curves so far."""
    reached = "" if status.step is None else f" at update {status.step:,}"
    verdict = f"Unfinished: this run {'failed' if status.error else f'is {status.state}'}{reached}, and has no result."
    reasons = [status.error] if status.error else []
    return run_report(run, verdict, reasons, [curves_section(run)], Replays(), Tone.UNFINISHED)


def run_report(
    run: StoredRun,
    verdict: str,
    reasons: list[str],
    results: list[Section],
    replays: Replays,
    tone: Tone = Tone.NEUTRAL,
) -> Report:
    """A report of these results, with the run's title, information contract and identity added."""
    contract = (run.summary or run.identity).get("contract")
    background = [contract_section({"": contract}), identity_section(run)]
    kind = KINDS.get(run.identity["verb"], "Run")
    return Report(kind, run.subject(), verdict, reasons, results, replays, background, tone)


def procedure_section(run: StoredRun) -> Section:
    """What each symbol came to mean, and the derivations of a right and of a wrong episode."""
    blocks: list[Block] = []
    if (procedure := read_procedure(run.path)) is not None:
        listings = [("meanings", listing) for listing in procedure.meanings.listings()]
        for one in procedure.derivations:
            listings += zip(("derivation", "answers"), one.listings(), strict=True)
        for name, (title, header, rows) in listings:
            blocks += [title, Table(name, header, rows)] if rows else [title]
    return Section("What was learned", blocks)


def curves_section(run: StoredRun) -> Section:
    """A training run's plots: its headline metrics on the selection split, and its losses."""
    curve = run.curve
    offered = [str(name) for name in curve if str(name).startswith("selection/")]
    selection = [f"selection/{name}" for name in run.kinds.headlines if f"selection/{name}" in offered] or offered[:3]
    losses = [str(name) for name in curve if str(name).startswith("loss")][:_MOST_LOSSES]
    blocks: list[Block] = []
    for name, caption, columns in (
        ("selection", "On the selection split, during training.", selection),
        ("loss", "Training losses. In a long run, each point is a mean of consecutive updates.", losses),
    ):
        lines = {column: line for column in columns if (line := thinned(curve[column], smooth=name == "loss"))}
        panels = [Lines(c.partition("/")[2] or c, "update", {"": line}, name == "loss") for c, line in lines.items()]
        blocks += Plot(name, caption, panels, 4).without_single_points()
    return Section("Curves", blocks)


def compute_by_condition(run: StoredRun, prefix: str = "") -> Section:
    """Utility against compute, with one point for each condition whose name begins with `prefix`."""
    played = {n.removeprefix(prefix): rows for n, rows in run.conditions.items() if n.startswith(prefix)}
    played.pop("best_simple", None)  # It would hide the policy that it is.
    panels = compute_panels({name: [rows.mean().to_dict()] for name, rows in played.items()}, run.kinds.compute)
    return compute_section(panels, f"Means over the same episodes{' in the audit ' * bool(prefix)}{prefix[:-1]}.")


def metrics_table(
    name: str, metrics: Mapping[str, Interval | None], meanings: Mapping[str, str] | None = None
) -> Table:
    """A table with a row for each figure: its mean, interval, n and, if any is given, its meaning."""
    rows: list[list[Cell]] = [
        [metric, f.mean, ends(f), f.n] if f else [metric, "no figure", "", 0] for metric, f in metrics.items()
    ]
    header = ["Figure", "Mean", "95% interval", "Episodes"]
    if meanings and any(meanings.values()):
        told = [meanings.get(metric, "") for metric in metrics]
        told = ["As above." if text and text == above else text for above, text in pairwise(["", *told])]
        return Table(name, [*header, "Meaning"], [[*row, text] for row, text in zip(rows, told, strict=True)])
    return Table(name, header, rows)


def episodes_of(run: StoredRun, count: int) -> str:
    """A count of the run's episodes in words, such as `1,000 held-out episodes`."""
    return counted(count, f"{run.config['split'].replace('_', '-')} episode")


def repeats(run: StoredRun) -> list[str]:
    """A sentence on the episodes that repeated an example and were left blank, if any did."""
    # An audit also leaves blank the episodes that it has no use for.
    known = run.identity["verb"] != "audit" or run.played == 1
    distinct = run.summary.get("examples", run.played if known else run.config["episodes"])
    if distinct == run.config["episodes"]:
        return []
    return [f"The run holds {counted(distinct, 'distinct example')}, each scored once. Its other episodes are blank."]


def split_warning(run: StoredRun) -> list[str]:
    """A warning, if the run's episodes are not of the held-out split."""
    split = run.config["split"]
    return [] if split == "held_out" else [f"These episodes are of the {split} split, and are not held out."]


def _rows(metrics: Mapping[str, Interval | None], prefix: str) -> list[Row]:
    return [Row(name.removeprefix(prefix), f, BLUE) for name, f in metrics.items() if name.startswith(prefix)]
