"""A runtime of ONNX graphs as a target. A runtime supplies its devices, and a way to run a graph."""

import contextlib
import random
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import onnx.parser
from onnx import numpy_helper

from convfuzz.case import data
from convfuzz.case.case import Case, shape_text
from convfuzz.case.features import QUANTIZED
from convfuzz.case.formats import Array, numpy_type
from convfuzz.case.kinds import DType, Op
from convfuzz.records.plan import Plan, Traits, plan_of
from convfuzz.targets.base import GARBAGE, Buffers, Refused, Runnable, Scope, Target, Unsupported, gathered
from convfuzz.targets.graphs.builder import graph_of
from convfuzz.targets.graphs.form import Choices, Form, can_state, graph_choices, operators, plain_forms
from convfuzz.targets.graphs.padding import PADS
from convfuzz.targets.graphs.writer import Graph

Session = Callable[[Mapping[str, Array]], Array]
"""A graph that is ready to run: from its inputs to its output."""

_TAKES = frozenset(
    {"groups", "stride", "dilation", "asymmetric", "alpha", "beta", "offsets", "no-tf32", "threads"}
    | {"fuse", "dgrad-bias", "i8", "u8", "out", "dgrad-int8"}
    | QUANTIZED
)
# A serialized model ends at 2 GiB, and its weights are copied several times on their way.
_MOST_WEIGHT_BYTES = 2**29


class GraphTarget(Target):
    options: ClassVar[Choices]
    """The runtime's own settings, as opposed to those of a graph."""

    @abstractmethod
    def devices(self) -> list[str]:
        """The installed ones that compute on this machine, by their names in a plan. The CPU comes first."""

    @abstractmethod
    def traits(self, case: Case, device: str) -> Traits:
        """What the runtime declares of this device. Raises Unsupported for a type that it doesn't keep."""

    @abstractmethod
    def session(self, model: bytes, case: Case, form: Form) -> Session:
        """Compiles the model. May raise the runtime's own errors, as the session may."""

    @abstractmethod
    def read(self, file: str) -> None:
        """Loads a user's file without optimizing or running it. May raise the runtime's own errors."""

    @abstractmethod
    def translated(self, error: Exception) -> Exception:
        """Unsupported or Refused with the cause, for one of the runtime's own errors; else that error."""

    def takes(self) -> frozenset[str]:
        return _TAKES

    def default_dtypes(self) -> list[DType]:
        """The narrower types in which a device computes an f32 model, unless it is told otherwise."""
        return []

    def plan_names(self, case: Case, form: Form) -> list[str]:
        """The plans that run a graph of this form, one on each device."""
        plain = form.without_defaults(self._choices(case, form._replace(settings=())))
        return [str(plain._replace(device=device).plan) for device in self.devices()]

    def refusal(self, file: str) -> str:
        """Why the runtime doesn't take a user's file; empty if it does."""
        try:
            with self.translating_errors():
                self.read(file)
        except (Refused, Unsupported) as error:
            return str(error)
        return ""

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self.translated(error) from None

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        _require_statable(case)
        return gathered(partial(self._on_device, case, scope, device) for device in self.devices())

    def _on_device(self, case: Case, scope: Scope, device: str) -> list[Runnable]:
        # ONNX says neither in which order nor in which type sums are kept. A runtime may fold a factor into
        # the weights, and add a float bias to an integer sum.
        traits = self.traits(case, device)._replace(
            nondeterministic=True, reduced_sums=case.dtype.itemsize == 2, rounds_bias=case.dtype.integer
        )
        named = plan_of(case)
        forms = [form for form in plain_forms(case, device) if not named or form.plan.engine == named.engine]
        forms = [form for form in forms if form.is_usual or not scope.first]
        if forms and named.knobs:
            forms = [form for form in [forms[0].having(**named.knobs)] if self._has(case, form)]
        elif forms:
            forms += self._varied(case, forms, scope)
        return [_GraphPlan(self, case, form, traits) for form in dict.fromkeys(forms)]

    def _choices(self, case: Case, form: Form) -> Choices:
        return {**graph_choices(case, form), **self.options}

    def _has(self, case: Case, form: Form) -> bool:
        choices = self._choices(case, form)
        known = all(name == "opset" or value in choices.get(name, ())[1:] for name, value in form.settings)
        return known and can_state(case, form)

    def _varied(self, case: Case, plain: list[Form], scope: Scope) -> list[Form]:
        """The usual spelling with one setting changed at a time, and samples of every spelling's settings."""
        varied = []
        for form in plain if scope.unlisted else ():
            for name, values in self._choices(case, form).items() if form.spelling == PADS else ():
                varied += [form.having(**{name: value}) for value in values[1:]]
        draw = random.Random(str(case.replace(plan=None)))
        for _ in range(scope.knobs):
            form = draw.choice([each for each in plain if each.plan.engine in scope.also] + plain)
            choices = self._choices(case, form)
            drawn = {name: draw.choice((values[0], *values)) for name, values in choices.items()}
            varied.append(form.having(**drawn).without_defaults(choices))
        return [form for form in varied if can_state(case, form)]


def _require_statable(case: Case) -> None:
    if case.op is Op.WGRAD:
        raise Unsupported("ONNX has no operator for the weights' gradient")
    if not operators(case):
        raise Unsupported("none of ONNX's convolutions has these types with these steps after the sum")
    kept = case.dtype.precision
    if not all(
        kept.tiny / kept.eps <= abs(each) <= kept.largest for each in {case.alpha, case.beta} - {0, 1}
    ):
        raise Unsupported(f"a graph holds alpha and beta in {case.dtype}, whose range they leave")
    if case.placements[case.factors[1]].span_bytes > _MOST_WEIGHT_BYTES:
        raise Unsupported("its weights are too large for one ONNX message")


class _GraphPlan(Runnable):
    def __init__(self, target: GraphTarget, case: Case, form: Form, traits: Traits) -> None:
        self._target, self._case, self._form = target, case, form
        self._session: Session | None = None
        # A runtime turns any other spelling into pads, and then takes the same kernel.
        self.plan = Plan(form.plan, traits._replace(delegates=form.spelling != PADS))
        # However a file is written, the runtime's defaults are what it gets first.
        self.rank = None if any(map(form.setting, target.options)) else 0

    def prepare(self) -> None:
        case = self._case
        self._graph = graph_of(case, self._form)
        model = model_of(self._graph, case).SerializeToString()
        with self._target.translating_errors():
            self._session = self._target.session(model, case, self._form)

    def launch(self, buffers: Buffers) -> None:
        assert self._session is not None
        inputs, output = self._graph.inputs.items(), self._graph.output
        given = {name: port.value(buffers.array(port.role)) for name, port in inputs if not port.is_constant}
        kind = numpy_type(self._case.dtype)
        given |= {name: np.array(value, kind) for name, value in self._graph.numbers.items()}
        with self._target.translating_errors():
            result = self._session(given)
        if result.shape != output.shape:
            raise Refused(
                f"its result has the shape {shape_text(result.shape)}, not {shape_text(output.shape)}"
            )
        output.store(result, buffers.array(output.role))
        # The next launch may get this memory for its result, where right values would hide unwritten ones.
        result.view("u1").fill(GARBAGE)

    def close(self) -> None:
        self._session = None


def model_of(graph: Graph, case: Case) -> Any:
    """The graph as a model that holds its constants."""
    model = onnx.parser.parse_model(graph.text)
    for declared in list(model.graph.input):
        if (port := graph.inputs.get(declared.name)) and port.is_constant:
            value = port.value(data.tensor(case, port.role))
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
            model.graph.input.remove(declared)
    return model
