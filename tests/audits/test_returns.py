import pytest
import torch

from tensegra import InputError
from tensegra.agents import OracleAgent
from tensegra.audits import ReturnsAudit
from tensegra.audits.returns import Shuffler
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Episodes, Moment, Returns, Spec
from tensegra.runs import Subject, load_checkpoint, run_audit

CORRUPTIONS = ("drop", "shuffle", "wrong_value")


def audit(agent, count, **options):
    return run_audit(
        ReturnsAudit(),
        Subject(ProgramEnv(ProgramConfig(operations=(3, 5), max_steps=16)), agent, Episodes.range(count), **options),
    )


def test_each_corruption_breaks_an_agent_that_reads_its_returns():
    metrics = audit(load_checkpoint("builtin:program").agent(), 32).metrics
    assert metrics["success/intact"].mean == 1
    for corruption in CORRUPTIONS:
        assert metrics[f"effect/{corruption}"].mean == metrics[f"success/{corruption}"].mean - 1 <= -0.25


def test_the_store_is_untouched_so_an_agent_that_reads_it_directly_is_unharmed():
    metrics = ReturnsAudit().run(Subject(ProgramEnv(), OracleAgent(ProgramEnv()), Episodes.range(8))).metrics
    assert [metrics[f"effect/{corruption}"].mean for corruption in CORRUPTIONS] == [0, 0, 0]


def test_the_shuffle_gives_each_candidate_anothers_return_on_time():
    shuffler, moment = Shuffler(), Moment(0, Episodes.range(1), torch.tensor([True]), None)
    one_by_one = [Returns(row[None].bool(), (row * torch.arange(1.0, 6))[None, :, None]) for row in torch.eye(5)]
    for returns in one_by_one:
        shuffler.record(returns, moment)
    dealt = [shuffler.deal(returns, moment).content[0, :, 0] for returns in one_by_one]
    values = torch.stack(dealt).diagonal()
    assert sorted(values.tolist()) == [1, 2, 3, 4, 5]
    assert (values != torch.arange(1, 6)).all()


def test_it_says_when_it_does_not_apply():
    class Plain:
        spec = Spec(features=1, operations=("wait",))

    with pytest.raises(InputError, match="Plain has no executor's returns"):
        ReturnsAudit().population(Subject(Plain(), None, Episodes.range(1)))
