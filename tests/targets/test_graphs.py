"""The graphs that the runtimes get. onnx's reference evaluator must agree with each."""

import random

import numpy as np
import pytest

from convfuzz import Case
from convfuzz.case import data
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation
from convfuzz.records.plan import Traits
from convfuzz.targets.graphs.builder import graph_of
from convfuzz.targets.graphs.form import can_state, graph_choices, plain_forms
from convfuzz.targets.graphs.padding import SPELLINGS

onnx = pytest.importorskip("onnx")
from onnx.reference import ReferenceEvaluator  # noqa: E402

from convfuzz.targets.graphs.target import model_of  # noqa: E402


def small_case(draw, op):
    rank = draw.randint(1, 2)
    # The evaluator mixes up the groups of a ConvTranspose.
    groups = draw.randint(1, 2) if op == "fwd" else 1

    def along(*values):
        return [draw.choice(values) for _ in range(rank)]

    return Case(
        op,
        (2, 2 * groups, *along(5, 6)),
        (3 * groups, 2, *along(1, 2, 3)),
        stride=along(1, 1, 2, 3),
        dilation=along(1, 1, 2),
        pad_before=along(0, 0, 1),
        pad_after=along(0, 0, 1),
        groups=groups,
        layout=draw.choice(["nchw", "nhwc", "chwn"]),
        fuse=draw.choice(["none", "bias", "bias-relu"]),
    )


def wrong_elements(case, form):
    graph = graph_of(case, form)
    model = model_of(graph, case)
    onnx.checker.check_model(model, full_check=True)
    inputs = {name: port for name, port in graph.inputs.items() if not port.is_constant}
    given = {name: port.value(data.tensor(case, port.role)) for name, port in inputs.items()}
    given |= {name: np.array(value, given["input"].dtype) for name, value in graph.numbers.items()}
    expectation = Expectation(case)
    result = np.empty_like(expectation.before)
    graph.output.store(ReferenceEvaluator(model).run(None, given)[0], result)
    return expectation.compare(result, limits(case, Traits()), True).wrong


def with_settings(draw, case, form):
    # The evaluator lacks the older versions of DequantizeLinear and BatchNormalization.
    choices = {**graph_choices(case, form), "opset": ("19", "22")}
    drawn = form.having(**{name: draw.choice(values) for name, values in choices.items()})
    return drawn.without_defaults(graph_choices(case, form))


@pytest.mark.parametrize("op", ["fwd", "dgrad"])
def test_every_spelling_and_setting_computes_its_case_by_onnxs_own_evaluator(op):
    draw, seen = random.Random(0), dict.fromkeys(SPELLINGS[op], 0)
    for _ in range(400):
        case = small_case(draw, op).replace(alpha=draw.choice([1, 2]), beta=draw.choice([0, 1, -3]))
        for form in plain_forms(case, "cpu"):
            if seen[form.spelling] < 8:
                seen[form.spelling] += 1
                varied = with_settings(draw, case, form)
                assert can_state(case, varied) and not wrong_elements(case, varied), (case, varied.plan)
    assert set(seen.values()) == {8}


def quantized_case(draw):
    # The evaluator's QLinearConv and ConvInteger take values for each channel only in two dimensions.
    case = small_case(draw, op := draw.choice(["fwd", "fwd", "dgrad"]))
    out = draw.choice(["u8", "i8", "f32", "i32"])
    keys = {"dtype": draw.choice(["u8", "i8"]), "out": out, "btype": draw.choice(["f32", "i32"])}
    source, result = "xy" if op == "fwd" else "yx"
    keys |= {f"{source}zero": 3, "wzero": draw.choice([0, 1, (1, -1, 2)][: case.rank + 1])}
    if out != "i32":
        keys |= {f"{source}scale": 0.5, "wscale": draw.choice([2, 4, (2, 8, 4)][: case.rank + 1])}
    if out in ("u8", "i8"):
        keys |= {f"{result}scale": draw.choice([1, 0.3]), f"{result}zero": 60}
    return case.replace(**keys)


def test_every_quantized_graph_computes_its_case_by_onnxs_own_evaluator():
    draw, seen = random.Random(0), set()
    for case in (quantized_case(draw) for _ in range(120)):
        for form in (form for form in plain_forms(case, "cpu") if form.spelling == "pads"):
            varied = with_settings(draw, case, form)
            assert not wrong_elements(case, varied), (case, varied.plan)
            seen |= {(form.operator, case.out.integer), *varied.settings}
    assert seen >= {(name, True) for name in ("qdq", "qlinearconv", "convinteger")}
    assert seen >= {
        ("qdq", False),
        ("convinteger", False),
        ("weights", "float"),
        ("ends", "bytes"),
        ("zero", "input"),
    }


@pytest.mark.parametrize(
    ("line", "spellings"),
    [
        ("fwd x=1x1x8 w=1x1x3 pad=1", "pads same-upper same-lower pad-node"),
        ("fwd x=1x1x8 w=1x1x3 pad=0:1 stride=2", "pads same-upper pad-node"),
        ("fwd x=1x1x8 w=1x1x1 stride=2", "pads valid same-upper same-lower"),
        ("fwd x=1x1x8 w=1x1x1 stride=4", "pads valid"),
        (
            "dgrad x=1x1x12 w=1x1x3 pad=0:1 stride=2",
            "pads same-upper same-upper+output-shape",
        ),
        # The equations for a bare output_shape give this padding, but the evaluator gives none.
        (
            "dgrad x=1x1x12 w=1x1x3 pad=1:0 stride=2",
            "pads same-lower pads+output-shape same-lower+output-shape",
        ),
        # With an output_padding, auto_pad alone leaves the size in doubt.
        (
            "dgrad x=1x1x12 w=1x1x3 pad=1 stride=2",
            "pads pads+output-shape same-upper+output-shape same-lower+output-shape",
        ),
        ("dgrad x=1x1x2 w=1x1x1 pad=2", "pads"),
        ("wgrad x=1x1x8 w=1x1x3", ""),
    ],
)
def test_a_case_gets_only_the_spellings_whose_meaning_is_beyond_doubt(line, spellings):
    assert [form.spelling for form in plain_forms(Case.parse(line), "cpu")] == spellings.split()
