"""Where a run took place: the target, its versions and the device."""

import json
from dataclasses import dataclass
from functools import cached_property

from convfuzz.records.stamps import short_hash


@dataclass(frozen=True)
class Environment:
    """Where a run took place."""

    target: str
    """cudnn, onednn, torch, torch-cuda, example, or function:NAME. A label: nothing is loaded from it."""
    device: str
    """The model of the GPU or CPU."""
    versions: dict[str, str]
    """The target's own under "version"; others such as driver, cuda and cublas under their names."""
    libraries: tuple[str, ...] = ()
    """The target's files that were really loaded."""
    on_gpu: bool = False
    unit: str = ""
    """Which GPU of its model this is (a hash of its UUID); empty on a CPU."""

    @cached_property
    def id(self) -> str:
        """The same for all machines of one kind."""
        return short_hash(self.target, self.device, json.dumps(self.versions, sort_keys=True))

    @property
    def version(self) -> str:
        return self.versions.get("version", "")

    @property
    def label(self) -> str:
        name = f"{self.target} {self.version}".strip()
        return f"{name} on {self.device}"
