"""Copying a run to Weights & Biases. The run's folder is the record, and nothing that W&B does can harm it."""

import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tensegra.options import POSITIVE, check_ranges
from tensegra.runs.files import read_json, write_json
from tensegra.runs.folder import CHECKPOINT, WANDB, RunFolder

if TYPE_CHECKING:
    from wandb import Run

FORMAT = 1
_LINK = "link.json"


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


class _Copy:
    """One W&B run for all the attempts at a job. `link.json` keeps its id, and where it has arrived in full."""

    def __init__(self, config: LoggerConfig, folder: RunFolder) -> None:
        self.config, self.folder = config, folder
        self.link = folder.path / WANDB / _LINK
        self.destination = [config.entity, config.project, config.mode]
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
        config, again = self.config, self.link.exists()
        link = read_json(self.link, FORMAT) if again else {"id": secrets.token_hex(6), "sent_to": None}
        if link["sent_to"] == self.destination and self.folder.summary() is not None:
            return
        import wandb

        self.link.parent.mkdir(exist_ok=True)
        write_json(self.link, FORMAT, link | {"sent_to": None})
        # Offline, W&B cannot resume. This attempt logs every point again, so `wandb sync` must not find the others.
        for superseded in self.link.parent.glob(f"offline-run-*-{link['id']}*"):
            shutil.rmtree(superseded)
        identity, place = self.folder.identity(), self.folder.path.resolve()
        self.run = wandb.init(
            id=link["id"],
            resume="allow" if again else None,
            reinit="create_new",
            dir=place,
            name=place.name,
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
                init_timeout=config.timeout,
                finish_timeout=config.timeout,
                finish_timeout_raises=True,
            ),
        )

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
            write_json(self.link, FORMAT, {"id": run.id, "sent_to": self.destination})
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

            artefact = wandb.Artifact(re.sub(r"[^\w.-]", "-", f"{run.name}"[:100], flags=re.ASCII), type="model")
            # A finished checkpoint never changes, so W&B need keep no copies of it outside the run's folder.
            artefact.add_dir(str(checkpoint), skip_cache=True, policy="immutable")
            run.log_artifact(artefact)
        return not self.failed
