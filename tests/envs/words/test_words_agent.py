import json
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.audits import LocateAudit
from tensegra.cli import main
from tensegra.envs.words import WordsConfig, solve
from tensegra.rollout import Episodes, Site, evaluate, sites_of
from tensegra.runs import Subject, load_checkpoint, run_audit

QUESTION = "Ada had 1,200 figs, sold twelve and then found 3/4. How many figs does Ada have?"


def train(files, model, out, *settings, steps=80):
    given = [f"env.train={files}/train.jsonl", f"env.test={files}/test.jsonl", "env.augment=0", "agent.width=40"]
    place = "agent" if "agent=equation_writer" in settings else "agent.perception"
    given += [f"{place}.model={model}", f"{place}.layer=2", f"trainer.steps={steps}", "trainer.episodes=8"]
    given += ["trainer.learning_rate=0.01", "trainer.matrix_learning_rate=0", "trainer.select_episodes=12"]
    assert main(["train", "env=words", *given, "episodes=12", *settings, f"out={out}"]) == 0
    return json.loads((out / "summary.json").read_text())


@pytest.fixture(scope="module")
def run(files, model):
    assert (
        train(files, model, files / "run", "env.equations=false", "algorithm=answers")["metrics"]["success"]["mean"]
        == 1
    )
    return files / "run"


@pytest.mark.parametrize("arm", ["agent=equation_writer", "agent.perception.biased=1", "env.dry_runs=false"])
def test_each_arm_learns_from_equations(files, model, tmp_path, arm):
    assert train(files, model, tmp_path / "run", arm)["metrics"]["success"]["mean"] > 0.9


def test_run_prints_the_derivation(run, capsys):
    assert main(["run", "--checkpoint", str(run), QUESTION.replace("then", "at 3:30")]) == 0
    printed = capsys.readouterr()
    first, second, answer = printed.out.splitlines()
    assert answer == f"answer: {second.split(' = ')[1]}"
    assert first.split(" = ")[1] in second.split(" = ")[0].split()
    assert all(eval(line.replace("=", "==")) for line in (first, second))
    assert "unread, as words: 3:30" in printed.err


def test_one_bad_question_does_not_stop_the_others(run, capsys):
    questions = ["How many figs?", "Ada has 5 figs. How many?", "Ada has 5 figs and 6. " + "figs " * 70]
    questions.append("Ada had 72 figs, sold 25 and then found 9. How many figs does Ada have?")
    assert main(["run", "--json", "--checkpoint", str(run), *questions]) == 1
    *bad, good = map(json.loads, capsys.readouterr().out.splitlines())
    for found, cause in zip(bad, ("no number", "one number", "at most 64 tokens"), strict=True):
        assert cause in found["error"]
        assert found["answer"] is None
    assert (good["answer"], good["error"]) == ("56", None)


def test_an_agent_that_does_not_finish_is_an_error(run):
    with pytest.raises(InputError, match="did not finish in 1 steps: "):
        solve(QUESTION, load_checkpoint(run).agent(), WordsConfig(max_steps=1))


def test_every_site_can_be_overwritten(run):
    checkpoint = load_checkpoint(run)
    env, agent, episodes = checkpoint.env(), checkpoint.agent(), Episodes.range(12)
    assert set(sites_of(env, agent)) == set(Site)
    kept = dict.fromkeys(Site, lambda value, moment: value)
    assert evaluate(env, agent, episodes, interventions=kept)["success"].all()
    harms = {
        Site.TOKENS: lambda tokens, moment: tokens.roll(1, 0),
        Site.POLICY: lambda policy, moment: replace(policy, moves=policy.moves.roll(1, -1)),
        Site.PROPOSAL: lambda action, moment: replace(action, operands=action.operands.flip(-1)),
    }
    for site, harm in harms.items():
        assert evaluate(env, agent, episodes, interventions={site: harm})["success"].mean() < 0.8


def test_the_returns_audit_plays_the_problems_of_several_steps(run, tmp_path):
    assert main(["audit", "audit=returns", f"checkpoint={run}", "episodes=12", f"out={tmp_path}/audit"]) == 0
    metrics = json.loads((tmp_path / "audit/summary.json").read_text())["metrics"]
    assert (metrics["success/intact"]["mean"], metrics["success/intact"]["n"]) == (1, 3)
    assert {"effect/drop", "effect/shuffle", "effect/wrong_value"} <= set(metrics)


@pytest.mark.parametrize(
    ("favoured", "fault"),
    [(slice(4, 8), "premature_readiness"), (slice(5, 6), "wrong_operation")],
    ids=["finish", "div"],
)
def test_locate_names_a_planted_fault(run, favoured, fault):
    checkpoint = load_checkpoint(run)
    env, agent = checkpoint.env(), checkpoint.agent()
    with torch.no_grad():
        score = agent.proposer.score
        if fault == "premature_readiness":  # Finishing scores as going on did, and a little more.
            score.weight[favoured], score.bias[favoured] = score.weight[:4], score.bias[:4] + 1
            agent.proposer.traits[:, 1] = agent.proposer.traits[:, 0]
            env = env.where_returns_matter()
        else:
            score.bias[favoured] += 100
    findings = run_audit(LocateAudit(), Subject(env, agent, Episodes.range(3)))
    assert findings.metrics[f"fault/{fault}"].mean == 1
    assert all(found["did"] != found["oracle"] for found in findings.details.values())
