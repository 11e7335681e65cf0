"""The glossary of a report, for a reader who has been sent the page and has not read the manual."""

import re
from collections.abc import Iterator

from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Report, Section
from tensegra.analysis.tables import Cell, Table

TERMS = {
    "ablation": "Replacing a value inside the agent by zero, by its mean, or by its value in another episode.",
    "arm": "One of the agents that a study compares: a set of training settings, run once in each seed.",
    "baseline": "The arm that another is compared with.",
    "candidate": "A place at which the agent can act, such as a node of a program or a step of a workflow.",
    "commit": "A proposal that the agent hands to the executor, the exact code that checks it and carries it out.",
    "condition": "One way of playing the same episodes: intact, or under one of an audit's interventions.",
    "contrast": "The comparison of an arm with a baseline in one endpoint, paired by seed and by episode.",
    "criterion": "A bound on a contrast or an endpoint, written into the protocol before anything was run.",
    "endpoint": "One metric on one split, measured for each arm.",
    "episode": "One problem, played from its start to its end.",
    "FLOPs": "The floating-point operations of the agent's network.",
    "gain": "How much better one side does than the other. It is positive where it is better, in any metric.",
    "gate": "A named set of criteria, which is met only if all of them are.",
    "head": "One of the parallel readers of an attention layer.",
    "held-out": "Used neither to train the agent nor to choose its checkpoint.",
    "intact": "Played with no intervention.",
    "interval": "A 95% confidence interval of the mean, given by its low and its high end.",
    "microstep": "One pass of the loop: the agent observes, thinks and may act. They are counted from 0.",
    "n": "How many distinct episodes or examples a figure rests on.",
    "oracle": "The environment's own teacher, which sees the hidden state and knows a right action.",
    "patch": "A value that is copied into a site from another run of the agent.",
    "readiness": "The agent's probability of committing a proposal now.",
    "relation": "A kind of edge in the graph, along which attention is steered.",
    "seed": "One independent run of the same settings, with its own initial weights and training episodes.",
    "site": "A named value inside the agent, or between it and the environment, that an audit can record or replace.",
    "split": "A set of episodes. The selection split chooses the checkpoint; a study names those that it tests on.",
    "success": "The share of episodes that end wholly right.",
    "target": "A criterion on an arm's own figure, which must hold in every seed.",
    "twin": "A copy of an episode with one fact changed, so that the right action differs.",
    "update": "One step of the optimiser.",
    "utility": "An episode's total reward: what it earns, less what its actions and its time cost.",
}
_IN_VIEWER = "candidate episode microstep oracle readiness"


def terms_section(report: Report) -> Section:
    """The section that defines each term that the report's verdict and results use."""
    words = set(re.findall(r"[a-z]+(?:-out)?", " ".join(_texts(report)).lower().replace("criteria", "criterion")))
    used: list[list[Cell]] = [[term, text] for term, text in TERMS.items() if {term.lower(), f"{term}s"} & words]
    return Section("Terms", [Table("terms", ["Term", "Meaning"], used)] if used else [])


def _texts(report: Report) -> Iterator[str]:
    yield from (report.verdict, *report.reasons, _IN_VIEWER * bool(report.replays.recordings))
    for section in report.results:
        for block in section.blocks:
            yield section.title
            if isinstance(block, Plot):
                yield from (block.title, *(panel.title for panel in block.panels))
                yield from (cell for row in block.table().rows[:1] for cell in row if isinstance(cell, str))
            elif isinstance(block, Table):
                yield from (block.caption, *block.header, *(str(row[0]) for row in block.rows))
            else:
                yield from [block] if isinstance(block, str) else block
