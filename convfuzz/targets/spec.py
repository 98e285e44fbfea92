"""What convfuzz knows of a target before it is loaded, and the value that names one for a sandbox."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from convfuzz.case.case import Case
    from convfuzz.records.plan import Plan
    from convfuzz.targets.base import Target
    from convfuzz.targets.promises import Promises
    from convfuzz.targets.published.package import Package
    from convfuzz.targets.reproducer import Reproducer


@dataclass(frozen=True)
class TargetKind(ABC):
    """One library's entry in the registry.

    Every command imports its module, and a sandbox does so before NumPy, which some builds of a library
    can't follow. So the module leaves its heavy imports to the methods.
    """

    name: ClassVar[str]
    """What follows --target."""
    title: ClassVar[str] = "the library"
    """Its name in a sentence."""
    is_library: ClassVar[bool] = True
    """Whether it has plans to choose among and maintainers to tell. A function has neither."""
    on_gpu: ClassVar[bool | None] = False
    """None if only loading it can tell."""
    main_file: ClassVar[str] = ""
    """How the name of a build's main file starts, if --library can choose among builds."""
    restarts_quickly: ClassVar[bool] = False
    """Whether a fresh process costs only a fork. A GPU needs a context, and a function may compile."""
    answers_shapes: ClassVar[bool] = False
    """Whether its `Target` has `answer_shapes`, for `run shapes`."""
    runs_onnx: ClassVar[bool] = False
    """Whether its `Target` is a `GraphTarget`, on which `model` runs an ONNX file's nodes as they are."""
    users_choose_settings: ClassVar[bool] = False
    """Whether an offered plan's settings are its user's choice. Otherwise the library chose them."""
    engines_span_passes: ClassVar[bool] = True
    """Whether an engine's name means related code in every pass. cuDNN numbers each pass's engines anew."""
    allocates: ClassVar[bool] = True
    """Whether it takes memory of its own for tensors and workspaces, beyond the runner's budget."""
    is_users_code: ClassVar[bool] = False
    """Whether a spec names a file or module of the user's, which has one plan and must travel to nodes."""

    @property
    def promises(self) -> "Promises":
        """What its documents promise, by which a failing run is a defect or something less."""
        from convfuzz.targets.promises import Promises

        return Promises()

    def packages(self) -> "dict[str, list[Package]]":
        """The packages that `--library NAME==VERSION` can fetch, by NAME, from the most preferred on."""
        return {}

    def engine_family(self, engine: str) -> str:
        """The name that an engine shares with those that run the same code, in another pass or type."""
        return engine

    def plans_behind(self, plan: "Plan") -> list["Plan"]:
        """Where no kernels are named: the plans to which this one may hand its cases, the plainest first."""
        return []

    def as_given(self, case: "Case") -> "Case":
        """The case that the library really gets, if the target runs this one by way of another."""
        return case

    def runs_as_published(self, case: "Case", is_forward: bool) -> bool:
        """Whether the users of a published layer get the first choice that `case` names, in this pass."""
        return True

    def main_kernel(self, kernels: tuple[str, ...]) -> str:
        """The family of the GPU kernel that does a plan's sums, from the names of all that it launches."""
        return ""

    def kernel_family(self, kernels: tuple[str, ...]) -> str:
        """Like `main_kernel`, but the same for all types, and for every engine that launches such kernels."""
        return self.main_kernel(kernels)

    def is_installed(self) -> bool:
        """Whether it is likely to load here, by a quick look. The first such kind is the default target."""
        return True

    def preload(self, spec: "TargetSpec") -> None:  # noqa: B027
        """Does the slow imports, in a process that will fork: it starts no thread and touches no GPU."""

    @abstractmethod
    def load(self, spec: "TargetSpec") -> "Target":
        """Loads the library in a sandbox. Raises UserError if it is missing or doesn't work here."""

    def reproducer(self, spec: "TargetSpec") -> "Reproducer | None":
        """What `export` needs to know of the library. Without one, its faults can't be exported."""
        return None


@dataclass(frozen=True)
class TargetSpec:
    """Names a target, so that a sandbox on any machine can load it."""

    kind: TargetKind
    library: str | None = None
    """The absolute path of another build: its main file, or a folder that holds it."""
    home: str = ""
    """For a function: the absolute path of its file, or the name of its module."""
    name: str = ""
    search_path: tuple[str, ...] = ()
    """Folders in which the function's module and its imports are looked for first."""
    published: str = ""
    """If `library` was fetched, its name for --library on any machine, such as cudnn==9.14.0.64."""
    alias: str = ""
    """The label of a function that a corpus knows under another than its own."""

    @property
    def label(self) -> str:
        """The target as a corpus names it. It holds no folder, so it is the same on every machine."""
        if not self.kind.is_users_code:
            return self.kind.name
        module = Path(self.home).stem if self.home.endswith(".py") else self.home
        return self.alias or f"{self.kind.name}:{module}:{self.name}"

    @property
    def option(self) -> str:
        """What follows --target to name it again."""
        return f"{self.home}:{self.name}" if self.kind.is_users_code else self.kind.name
