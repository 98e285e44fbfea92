"""Case number i of a campaign, whichever worker asks for it."""

import hashlib
from collections.abc import Callable, Collection

from hypothesis import HealthCheck, given, settings

from convfuzz.case.case import Case
from convfuzz.case.features import FEATURES
from convfuzz.generate.config import Config
from convfuzz.generate.mix import Mix
from convfuzz.generate.strategies import packed

# Several times what the longest case takes.
_BYTES = 512


class Source:
    """The listed cases of a config, then its grids, then random cases without end if it asks for them."""

    def __init__(
        self,
        config: Config,
        seed: int,
        on_gpu: bool,
        takes: Collection[str] = FEATURES,
        is_kernel: bool = False,
    ) -> None:
        """`takes` are the words of `case.features` that the target takes."""
        self.config = config
        self.seed = seed
        mix = config.mix(on_gpu, is_kernel)
        self.mix = mix and mix.limited_to(takes, config.asked)
        self._decode = _decoder(self.mix) if self.mix else None

    def case(self, i: int) -> Case:
        """Case `i`: a pure function of the config, the seed and the kind of device."""
        if 0 <= i < len(self.config.listing):
            return self.config.listing[i]
        if i < 0 or self._decode is None:
            raise IndexError(f"Config {self.config.name} has no case {i}.")
        return self._decode(hashlib.shake_128(f"{self.seed} {i}".encode()).digest(_BYTES))


def _decoder(mix: Mix) -> Callable[[bytes], Case]:
    """Turns bytes into a case. A plain @given would repeat itself, and draws on whatever is imported."""
    drawn: list[Case] = []

    @settings(database=None, suppress_health_check=list(HealthCheck))
    @given(packed(mix))
    def keep(case: Case) -> None:
        drawn.append(case)

    fuzz_one_input = keep.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def decode(buffer: bytes) -> Case:
        fuzz_one_input(buffer)
        return drawn.pop()

    return decode
