"""Take one thing from a trained agent, and see what it loses on the same held-out episodes.

python benchmarks/ablations.py returns builtin:program     # its returns, on two kinds of program
python benchmarks/ablations.py edges builtin:workflow      # its graph's edges, with rules for comparison
python benchmarks/ablations.py prior CHECKPOINT            # a learned active inference agent's past
python benchmarks/ablations.py exploration CHECKPOINT      # not an ablation: how far its samples stray
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from dataclasses import replace

import torch
from harness import console, prepare

from tensegra import InputError
from tensegra.audits.returns import Shuffler, drop
from tensegra.envs.program.encoding import Feature
from tensegra.envs.workflow import CostAware, ValidateInDoubt
from tensegra.intervals import interval
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, Site, evaluate, rollout
from tensegra.runs import load_checkpoint


def report(title, scores):
    """Each condition's mean, and its difference from the first condition, episode by episode."""
    intact = next(iter(scores.values()))
    console.print(f"{title}, {len(intact):,} episodes")
    for name, score in scores.items():
        change = interval(score - intact)
        console.print(f"  {name:24}{score.mean():8.4f}{change.mean:+9.4f} ({change.low:+.4f} to {change.high:+.4f})")


def returns(env, agent, episodes):
    """The returns audit's conditions, and its wrong values for numbers alone and for truth values alone."""

    def falsified(kind):
        def change(returns, moment):
            wrong = env.falsify(returns).content
            return replace(returns, content=wrong.where(returns.content[..., kind, None] > 0, returns.content))

        return change

    for title, programs in (("Default programs", env), ("Conditional programs", env.where_returns_matter())):
        shuffler = Shuffler()
        conditions = {
            "intact": shuffler.record,
            "dropped": drop,
            "shuffled": shuffler.deal,
            "wrong values": lambda returns, _: env.falsify(returns),
            "wrong truth values": falsified(Feature.IS_BOOLEAN),
            "wrong numbers": falsified(Feature.IS_NUMBER),
        }
        scores = {
            name: evaluate(programs, agent, episodes, interventions={Site.EVENT: change})["success"]
            for name, change in conditions.items()
        }
        report(f"{title}: success", scores)


def edges(env, agent, episodes):
    def bare(observation, moment):
        return replace(observation, graph=replace(observation.graph, weight=0 * observation.graph.weight))

    played = {
        "intact": evaluate(env, agent, episodes),
        "no edges": evaluate(env, agent, episodes, interventions={Site.OBSERVATION: bare}),
        "validate_in_doubt": evaluate(env, ValidateInDoubt(), episodes),
        "cost_aware": evaluate(env, CostAware(), episodes),
    }
    for metric in ("utility", "success"):
        report(metric.capitalize(), {name: metrics[metric] for name, metrics in played.items()})


def prior(env, agent, episodes):
    """With a uniform prior, the filter carries nothing from one microstep to the next."""
    uniform = {"prior": lambda belief, moment: torch.full_like(belief, 1 / belief.shape[-1])}
    conditions = {"intact": None, "uniform prior": uniform}
    report(
        "Exact", {name: evaluate(env, agent, episodes, interventions=at)["exact"] for name, at in conditions.items()}
    )


def exploration(env, agent, episodes):
    """Of the tokens with more than one move to choose from, how many draw another than their greedy one."""
    choices, strays = torch.zeros(2, len(episodes))

    def count(step):
        free = (step.observation.available.sum(-1) > 1) & step.observation.present & step.moment.live[:, None]
        greedy, _ = step.decision.policy.choose()
        choices.add_(free.sum(1))
        strays.add_((free & (step.decision.action.operation != greedy.operation)).sum(1))

    with torch.no_grad():
        rollout(env, agent.eval(), episodes, watch=count, explore=True)
    console.print(
        f"{strays.sum():,.0f} of {choices.sum():,.0f} sampled moves are not the greedy one, "
        f"in {(strays > 0).sum():,} of {len(episodes):,} episodes"
    )


ABLATIONS = {"program": {"returns": returns, "prior": prior}, "workflow": {"edges": edges, "exploration": exploration}}


def main():
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("ablation", choices=[name for named in ABLATIONS.values() for name in named])
    parser.add_argument("checkpoints", nargs="+", metavar="CHECKPOINT")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--file", help="a WfFormat file, in place of generated workflows")
    options = parser.parse_args()
    if options.episodes < 2:
        parser.error("--episodes must be at least 2")
    prepare()
    for name in options.checkpoints:
        console.print(name)
        try:
            checkpoint = load_checkpoint(name)
            kind = checkpoint.settings.env["name"]
            if (ablation := ABLATIONS.get(kind, {}).get(options.ablation)) is None:
                raise InputError(f"{name} is for env={kind}, to which {options.ablation} does not apply")
            env = build(
                Kind.ENVIRONMENT, {**checkpoint.settings.env, **({"file": options.file} if options.file else {})}
            )
            ablation(env, checkpoint.agent(env), Episodes.range(options.episodes, seed=options.seed))
        except InputError as error:
            parser.error(str(error))


if __name__ == "__main__":
    main()
