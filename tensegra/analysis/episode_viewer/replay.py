"""Playing a run's episodes again from its folder. Nothing is downloaded.

An episode is shown only if every metric equals its record to 1 part in 10,000. The checkpoint and the input files must
have their recorded hashes, and are looked for where the run named them and near the run.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.episode_viewer.record import Recorder, check_length
from tensegra.analysis.episode_viewer.select import SelectedEpisode
from tensegra.analysis.headroom import OffersBaselines
from tensegra.errors import InputError
from tensegra.halting import from_config
from tensegra.registry import Kind, build
from tensegra.rollout import Env, Episodes, Intervention, Microstep, Split
from tensegra.rollout.acceleration import accelerate
from tensegra.rollout.audit import Audit, Subject
from tensegra.runs import Checkpoint, load_checkpoint
from tensegra.runs.files import file_hash
from tensegra.runs.folder import CHECKPOINT
from tensegra.runs.paths import best_known, places
from tensegra.runs.stored import StoredRun

_SHOWN = ("success", "utility", "microsteps")
Playing = tuple[dict[str, Tensor], Recorder]
"""An episode's metrics, and its frames."""


@dataclass(frozen=True)
class _RecordedSubject(Subject):
    """A subject that records each playing of a lone episode, whoever asks for it."""

    played: list[Playing] = field(default_factory=list)

    def play(
        self,
        interventions: Mapping[str, Intervention] | None = None,
        watch: Callable[[Microstep], None] | None = None,
        *,
        narrow: bool = False,
        on_device: bool = False,
    ) -> dict[str, Tensor]:
        if len(self.episodes) != 1:
            return super().play(interventions, watch, narrow=narrow, on_device=on_device)
        recorder = Recorder(self)
        metrics = Subject.play(replace(self, progress=recorder), recorder.reading(interventions or {}), watch)
        self.played.append((metrics, recorder))
        return metrics


class Replay:
    """A run's environment and agent, built again on the CPU. An `InputError` says why they cannot be."""

    def __init__(self, run: StoredRun, options: ReplayOptions) -> None:
        config = best_known(run.config)  # With paths to look in, where the folder has aliases.
        self.run, self.config, self.trusted = run, config, options.trust_code
        # The folder may be a stranger's, so only the user can let its settings name a module to import.
        settings, checkpoint = config["env"] | dict(self._input_files()), None
        if run.identity["verb"] == "train":
            checkpoint = load_checkpoint(run.path / CHECKPOINT, trust_code=self.trusted)
        elif config.get("checkpoint") is not None:
            checkpoint = self._checkpoint(options.checkpoint or config["checkpoint"])
        env: Env = build(Kind.ENVIRONMENT, settings, trusted=self.trusted, fitted=checkpoint and checkpoint.fitted)
        halting = from_config(config["halting"])
        if checkpoint is not None:
            agent = checkpoint.agent(env)
        elif config.get("agent"):
            agent = build(Kind.AGENT, config["agent"], trusted=self.trusted, spec=env.spec, env=env)
        elif isinstance(env, OffersBaselines) and run.summary.get("best_simple") in env.baselines().simple:
            agent = env.baselines().simple[run.summary["best_simple"]]
        else:
            raise InputError("the run names no agent")
        # A run that does not mention resting is of release 0.1, which computed every row.
        accelerate(agent, precision=config.get("precision", "fp32"), resting=config.get("resting", False))
        episodes = Episodes.range(1, seed=config["seed"], split=Split(config["split"]))
        self.subject = _RecordedSubject(env, agent, episodes, halting, must_apply=False)
        self._audited: dict[tuple[str | None, int], dict[str, Playing | None]] = {}
        """By audit, episode and condition. One episode often fails under many, and an audit plays them all."""

    def record(self, episode: SelectedEpisode) -> dict[str, Any]:
        """Play an episode again and return its recording. It must end with the figures that the run stored for it."""
        record = self.run.conditions[episode.condition].loc[[episode.index]].iloc[0]
        check_length(record.get("microsteps", 0))
        scores, recorder = self._played(episode)
        metrics = {name: float(figure) for name, figure in scores.items()}
        for name, kept in record.items():
            now = metrics.get(str(name), kept)
            if not (math.isclose(now, kept, rel_tol=1e-4, abs_tol=1e-6) or (math.isnan(now) and math.isnan(kept))):
                raise InputError(f"its replay does not match the raw records: {name} was {kept:.6g}, and is {now:.6g}")
        return recorder.finish() | {"metrics": [f"{n} {metrics[n]:.4g}" for n in _SHOWN if n in metrics]}

    def _played(self, episode: SelectedEpisode) -> Playing:
        episodes = replace(self.subject.episodes, index=torch.tensor([episode.index]))
        subject = replace(self.subject, episodes=episodes, played=[])
        audit = None if episode.audit is None else self._audit(episode.audit)
        # An audit may try the agent while it chooses its population, and that is no playing of the episode.
        subject = subject if audit is None else replace(subject, env=audit.population(subject), played=[])
        if audit is None or not episode.intervention:
            subject.play()
            return subject.played[0]
        if (key := (episode.audit, episode.index)) not in self._audited:
            # The audit makes its own interventions. What it records under a condition tells which playing that was.
            records = audit.run(subject).records
            by_success = {id(playing[0].get("success")): playing for playing in subject.played}
            self._audited[key] = {name: by_success.get(id(of.get("success"))) for name, of in records.items()}
        if (playing := self._audited[key].get(episode.intervention)) is None:
            raise InputError("its condition cannot be played on one episode alone")
        return playing

    def _audit(self, name: str) -> Audit:
        settings = self.config["audit"]
        audit: Audit = build(
            Kind.AUDIT,
            settings if settings["name"] == name else {**settings.get(name, {}), "name": name},
            trusted=self.trusted,
        )
        return audit

    def _input_files(self) -> Iterator[tuple[str, str]]:
        """Each of the environment's files, at a place where it still has the recorded content."""
        for setting, digest in self.run.identity["inputs"].items():
            option = setting.removeprefix("env.")
            if option != setting and isinstance(name := self.config["env"].get(option), str):
                found = (path for path in places(name, self.run.path) if path.is_file() and file_hash(path) == digest)
                if (path := next(found, None)) is None:
                    raise InputError(f"its input {setting}={name} is missing, or has changed")
                yield option, str(path)

    def _checkpoint(self, source: str) -> Checkpoint:
        """A folder, a built-in one, or one in the Hub's local cache. It must be the very one that was played."""
        reason = "is missing"
        folders = (path for path in places(source, self.run.path) if path.is_dir())
        for place in chain[str | Path](folders, [source]):
            try:
                checkpoint = load_checkpoint(place, local_files_only=True, trust_code=True)
            except InputError:
                continue
            if checkpoint.digest == self.run.identity["inputs"].get("checkpoint"):
                return load_checkpoint(place, local_files_only=True, trust_code=self.trusted)
            reason = "is not the one that the run played"
        raise InputError(f"the checkpoint {source} {reason}; give the right one with --checkpoint")
