"""Settling which way each endpoint is better, before a study is frozen and before anything is trained."""

import json
from collections.abc import Mapping
from typing import Any

from tensegra.cli.jobs import inherit
from tensegra.directions import Direction, Directions, direction_of
from tensegra.errors import InputError

from .checks import audit_directions, env_directions
from .protocol import Endpoint, Protocol


class Declarations:
    """What the environments and audits of a study declare. Each is asked once."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self._of_envs: dict[str, Directions] = {}
        self._of_audits: dict[str, Mapping[str, Direction | None]] = {}
        self._found: dict[str, set[Direction]] = {name: set() for name in protocol.endpoints}

    def ask(self, split: str, arm: str, settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
        """Note the directions of a split's endpoints in one arm. An audit is tried only for a contrast."""
        endpoints = {name: endpoint for name, endpoint in self.protocol.endpoints.items() if endpoint.split == split}
        if not endpoints:
            return
        env = inherit(settings, trained)["env"]
        if (case := json.dumps(env, default=str)) not in self._of_envs:
            self._of_envs[case] = env_directions(env)
        declared, figures = self._of_envs[case], dict[str, Direction | None]()
        if "audit" in settings:
            if not any(c.endpoint in endpoints and c.arm == arm for c in self.protocol.contrasts.values()):
                return
            if (case := json.dumps([settings["audit"], env["name"], trained["agent"]["name"]])) not in self._of_audits:
                self._of_audits[case] = audit_directions(settings, trained)
            figures |= self._of_audits[case]
        for name, endpoint in endpoints.items():
            if direction := figures.get(endpoint.metric, direction_of(endpoint.metric, declared)):
                self._found[name].add(direction)

    def settled(self) -> Protocol:
        """The protocol with each known direction written into its endpoint. Every contrast must have one."""
        endpoints = {
            name: endpoint.model_copy(update={"better": _settled(name, endpoint, self._found[name])})
            for name, endpoint in self.protocol.endpoints.items()
        }
        protocol = self.protocol.model_copy(update={"endpoints": endpoints})
        for name in protocol.contrasts:
            protocol.direction(name)
        return protocol


def _settled(name: str, endpoint: Endpoint, declared: set[Direction]) -> Direction | None:
    """A difference of two metrics is a new quantity, so its `better` may be either. By default it follows the first."""
    if endpoint.minus is not None and endpoint.better is not None:
        return endpoint.better
    if len(declared) > 1:
        raise InputError(f"endpoints.{name}: the arms' environments disagree on which way {endpoint.metric} is better")
    direction = next(iter(declared), endpoint.better)
    if endpoint.better not in (None, direction):
        raise InputError(
            f"endpoints.{name}.better is {endpoint.better}, but {endpoint.metric} is declared better when {direction}; "
            "remove `better`, and to ask whether an arm is worse, swap the contrast's arm and baseline"
        )
    return direction
