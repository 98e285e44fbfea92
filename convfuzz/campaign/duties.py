"""Gives some of a cluster's GPUs to giants alone, and so decides what each worker is for.

Among other workers a giant has too little memory to pass 2^31 elements, and it holds up all of them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from convfuzz.campaign.messages import GIANT_WORKERS, Duty

# A change of duty costs a GPU's workers their loaded kernels, so the yields are followed only this often.
_REVIEW_SECONDS = 120.0


class Duties:
    """`giant_share` is the share of the GPUs that giants get at an average yield."""

    def __init__(self, giant_share: float) -> None:
        self._giant_share = giant_share
        self._workers: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
        """For each kind of environment, the workers on each of its GPUs, in the order of their coming."""
        self._places: dict[int, tuple[str, str]] = {}
        self._giant_units: defaultdict[str, list[str]] = defaultdict(list)
        self.idle: set[int] = set()
        self._held: dict[int, Duty] = {}
        """The duty that each worker has confirmed."""
        self._held_on: defaultdict[tuple[str, str], Counter[Duty]] = defaultdict(Counter)
        self._review_at = -math.inf

    def join(self, worker: int, env_id: str, unit: str) -> None:
        self._workers[env_id].setdefault(unit, []).append(worker)
        self._places[worker], self._held[worker] = (env_id, unit), Duty.ANY
        self._held_on[env_id, unit][Duty.ANY] += 1
        self._review_at = -math.inf

    def leave(self, worker: int) -> None:
        env_id, unit = self._places.pop(worker)
        self._held_on[env_id, unit][self._held.pop(worker)] -= 1
        self.idle.discard(worker)
        self._workers[env_id][unit].remove(worker)
        if not self._workers[env_id][unit]:
            del self._workers[env_id][unit]
        self._review_at = -math.inf

    def review(self, now: float, weight: Callable[[str], float]) -> None:
        """Chooses the GPUs for giants anew, if it is time. `weight(env_id)` is that of their frontier."""
        if now < self._review_at:
            return
        self._review_at = now + _REVIEW_SECONDS
        for env_id, units in self._workers.items():
            kept = [unit for unit in self._giant_units[env_id] if unit in units]
            # The newest GPUs have the fewest loaded kernels to lose.
            ranked = list(dict.fromkeys([*kept, *reversed(units)]))
            self._giant_units[env_id] = ranked[: self._gpus_for_giants(len(units), weight(env_id))]

    def giant_units(self, env_id: str) -> Collection[str]:
        return self._giant_units[env_id]

    def wanted(self, worker: int) -> Duty:
        env_id, unit = self._places[worker]
        if unit not in self._giant_units[env_id]:
            return Duty.NO_GIANTS if self._giant_units[env_id] else Duty.ANY
        return Duty.GIANTS if worker in self._workers[env_id][unit][:GIANT_WORKERS] else Duty.IDLE

    def held(self, worker: int) -> Duty:
        return self._held[worker]

    def confirm(self, worker: int, duty: Duty) -> None:
        held = self._held_on[self._places[worker]]
        held[self._held[worker]] -= 1
        held[duty] += 1
        self._held[worker] = duty
        (self.idle.add if duty is Duty.IDLE else self.idle.discard)(worker)

    def may_work(self, worker: int) -> bool:
        """Whether it isn't idle, and all on its GPU agree on how they split the memory."""
        held = self._held_on[self._places[worker]]
        mixed = held[Duty.GIANTS] and held[Duty.ANY] + held[Duty.NO_GIANTS]
        return not (mixed or worker in self.idle)

    def _gpus_for_giants(self, gpus: int, weight: float) -> int:
        """0 if the share comes to under half a GPU. Else at least 1, where giants' failures can be tried."""
        share = self._giant_share * gpus
        return min(max(round(share * weight), 1), gpus - 1) if share >= 0.5 else 0
