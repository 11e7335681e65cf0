"""Attribution patching against exact patching: how alike they rank the patches, and what each costs.

Run `python benchmarks/attribution.py`, or name checkpoints, each with `=SOURCE` if it is not to be the first on offer.

Exact patching is batched as the estimates are: one pass makes a different patch in each episode of a batch, on recorded
observations, with no gradient, and stops at the decision. Patches are drawn at random, so the correlations are over an
unbiased sample in which each pair has the same weight, and the time of making them all is that of a pass times the
mean number in a pair. The two free runs that find the decisions are needed by both, and are counted for neither.
"""

import sys
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterator

import torch
from harness import Row, prepare, seconds_of, show
from scipy.stats import spearmanr

from tensegra.audits.attribution.audit import AttributionAudit, sampled
from tensegra.audits.attribution.pairs import pairs_of
from tensegra.audits.attribution.patches import Patches
from tensegra.audits.sources import paired_runs
from tensegra.rollout import Episodes
from tensegra.runs import Subject, load_checkpoint

CORRELATION, TIME = 0.8, 0.1
AUDIT = AttributionAudit()


def timed(work):
    results = []
    seconds = seconds_of(lambda: results.append(work()))
    return results[0], seconds


def measured(batch, draws, columns, seconds):
    """Add one batch's samples to `columns`, and its times to `seconds`."""
    pairs, sites = pairs_of(batch), AUDIT.sites_for(batch.base)
    plain, spent = timed(lambda: Patches(pairs, sites, 0))
    seconds["plain"] += spent
    patches, spent = timed(lambda: Patches(pairs, sites, AUDIT.steps))
    seconds["ours"] += spent
    passes = []
    for name, among in (("all", patches.real), ("differing", patches.differs)):
        for chosen in sampled(among, batch.base.episodes, draws):
            exact, spent = timed(lambda chosen=chosen: patches.exact(chosen))
            passes.append(spent)
            found = torch.stack([exact, patches.estimate(chosen), plain.estimate(chosen)]) / patches.gap
            columns[name].append(found[:, chosen >= 0])
    usable = ~patches.gap.isnan()
    for name, among in (("all", patches.real), ("differing", patches.differs)):
        seconds[name] += sum(passes) / len(passes) * float(among[usable].sum(1).double().mean())


def rows(name, episodes, draws) -> Iterator[Row]:
    path, _, source = name.partition("=")
    checkpoint = load_checkpoint(path)
    env = checkpoint.env()
    paired = paired_runs(Subject(env, checkpoint.agent(env), Episodes.range(episodes)), source or None)
    columns, seconds = defaultdict(list), defaultdict(float)
    for batch in paired.batches(128):
        measured(batch, draws, columns, seconds)

    every, differing = (torch.cat(columns[among], 1) for among in ("all", "differing"))
    label = f"Attribution, {path} from {paired.name}"
    for way, place in (("", 1), (", plain gradient", 2)):
        moving = differing[:, (differing[0] != 0) | (differing[place] != 0)]
        for among, sample in (("all patches", every), ("those not 0 both ways", moving)):
            correlation = spearmanr(sample[0], sample[place]).statistic
            title = f"{label}{way}: rank correlation over {among} (n = {sample.shape[1]:,})"
            yield Row(title, correlation, "{:.2f}", at_least=None if way else CORRELATION)
        if (large := differing[:, differing[0].abs() > 0.1]).numel():
            title = f"{label}{way}: mean error where a patch closes over a tenth of the gap (n = {large.shape[1]:,})"
            yield Row(title, float((large[0] - large[place]).abs().mean()), "{:.2f}")
        spent = seconds["plain" if way else "ours"]
        yield Row(
            f"{label}{way}: time over exact patching's", spent / seconds["all"], "{:.3f}", at_most=None if way else TIME
        )
        yield Row(
            f"{label}{way}: the same, if that skips values that are equal", spent / seconds["differing"], "{:.3f}"
        )


def headline() -> Iterator[Row]:
    return (row for row in rows("builtin:program", 64, 24) if row.at_least or row.at_most)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "checkpoints", nargs="*", default=["builtin:program", "builtin:program=wrong_value", "builtin:workflow"]
    )
    parser.add_argument("--episodes", type=int, default=128)
    parser.add_argument("--draws", type=int, default=32, help="patches drawn in each pair, for each sample")
    options = parser.parse_args()
    prepare()
    sys.exit(show([row for name in options.checkpoints for row in rows(name, options.episodes, options.draws)]))
