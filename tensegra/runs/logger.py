"""Copying a run to Weights & Biases. The run's folder is the record, and nothing that W&B does can harm it.

All attempts at a job share one W&B run, whose id is in `wandb/link.json`. Its history is `curve.jsonl`, its summary has
`result/NAME` with `.low`, `.high` and `.n`, and the checkpoint is an artefact of type `model`. Online, a resumed job
sends the steps that the server lacks. W&B cannot resume offline, so there a new attempt logs the whole curve and
deletes the earlier offline run.
"""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tensegra.options import POSITIVE, check_ranges
from tensegra.runs.files import read_json, write_json
from tensegra.runs.folder import CHECKPOINT, WANDB, RunFolder
from tensegra.runs.manifest import HIDDEN

if TYPE_CHECKING:
    from wandb import Run

FORMAT = 1
_LINK = "link.json"
_LONGEST_PLACE = 100  # With the id, it must fit the 128 characters of an artefact's name.


@dataclass(frozen=True)
class LoggerConfig:
    """The settings of `configs/logger/`. Where one is None, W&B's own settings and variables decide."""

    name: Literal["local", "wandb"] = "local"
    project: str | None = None
    entity: str | None = None
    group: str | int | float | None = None
    tags: tuple[str, ...] = ()
    mode: Literal["online", "offline"] | None = None
    timeout: float = 60.0
    """Seconds to wait for W&B, at the start and again at the end."""

    def __post_init__(self) -> None:
        check_ranges(self, timeout=POSITIVE)


@contextmanager
def mirror(config: LoggerConfig, folder: RunFolder) -> Iterator[None]:
    """Send the curve as the block writes it, and the result if there is one when the block ends.

    Round an empty block, this sends a run that finished earlier, unless W&B has it already.
    """
    if config.name == "local":
        yield
        return
    copy = _Copy(config, folder)
    try:
        with copy.harmless():
            copy.open()
        folder.listeners.append(copy.log)
        yield
    finally:
        with copy.harmless():
            copy.close()


def is_mirrored(config: LoggerConfig, out: Path) -> bool:
    """Whether the run in this folder has arrived in full where this config and W&B's variables would send it."""
    if config.name == "local":
        return True
    if not (out / WANDB / _LINK).exists():
        return False
    link = read_json(out / WANDB / _LINK, FORMAT)
    if link["sent_to"] is None:
        return False
    entity, project, mode = link["sent_to"]
    # A link may leave the mode open, and the offline run that waits beside it then settles it.
    mode = mode or ("offline" if _offline_runs(out, link["id"]) else "online")
    return [entity, project, mode] == _destination(config)


def _destination(config: LoggerConfig) -> list[str | None]:
    mode = config.mode or os.environ.get("WANDB_MODE")
    entity, project = config.entity or os.environ.get("WANDB_ENTITY"), config.project or os.environ.get("WANDB_PROJECT")
    return [entity, project, "offline" if mode in ("offline", "dryrun") else "online"]


def _offline_runs(out: Path, run_id: str) -> list[Path]:
    return list((out / WANDB).glob(f"offline-run-*-{run_id}*"))


def _name(out: Path, run_id: str) -> str:
    """The job's place in its sweep or study, and then its id, since any number of experiments have a `seed0`."""
    root = next((parent for parent in out.parents if (parent / HIDDEN).is_dir()), out)
    return f"{out.relative_to(root.parent).as_posix()[-_LONGEST_PLACE:]}-{run_id}"


class _Copy:
    """One W&B run for all the attempts at a job. `link.json` keeps its id, and where it has arrived in full."""

    def __init__(self, config: LoggerConfig, folder: RunFolder) -> None:
        self.config, self.folder = config, folder
        self.link = folder.path / WANDB / _LINK
        self.run: Run | None = None
        self.next_step, self.failed = 0, False

    @contextmanager
    def harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The client raises many kinds, and none is worth a run.
            if not self.failed:
                cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
                print(
                    f"tensegra: W&B failed ({cause}). The run is kept in {self.folder.path} all the same. "
                    "To send it, repeat the command once W&B can be reached, or with logger.mode=offline.",
                    file=sys.stderr,
                )
            self.failed = True

    def open(self) -> None:
        config, again, place = self.config, self.link.exists(), self.folder.path.resolve()
        if is_mirrored(config, place) and self.folder.summary() is not None:
            return
        import wandb

        if not again:
            self.link.parent.mkdir(exist_ok=True)
            write_json(self.link, FORMAT, {"id": secrets.token_hex(6), "sent_to": None})
        run_id, identity = read_json(self.link, FORMAT)["id"], self.folder.identity()
        superseded = _offline_runs(place, run_id)
        self.run = wandb.init(
            id=run_id,
            resume="allow" if again else None,
            reinit="create_new",
            dir=place,
            name=_name(place, run_id),
            job_type=identity["verb"],
            project=config.project,
            entity=config.entity,
            group=None if config.group is None else str(config.group),
            tags=config.tags or None,
            mode=config.mode,
            config={
                **{name: value for name, value in identity["config"].items() if name != "logger"},
                **{name: identity[name] for name in ("config_hash", "source_hash", "inputs", "versions")},
                "commit": identity["source"]["commit"],
            },
            allow_val_change=True,
            settings=wandb.Settings(
                console="off",
                silent=True,
                # The client would send the host's name, the command line, and the paths of the program and its folder.
                host="",
                x_disable_meta=True,
                disable_git=True,
                init_timeout=config.timeout,
                finish_timeout=config.timeout,
                finish_timeout_raises=True,
            ),
        )
        if not self.run.disabled:
            write_json(self.link, FORMAT, {"id": run_id, "sent_to": None})
            # Offline, W&B cannot resume. This attempt logs every point again, so `wandb sync` must not find the others.
            for earlier in superseded:
                shutil.rmtree(earlier)

    def log(self, step: int, figures: Mapping[str, float]) -> None:
        if self.run is not None and not self.failed and step >= self.next_step:
            with self.harmless():
                self.run.log(dict(figures), step=step, commit=True)
                # The client drops a point that the server has, and only from then on says how far the server got.
                self.next_step = self.run.step if self.run.resumed and not self.next_step else step + 1

    def close(self) -> None:
        if self.run is None:
            return
        run, complete = self.run, False
        place = f"`wandb sync {run.settings.sync_dir}` sends it" if run.offline else run.url
        try:
            complete = self._send_result(run)
        finally:
            run.finish(exit_code=0 if complete else 1)
        if complete and not run.disabled:
            # The run's own mode, since `wandb offline` sets it too.
            sent_to = [*_destination(self.config)[:2], "offline" if run.offline else "online"]
            write_json(self.link, FORMAT, {"id": run.id, "sent_to": sent_to})
            print(f"W&B: {place}", file=sys.stderr)

    def _send_result(self, run: "Run") -> bool:
        summary = self.folder.summary()
        if summary is None:
            return False
        for step, figures in self.folder.curve():
            self.log(step, figures)
        results = {
            f"result/{name}" + ("" if part == "mean" else f".{part}"): figure
            for name, interval in summary.pop("metrics").items()
            for part, figure in interval.items()
        }
        run.summary.update(results | summary)
        if (checkpoint := self.folder.path.resolve() / CHECKPOINT).is_dir():
            import wandb

            artefact = wandb.Artifact(re.sub(r"[^\w.-]", "-", str(run.name), flags=re.ASCII), type="model")
            # A finished checkpoint never changes, so W&B need keep no copies of it outside the run's folder.
            artefact.add_dir(str(checkpoint), skip_cache=True, policy="immutable")
            run.log_artifact(artefact)
        return not self.failed
