from functools import partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tensegra import InputError
from tensegra.agents import WorkspaceAgent, WorkspaceConfig, check_parts
from tensegra.attention import IndexBinding
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.halting import MaxTotalSteps
from tensegra.rollout import Episodes, evaluate
from tensegra.training import Imitation, TrainerConfig, train
from tensegra.workspace import Binding

ENV = ProgramEnv(ProgramConfig(operations=(2, 5), curriculum=0))
TIGER = PomdpEnv(PomdpConfig(max_steps=3))
PARTS = [
    ("perception", {"_target_": "own_parts.Sight"}),
    ("grounding", {"_target_": "own_parts.SoftGrounding"}),
    ("grounding", {"_target_": "own_parts.SoftGrounding", "once": True}),
    ("attention", {"_target_": "own_parts.Mean"}),
    ("cell", {"_target_": "own_parts.Leaky", "reads": 2}),
    ("encoder", {"_target_": "own_parts.Summed"}),
    ("proposer", {"_target_": "own_parts.Deeper"}),
]
every_part = pytest.mark.parametrize(("role", "recipe"), PARTS, ids=str)
pytestmark = pytest.mark.usefixtures("own")


class Bound(torch.nn.Module):
    weight = 1.0

    def forward(self, observation, state, previous):
        entity = (observation.keys @ observation.graph.keys.mT).argmax(-1, keepdim=True)
        side = IndexBinding(entity, self.weight * observation.present[..., None])
        return Binding(side, side)


def make(env=ENV, **options):
    torch.manual_seed(0)
    return WorkspaceAgent(env.spec, WorkspaceConfig(**options)).eval()


def play(agent, episodes=2, **options):
    return evaluate(ENV, agent, Episodes.range(episodes), halting=MaxTotalSteps(3), **options)


@every_part
def test_each_part_can_be_replaced_and_is_trained(role, recipe):
    agent = make(**{role: recipe})
    check_parts(ENV, agent)
    before = {name: weight.clone() for name, weight in agent.parts[role].named_parameters()}
    config = TrainerConfig(steps=1, episodes=4, select_episodes=1, weight_decay=0)
    train(ENV, agent, Imitation(window=1), config, halting=MaxTotalSteps(4))
    assert any(not torch.equal(weight, before[name]) for name, weight in agent.parts[role].named_parameters())
    assert f"its own {role} {recipe['_target_']}" in agent.contract.priors


@every_part
def test_flops_follow_the_part(role, recipe):
    agent = make(depth=2, **{role: recipe})
    play(agent, 1)  # The trial calls are not the episode's work.
    with FlopCounterMode(display=False) as counter:
        ours = play(agent, 1)["flops"].item()
    assert ours == pytest.approx(counter.get_total_flops(), rel=0.03)


def test_a_cost_for_each_edge_does_not_depend_on_what_was_played_before():
    class Messages(torch.nn.Linear):
        def forward(self, rows, scope):
            flat = rows.flatten(0, 1)
            return flat.index_add(0, scope.edges.query, super().forward(flat[scope.edges.key])).view_as(rows)

    fresh, used = (WorkspaceAgent(ENV.spec, attention=Messages(48, 48), grounding=Bound).eval() for _ in range(2))
    used.grounding.weight = 0.0  # No row is bound, so there is no edge.
    edgeless = play(used)["flops"]
    used.grounding.weight = 1.0
    assert torch.equal(play(used)["flops"], play(fresh)["flops"])
    assert (play(used)["flops"] > edgeless).all()


def test_a_trial_does_not_change_the_state_of_a_cell_that_works_in_place():
    class Summing(torch.nn.Module):
        def forward(self, state, inputs, read):
            return state.add_(inputs)

    agent, seen = WorkspaceAgent(ENV.spec, cell=Summing).eval(), []
    for _ in range(2):
        play(agent, interventions={"workspace": lambda state, moment: seen.append(state.clone()) or state})
    assert torch.equal(seen[0], seen[3])


def test_a_declared_cost_replaces_the_count(own):
    rows = int(ENV.observe(ENV.reset(Episodes.range(1))).present.sum())
    assert play(WorkspaceAgent(ENV.spec, cell=own.Declared), 1)["flops"].item() // 10**9 == 3 * rows


@every_part
def test_the_other_parts_start_as_in_the_stock_agent(role, recipe):
    stock, changed = make().state_dict(), make(**{role: recipe}).state_dict()
    shared = [name for name in stock if not name.startswith(role)]
    assert all(torch.equal(stock[name], changed[name]) for name in shared)


def test_naming_a_stock_part_gives_the_stock_agent():
    stock, named = make(), make(cell={"_target_": "tensegra.workspace.WorkspaceCell"})
    torch.testing.assert_close(stock.state_dict(), named.state_dict(), rtol=0, atol=0)
    assert named.contract == stock.contract
    assert make(cell={"_target_": None, "expansion": 4}).cell.expand.out_features == 4 * 48


def test_the_contract_holds_what_the_parts_declare_and_no_more(own):
    contract = WorkspaceAgent(ENV.spec, perception=own.Sight, attention=own.Mean, cell=own.Leaky).contract
    assert "the state leaks" in contract.priors
    assert contract.supervision == own.Sight.supervision
    assert "attention reaches graph neighbours only" in set(make().contract.priors) - set(contract.priors)


def test_a_tap_is_a_site_for_one_rollout(own):
    agent = WorkspaceAgent(ENV.spec, cell=own.Leaky)
    seen = []
    silence = {"cell.target": lambda value, moment: value * 0, "workspace": lambda x, moment: seen.append(x) or x}
    play(agent, interventions=silence)
    assert len(seen) == 3
    assert not any(state.any() for state in seen)
    assert not agent.cell.target.open


def test_an_option_may_name_a_module():
    cell = make(cell={"_target_": "own_parts.Activated", "activation": {"_target_": "torch.nn.ELU", "alpha": 2.0}}).cell
    assert cell.activation.alpha == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": {"_target_": "nowhere.Cell"}}, "cell: cannot import nowhere.Cell: ModuleNotFoundError"),
        ({"cell": {"_target_": "own_parts.Lekay"}}, "cannot import own_parts.Lekay: AttributeError"),
        ({"cell": {"_target_": "own_parts"}}, "own_parts is a module; expected a class"),
        ({"cell": {"_target_": "own_parts.Leaky", "lek": 1}}, "cell own_parts.Leaky has no option 'lek'; did you mean"),
        ({"cell": {"_target_": "own_parts.Leaky", "width": 1}}, "has no option 'width'"),
        ({"cell": {"_target_": "own_parts.Leaky", "reads": "two"}}, "reads must be a whole number"),
        ({"cell": {"_target_": "own_parts.Faulty"}}, "is missing fault; beside options, it may take width, spec"),
        ({"cell": {"_target_": "own_parts.NoRead"}}, r"forward\(state, inputs\); .* forward\(state, inputs, read\)"),
        ({"cell": {"_target_": "own_parts.NoModule"}}, "is no module"),
        ({"gate": "global", "proposer": {"_target_": "own_parts.Deeper"}}, "the option gate would do nothing"),
        ({"structure": "none", "attention": {"_target_": "own_parts.Mean"}}, "the option structure would do nothing"),
        ({"env": TIGER, "grounding": {"_target_": "own_parts.SoftGrounding"}}, "no grounding to replace"),
    ],
)
def test_a_part_that_cannot_be_built_is_named(options, message):
    with pytest.raises(InputError, match=message):
        make(**options)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("narrow", r"expected it to give a float tensor \[batch, row, width\] = \[4, \d+, 48\], got .*47\]"),
        ("pair", "got a value of type tuple"),
        ("crash", r"failed in forward, .*RuntimeError.*\(own_parts.py, line \d+\)"),
        ("misread", "expected read to be given a float tensor"),
        ("nan", "gave NaN"),
        ("random", "called again"),
        ("batch", "in another batch"),
        ("padding", "lets padding change"),
        ("order", "depends on the order"),
        ("unused", "no gradient reaches spare.weight"),
    ],
)
def test_the_check_finds_each_fault_in_the_part_that_has_it(own, fault, message):
    with pytest.raises(InputError, match=f"^cell own_parts.Faulty.*{message}"):
        check_parts(ENV, WorkspaceAgent(ENV.spec, cell=partial(own.Faulty, fault=fault)))


def test_the_check_finds_the_parts_that_a_detach_starves(own):
    with pytest.raises(InputError, match=r"encoder ReturnEncoder: no gradient .* a later step detaches it"):
        check_parts(ENV, WorkspaceAgent(ENV.spec, cell=partial(own.Faulty, fault="detached")))


@pytest.mark.parametrize(("env", "options"), [(ENV, {}), (ENV, {"gate": "global", "structure": "none"}), (TIGER, {})])
def test_the_stock_parts_pass_the_check_and_are_left_as_they_were(env, options):
    agent = make(env, **options)
    check_parts(env, agent)
    torch.testing.assert_close(agent.state_dict(), make(env, **options).state_dict(), rtol=0, atol=0)
