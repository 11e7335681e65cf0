"""What every experiment job shares: its common settings, its subject, and its folder."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch import nn

from tensegra.analysis import Interval
from tensegra.arguments import TARGET, check_group, configure
from tensegra.devices import configure_cpu, select_device
from tensegra.errors import InputError
from tensegra.halting import Strategy, from_config
from tensegra.jobs.attempts import carry_out, describe_device
from tensegra.jobs.composition import INHERITED
from tensegra.jobs.conformance import check_first_microsteps, check_observation, check_offers
from tensegra.metrics import declared_by, directions_of, kinds_of
from tensegra.options import POSITIVE, check_ranges
from tensegra.registry import Kind, build, factory_of, named, unregistered
from tensegra.rollout import Agent, Contract, Env, Episodes, Predictor, PrivilegedAgent, Split, Task
from tensegra.rollout.acceleration import accelerate
from tensegra.rollout.data import ImportsModules, NamesAlgorithm, check_held_out, episodes_within
from tensegra.rollout.declarations import NamesPredictor, priors_of
from tensegra.rollout.repeats import example_ids
from tensegra.runs import Checkpoint, load_checkpoint
from tensegra.runs.checkpoint import input_hashes, shareable_contract, without_spare
from tensegra.runs.folder import RunFolder
from tensegra.runs.identity import identity
from tensegra.runs.logger import LoggerConfig
from tensegra.runs.paths import locate
from tensegra.runs.receipts import Meter

MAX_EPISODES = 10_000_000
_LIBRARIES = {"tensegra", "torch", "transformers"}
_LEARNED_HALTING = {"_target_": "MontyIsDone"}


@dataclass(frozen=True)
class Common:
    """The settings of `configs/common.yaml`."""

    seed: int
    episodes: int
    split: Split
    batch_size: int | None
    device: str
    precision: Literal["fp32", "bf16"]
    compile: bool
    resting: bool
    threads: int
    trust_code: bool

    def __post_init__(self) -> None:
        check_ranges(self, seed=(0, 2**63 - 1), episodes=(1, MAX_EPISODES), batch_size=POSITIVE)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Common":
        """From all of a job's settings."""
        return configure(cls, {field.name: settings.get(field.name) for field in fields(cls)}, "settings")


@dataclass(frozen=True)
class Job:
    """An agent in an environment, built and checked before any folder is touched."""

    settings: dict[str, Any]
    """With what came from the checkpoint filled in."""
    inputs: dict[str, str]
    env: Env | Task
    agent: Agent | PrivilegedAgent | Predictor
    contract: Contract
    halting: Strategy
    episodes: Episodes
    batch_size: int | None
    device: torch.device
    logger: LoggerConfig
    meter: Meter
    overrides: list[str] | None = None
    """Those that a call from Python amounts to. None for a command."""

    def run(self, verb: str, out: Path, work: Callable[[RunFolder], None], *parts: object) -> None:
        """Do the work in `out`, unless it is done. The source of a plug-in counts, so name any other `parts`."""
        packages = _own_packages(self.env, self.agent, *parts)
        # A function that builds a part may live apart from the part's class.
        targets = unregistered({group: own for group, own in self.settings.items() if group != "halting"})
        packages |= {re.split("[.:]", target.partition("=")[2])[0] for target in targets}
        packages |= set(self.env.modules if isinstance(self.env, ImportsModules) else ())
        details = {"contract": asdict(self.contract), "device": describe_device(self.device)}
        run = identity(verb, self.settings, self.inputs, plugins=packages - {"__main__", *_LIBRARIES}, **details)
        carry_out(out, run, work, self.logger, self.meter, self.settings, self.overrides)

    def finish(self, folder: RunFolder, metrics: Mapping[str, Interval | None], **details: Any) -> None:
        """End the run with its summary."""
        summary = self.about(metrics) | {"contract": asdict(self.contract)} | details
        folder.finish(metrics, **summary)

    def about(self, metrics: Iterable[str]) -> dict[str, Any]:
        """What a summary says beside its figures: the split, their declarations, and a finite sample's size."""
        ids = example_ids(self.env, self.episodes)
        finite = {} if ids is None else {"examples": len(ids.unique())}
        declared = {"directions": directions_of(metrics, declared_by(self.env)), "kinds": asdict(kinds_of(self.env))}
        return {"split": self.episodes.split, **declared, **finite}


def prepare(
    settings: Mapping[str, Any],
    *,
    untrained: bool = False,
    loop_for: str | None = None,
    sampled: bool = False,
    env: Env | Task | None = None,
    **parts: object,
) -> Job:
    """Build a job from `checkpoint` or from `agent`. Unless `untrained`, weights must come from a checkpoint.

    `loop_for` names a verb that has no meaning in a supervised task. Unless it is given or the job is `sampled`, a test
    file is played whole. From Python, the `env` that the settings describe may come ready built, and the agent may be
    offered `parts`.
    """
    meter = Meter()
    logger = configure(LoggerConfig, settings.get("logger", {}), "logger")
    common = Common.of(settings)
    device = select_device(common.device)
    configure_cpu(common.threads)
    torch.manual_seed(common.seed)

    settings = dict(locate(settings))  # A receipt's command has aliases for its paths.
    source = settings.get("checkpoint")
    if (source is None) == (not settings.get("agent")):
        raise InputError("give either checkpoint=C or, for an agent that needs no training, agent=NAME")
    if settings.get("revision") is not None and source is None and settings.get("init_from") is None:
        raise InputError(f"revision is that of a Hub repository: give {'init_from' if untrained else 'checkpoint'} too")
    checkpoint = None if source is None else named_checkpoint(settings, "checkpoint")
    inherited = {"env": {}, "halting": _LEARNED_HALTING} if checkpoint is None else vars(checkpoint.settings)
    given, settings = settings, inherit(settings, inherited)
    typed = frozenset(given.get("env") or ())
    if checkpoint is not None:
        settings["env"] = checkpoint.located("env", without_spare(settings["env"], common.split, typed))
    if not named(settings["env"]):
        raise InputError("give env=NAME, such as env=program")

    if env is None:  # What the user typed is trusted, and what a checkpoint says only if they say so.
        trusted = common.trust_code or bool(named(given.get("env") or {}))
        trained = checkpoint if settings.get("init_from") is None else named_checkpoint(dict(settings), "init_from")
        fitted = None if trained is None else trained.fitted
        env = build(Kind.ENVIRONMENT, settings["env"], trusted=trusted, typed_options=typed, fitted=fitted)
    env_label = f"environment {named(settings['env'])}"
    check_offers(env_label, env, Env, Task)
    if settings.get("algorithm", "") is None and isinstance(env, NamesAlgorithm):
        settings["algorithm"] = env.algorithm
    declared_by(env)  # A mistake in either must not wait until the work is done.
    kinds_of(env)
    if loop_for is not None and isinstance(env, Task):
        raise InputError(f"{loop_for} needs an environment, and {settings['env']['name']} is a supervised task")
    chosen = settings["agent"] if checkpoint is None else checkpoint.settings.agent
    _check_pair(env, settings["env"]["name"], chosen, trusted=checkpoint is None or common.trust_code)
    if not isinstance(env, Task) and _own_packages(env):
        check_observation(env_label, env)
    inputs = input_hashes(env, settings["env"])
    torch.manual_seed(common.seed)  # Again, so that the weights do not depend on what the environment drew.
    if checkpoint is None:
        agent = build(Kind.AGENT, settings["agent"], trusted=True, spec=env.spec, env=env, **parts)
        check_offers(f"agent {named(settings['agent'])}", agent, Agent, Predictor)
        if learns(agent) and not untrained:
            raise InputError(f"agent {settings['agent']['name']} needs training: `tensegra train`, then checkpoint=C")
        if isinstance(agent, nn.Module):
            agent.to(device)
        # What an environment builds into its features and masks is a prior of every agent that plays it.
        contract = replace(agent.contract, priors=(*agent.contract.priors, *priors_of(env)))
    else:
        agent, contract = checkpoint.agent(env, device), checkpoint.settings.contract
        inputs["checkpoint"] = checkpoint.digest
        check_held_out(env, agent, common.split)
    if isinstance(agent, nn.Module) and isinstance(agent, Agent) and isinstance(env, Env) and _own_packages(env, agent):
        check_first_microsteps(env_label, env, f"agent {named(chosen)}", agent)
    contract = shareable_contract(contract, settings)
    accelerate(agent, precision=common.precision, compile=common.compile, resting=common.resting)
    whole = common.split is Split.HELD_OUT and loop_for is None and not sampled
    settings["episodes"] = episodes_within(env, common.split, common.episodes, whole=whole)
    episodes = Episodes.range(settings["episodes"], seed=common.seed, split=common.split)
    halting = from_config(settings["halting"])
    return Job(settings, inputs, env, agent, contract, halting, episodes, common.batch_size, device, logger, meter)


def inherit(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> dict[str, Any]:
    """The settings over those that a checkpoint was `trained` with, in each group of which they choose no other."""
    filled = dict(settings)
    for group, marker in INHERITED.items():
        given = check_group(settings.get(group) or {}, group)
        filled[group] = given if marker in given or TARGET in given else {**trained[group], **given}
    for group in ("env", "agent", "audit"):  # Messages, tables and reports call a thing by its `name`.
        if isinstance(chosen := filled.get(group), Mapping) and chosen.get(TARGET):
            filled[group] = {**chosen, "name": chosen[TARGET]}
    return filled


def named_checkpoint(settings: dict[str, Any], setting: str) -> Checkpoint:
    """Load what the setting names. A revision is then written into it, so that it names the input by itself."""
    source, revision = str(settings[setting]), settings.get("revision")
    trust_code = settings.get("trust_code") is True
    if revision is None:
        return load_checkpoint(source, trust_code=trust_code)
    if type(revision) not in (str, int):
        raise InputError(f"revision={revision} was not read as text; quote it, as in \"revision='1.0'\"")
    checkpoint = load_checkpoint(source, revision=str(revision), trust_code=trust_code)
    settings[setting] = f"{source.partition('@')[0]}@{revision}"
    return checkpoint


def learns(agent: object) -> bool:
    """Whether the agent has weights to train."""
    return isinstance(agent, nn.Module) and any(True for _ in agent.parameters())


def agent_types(settings: Mapping[str, Any], trusted: bool = True) -> tuple[Any, ...]:
    """The class that an agent's settings name, or those that their function says it gives."""
    part = factory_of(Kind.AGENT, settings, trusted=trusted)
    made = part if isinstance(part, type) else inspect.signature(part, eval_str=True).return_annotation
    return get_args(made) or (made,)


def _own_packages(*subjects: object) -> set[str]:
    """The packages and loose files of the user's that define these objects, or the parts of those that are modules."""
    parts = [part for subject in subjects if isinstance(subject, nn.Module) for part in subject.children()]
    return {type(one).__module__.partition(".")[0] for one in (*subjects, *parts)} - _LIBRARIES


def _check_pair(env: object, env_name: str, agent: object, trusted: bool) -> None:
    """Asked of the agent's type, since building it for the wrong kind of `env` can fail in any way."""
    if not isinstance(agent, Mapping):
        return  # `build` says what is wrong with it.
    types, name = agent_types(agent, trusted), named(agent)
    acts, predicts = (any(method in dir(kind) for kind in types) for method in ("act", "predict"))
    if isinstance(env, Task) and acts and not predicts:
        cure = f"agent={env.predictor}" if isinstance(env, NamesPredictor) else "the task's predictor as agent"
        raise InputError(f"{env_name} is a supervised task, and agent {name} acts; give {cure}")
    if not isinstance(env, Task) and predicts and not acts:
        raise InputError(f"agent {name} predicts in a supervised task, and cannot act in the environment {env_name}")
