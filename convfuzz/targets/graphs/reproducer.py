"""A runtime's part in an export: the script holds each case's graph as text, and the runtime's call."""

from collections.abc import Sequence
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DType, Op
from convfuzz.errors import UserError
from convfuzz.records.plan import plan_of
from convfuzz.targets.graphs.builder import Port, graph_of
from convfuzz.targets.graphs.form import Form, can_state
from convfuzz.targets.reproducer import Fields, Reproducer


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

    def plan_words(self, case: Case) -> str:
        return f"the graph in `repro.py` (`{case.plan}`)"


def form_of(case: Case) -> Form:
    form = Form.of(plan_of(case))
    if form is None or case.op is Op.WGRAD or not can_state(case, form):
        raise UserError(f"No ONNX graph states {case}, so it can't be exported.")
    return form


def _described(case: Case) -> Fields:
    graph = graph_of(case, form_of(case))
    values = {name: _value(case, port) for name, port in graph.inputs.items()}
    return {
        "text": graph.text,
        "constants": {name: value for name, value in values.items() if graph.inputs[name].is_constant},
        "inputs": {name: value for name, value in values.items() if not graph.inputs[name].is_constant},
        "result": _transposed(f"view(c.{graph.output.role})", graph.output),
    }


def _value(case: Case, port: Port) -> str:
    """`Port.value` as an expression."""
    text = f"view(c.{port.role})"
    if (port.factor, port.shift) != (1, 0):
        text = f"({text}.astype(float) + {port.shift})" if port.shift else text
        text = f'({text} * {port.factor!r}).astype("{FORMATS[port.dtype].numpy}")'
    is_flat = len(port.shape) < len(case.x)
    return f"{text}.ravel()" if is_flat else _transposed(text, port)


def _transposed(text: str, port: Port) -> str:
    return text if list(port.order) == sorted(port.order) else f"{text}.transpose{port.order}"
