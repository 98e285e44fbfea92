"""A runtime's part in an export: the script holds each case's graph as text, and the runtime's call."""

from collections.abc import Sequence
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DType, Op, Role
from convfuzz.errors import UserError
from convfuzz.records.plan import plan_of
from convfuzz.targets.filing import NamedTensor
from convfuzz.targets.graphs.builder import graph_of
from convfuzz.targets.graphs.form import CONV_INTEGER, QDQ, QLINEAR_CONV, Form, can_state
from convfuzz.targets.graphs.writer import Port
from convfuzz.targets.reproducer import Fields, Reproducer

_INTEGER_NODES = {QLINEAR_CONV: "QLinearConv", CONV_INTEGER: "ConvInteger"}


class GraphReproducer(Reproducer):
    """A runtime's call.py.j2 has the block `load`, and a block `run` that defines `run(c, model, inputs)`."""

    def template(self, suffix: str) -> str:
        return super().template(suffix) + Path(__file__).with_name("graph.py.j2").read_text()

    def type_code(self, dtype: DType) -> str:
        return FORMATS[dtype].numpy

    def context(self, cases: Sequence[Case]) -> Fields:
        return {"graphs": [_described(case) for case in cases]}

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        return {"graph": cases.index(case), "device": form_of(case).device, "threads": case.threads}

    def operation(self, case: Case) -> str:
        operator = form_of(case).operator
        node = _INTEGER_NODES.get(operator, "Conv" if case.op is Op.FWD else "ConvTranspose")
        return f"{FORMATS[case.dtype].numpy} {'QDQ ' * (operator == QDQ)}{node}"

    def tensor(self, case: Case, role: Role) -> NamedTensor:
        source = Role.X if case.op is Op.FWD else Role.Y
        name = {source: "input", Role.W: "weight", Role.BIAS: "bias"}.get(role, "output")
        return super().tensor(case, role)._replace(name=name)

    def plan_words(self, case: Case) -> str:
        return f"the graph in `repro.py` (`{case.plan}`)"


def form_of(case: Case) -> Form:
    form = Form.of(plan_of(case))
    if form is None or not can_state(case, form):
        raise UserError(f"No ONNX graph states {case}, so it can't be exported.")
    return form


def _described(case: Case) -> Fields:
    graph = graph_of(case, form_of(case))
    constants = {name: _value(case, port) for name, port in graph.inputs.items() if port.is_constant}
    inputs = {name: _value(case, port) for name, port in graph.inputs.items() if not port.is_constant}
    inputs |= {
        name: f'np.array({value}, "{FORMATS[case.dtype].numpy}")' for name, value in graph.numbers.items()
    }
    output, stored = graph.output, "output"
    if output.dtype is not case.out:
        stored = f"np.rint(output / {output.factor!r} + {-output.shift}).astype(int)"
    result = _transposed(f"view(c.{output.role})", output)
    return {"text": graph.text, "constants": constants, "inputs": inputs, "result": result, "stored": stored}


def _value(case: Case, port: Port) -> str:
    """`Port.value` as an expression."""
    text = f"view(c.{port.role})"
    if port.converts:
        text = f"(({text}.astype(float) + {port.shift!r}) * {port.factor!r})"
    if port.converts or port.dtype is not case.placements[port.role].dtype:
        text += f'.astype("{FORMATS[port.dtype].numpy}")'
    return f"{text}.ravel()" if len(port.shape) < len(case.x) else _transposed(text, port)


def _transposed(text: str, port: Port) -> str:
    return text if list(port.order) == sorted(port.order) else f"{text}.transpose{port.order}"
