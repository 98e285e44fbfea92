"""A campaign's config: a TOML file, or the name of one that ships with convfuzz."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Literal

from convfuzz.case.case import MAX_EXTENT
from convfuzz.errors import UserError, suggest
from convfuzz.generate.layers.mix import LAYER_KEYS, LayerMix, read_layer_mix
from convfuzz.generate.listing import Listing, read_listing
from convfuzz.generate.mix import Mix
from convfuzz.generate.proportions import MIX_KEYS, read_mix
from convfuzz.generate.table import Table, as_list, shown
from convfuzz.shipped import shipped
from convfuzz.textfile import read_text

MAX_CONFIG_BYTES = 2**20
MAX_KNOBS = 1024
MAX_WORKERS_PER_GPU = 256
BORDERS = ("valid", "half", "full")
_KEYS = (
    "steer",
    "memory_gib",
    "workers_per_gpu",
    "giant_share",
    "plans",
    "random",
    "kernels",
    "models",
    "cases",
    "grid",
    "shapes",
)
_DEVICES = ("cpu", "gpu")
# TOML has these in lower case only. Lowering one inside a string is harmless: case lines ignore letter case.
_SWITCH = re.compile(r"\b(true|false)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Plans:
    """Which plans a campaign tries besides those that the library offers."""

    unlisted_share: float
    """The share of the cases that also try each engine by index."""
    knob_share: float
    """The share of the cases that also try `knobs` plans with sampled settings."""
    knobs: int
    compiled_share: float
    """The share of the time that goes to engines that compile a kernel at run time."""
    find: bool
    """Whether to ask the library's autotuner too."""
    slow_seconds: float
    """A plan predicted to take n times this runs on one random case in n; with 0, on all."""


_PLAN_KEYS = tuple(field.name for field in fields(Plans))


@dataclass(frozen=True)
class Shapes:
    """The values along one axis whose every combination is a question about sizes."""

    inputs: tuple[int, ...]
    filters: tuple[int, ...]
    outputs: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    borders: tuple[str, ...]


@dataclass(frozen=True)
class Config:
    name: str
    text: str
    """Its TOML, from which `parse_config` gives this config again."""
    steer: bool
    memory_gib: float | None
    """Each worker's memory budget."""
    workers_per_gpu: int | None
    giant_share: float
    """The share of each GPU worker's time that goes to giants; with 1, every worker runs only giants."""
    plans: Plans
    listing: Listing
    """The cases that come first."""
    cpu: Mix | None
    """The random cases that follow them without a GPU; None if none follow."""
    gpu: Mix | None
    for_kernels: tuple[Mix, ...]
    """The same two for a kernel with PyTorch's signature."""
    cpu_layers: LayerMix
    """The published layers among the random cases, without a GPU."""
    gpu_layers: LayerMix
    shapes: Shapes | None
    asked: frozenset[str]
    """The keys of [random] that it states itself. A target gets these even if no default gives it them."""

    @property
    def kind(self) -> Literal["cases", "shapes"]:
        return "cases" if self.shapes is None else "shapes"

    def mix(self, on_gpu: bool, is_kernel: bool = False) -> Mix | None:
        if is_kernel and self.for_kernels:
            return self.for_kernels[on_gpu]
        return self.gpu if on_gpu else self.cpu

    def layers(self, on_gpu: bool) -> LayerMix:
        return self.gpu_layers if on_gpu else self.cpu_layers

    @property
    def total(self) -> int | None:
        """The number of cases, or None if they never end."""
        return len(self.listing) if self.cpu is None else None


def config_names() -> list[str]:
    return sorted(path.stem for path in shipped("configs").glob("*.toml"))


def load_config(name_or_path: str | None) -> Config:
    """The shipped config of that name, else the file at that path. None is the default config."""
    wanted = "default" if name_or_path is None else name_or_path
    name, path = wanted.lower().replace("_", "-"), Path(wanted)
    if name.removesuffix(".toml") in config_names() and (not path.suffix or not path.exists()):
        path = shipped("configs") / f"{name.removesuffix('.toml')}.toml"
    elif wanted == path.stem and len(wanted) < 100 and not path.exists():
        raise UserError(f"{shown(wanted)} is no file and no named config. {suggest(name, config_names())}")
    return parse_config(read_text(path, MAX_CONFIG_BYTES), path.stem, wanted)


def default_mix(overrides: Mapping[str, object]) -> Mix:
    """The default config's mix for a function without a GPU, with some keys of [random] changed."""
    return read_mix([*_tables(_defaults(), "cpu"), Table("", overrides, MIX_KEYS)])


def parse_config(text: str, name: str, origin: str = "") -> Config:
    """The config that this TOML states. Errors call it `origin`, or else by its name."""
    origin = origin or name
    try:
        values = tomllib.loads(_SWITCH.sub(lambda match: match[0].lower(), text))
        _check_places(values)
        return _config(Table("", values, _KEYS), text, name)
    except UserError as error:
        raise UserError(f"Config {origin}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"Config {origin} is not TOML: {error}. To run a file of case lines, use run --from FILE."
        ) from None


def _check_places(values: Mapping[str, object]) -> None:
    """Refuses a good key under the wrong header: the commonest slip, which no near spelling explains."""
    top = Table("", values, None)
    homes = {"random": MIX_KEYS, "plans": _PLAN_KEYS}
    for home, keys in homes.items():
        for key in keys:
            if key in top:
                raise UserError(f"{key} belongs under [{home}]. Put that line above it.")
        for key in _KEYS:
            if key in top.table(home, None):
                raise UserError(f"{key} belongs at the top of the file, above [{home}].")


@cache
def _defaults() -> Table:
    return Table("", tomllib.loads(read_text(shipped("configs") / "default.toml", MAX_CONFIG_BYTES)), _KEYS)


def _tables(config: Table, device: str, name: str = "random", keys: Sequence[str] = MIX_KEYS) -> list[Table]:
    common = config.table(name, (*keys, *_DEVICES))
    return [common, common.table(device, keys)]


def _layer_mix(stated: Table, device: str) -> LayerMix:
    """Unless a config states their share, layers get no time without [models], and all without [random]."""
    share = {"share": 0} if "models" not in stated else {} if "random" in stated else {"share": 1}
    default, own = (_tables(each, device, "models", LAYER_KEYS) for each in (_defaults(), stated))
    return read_layer_mix([*default, Table("models", share, None), *own])


def _kernel_mix(stated: Table, device: str, is_own: bool) -> Mix:
    """[kernels] changes the default's [random]. What another config states under either lies above both."""
    configs = (_defaults(), stated) if is_own else (_defaults(),)
    return read_mix(
        [table for each in configs for name in ("random", "kernels") for table in _tables(each, device, name)]
    )


def _config(stated: Table, text: str, name: str) -> Config:
    if "shapes" in stated and any(
        key in stated for key in ("random", "models", "cases", "grid", "giant_share")
    ):
        raise UserError("[shapes] asks about sizes and runs no cases. Give it a config of its own.")
    listing = read_listing(stated)
    giants = stated.share("giant_share") if "giant_share" in stated else 0.0
    endless = "random" in stated or "models" in stated or giants > 0 or not (listing or "shapes" in stated)
    steer = stated.switch("steer") if "steer" in stated else endless and _defaults().switch("steer")
    if steer and not endless:
        raise UserError("steer = true needs random cases. Add a [random] table, or leave steer out.")
    cpu, gpu = (
        read_mix([*_tables(_defaults(), device), *_tables(stated, device)]) if endless else None
        for device in _DEVICES
    )
    own = () if stated.values == _defaults().values else (*_tables(stated, "cpu"), *_tables(stated, "gpu"))
    for_kernels = tuple(_kernel_mix(stated, device, bool(own)) for device in _DEVICES if endless)
    asked = frozenset(key for table in own for key in table.values)
    memory = stated.positive("memory_gib") if "memory_gib" in stated else None
    workers = stated.whole("workers_per_gpu", 1, MAX_WORKERS_PER_GPU) if "workers_per_gpu" in stated else None
    shapes = _shapes(stated) if "shapes" in stated else None
    on_cpu, on_gpu = (_layer_mix(stated, device) for device in _DEVICES)
    plans = _plans(stated)
    return Config(
        name,
        text,
        steer,
        memory,
        workers,
        giants,
        plans,
        listing,
        cpu,
        gpu,
        for_kernels,
        on_cpu,
        on_gpu,
        shapes,
        asked,
    )


def _plans(config: Table) -> Plans:
    values = _defaults().table("plans", _PLAN_KEYS).values | config.table("plans", _PLAN_KEYS).values
    table = Table("plans", values, _PLAN_KEYS)
    return Plans(
        table.share("unlisted_share"),
        table.share("knob_share"),
        table.whole("knobs", 0, MAX_KNOBS),
        table.share("compiled_share"),
        table.switch("find"),
        table.share("slow_seconds"),
    )


def _shapes(config: Table) -> Shapes:
    keys = [field.name for field in fields(Shapes)]
    table = config.table("shapes", keys)
    if missing := [key for key in keys if key not in table]:
        raise UserError(f"[shapes] needs a list for each of: {', '.join(missing)}.")
    borders = tuple(str(border).lower() for border in as_list(table.values["borders"]))
    if not borders or not set(borders) <= set(BORDERS):
        raise table.wrong("borders", f"a list from {', '.join(BORDERS)}")
    return Shapes(**{key: _sizes(table, key) for key in keys if key != "borders"}, borders=borders)


def _sizes(table: Table, key: str) -> tuple[int, ...]:
    sizes = tuple(as_list(table.values[key]))
    if not sizes or not all(type(size) is int and 1 <= size <= MAX_EXTENT for size in sizes):
        raise table.wrong(key, "a list of whole numbers from 1 up")
    return sizes
