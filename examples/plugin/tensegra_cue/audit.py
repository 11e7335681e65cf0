"""Is the cue kept in the workspace? Wipe it once, and see."""

from dataclasses import dataclass

import torch

from tensegra import InputError
from tensegra.analysis import Column, Figure
from tensegra.rollout import Env, Site, at
from tensegra.runs import Findings, Subject


@dataclass(frozen=True)
class AmnesiaAudit:
    microstep: int = 1

    def population(self, subject: Subject) -> Env:
        if Site.WORKSPACE not in subject.agent.sites:
            raise InputError(f"{type(subject.agent).__name__} has no workspace")
        return subject.env

    def run(self, subject: Subject) -> Findings:
        wipe = at(lambda state, moment: torch.zeros_like(state), microsteps=self.microstep)
        records = {"intact": subject.play(), "wiped": subject.play({Site.WORKSPACE: wipe})}
        effect = Figure(Column("wiped", "utility"), less=Column("intact", "utility"), meaning="What wiping changes")
        lost = int((records["wiped"]["utility"] < records["intact"]["utility"]).sum())
        verdict = (
            f"Wiping the workspace at microstep {self.microstep} harms {lost} of {len(subject.episodes)} episodes."
        )
        return Findings(records, {"effect/wiped": effect}, verdict)
