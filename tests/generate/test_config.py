import math
import pickle
from pathlib import Path

import pytest

from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.generate.config import MAX_CONFIG_BYTES, config_names, load_config, parse_config
from convfuzz.generate.source import Source

CASES = Path(__file__).parent.parent / "cases"


def listed(config):
    source = Source(config, 0, True)
    return [source.case(i) for i in range(config.total)]


def lines_of(name):
    lines = (CASES / name).read_text().splitlines()
    return [Case.parse(line) for line in lines if line.partition("#")[0].strip()]


@pytest.mark.parametrize("name", config_names())
def test_a_named_config_survives_pickling_and_resuming(name):
    config = load_config(name.upper())
    assert pickle.loads(pickle.dumps(config)) == config == parse_config(config.text, config.name)


def test_only_the_random_configs_are_endless_and_only_the_default_is_steered():
    assert load_config(None) == load_config("default")
    assert [name for name in config_names() if load_config(name).total is None] == [
        "default",
        "giant",
        "models",
        "repeatable",
    ]
    assert load_config(None).steer and not load_config("huge").steer


def test_theano_is_the_whole_product_of_its_axes():
    assert len(set(listed(load_config("theano")))) > 0.8 * 3 * 8 * 4 * 4 * 2 * 5  # pad=1 is often half.


def test_large_channels_runs_beta_1_right_after_beta_0():
    config = load_config("large-channels")
    cases = listed(config)
    assert config.plans.find
    assert [case.replace(beta=1) for case in cases[::2] if case.beta == 0] == cases[1::2]
    assert {case for case in lines_of("historic.txt") if case.x[1] == 65536} <= set(cases)
    assert any(case.w[0] == 65537 for case in cases)


def test_cuda_convnet_has_the_historic_shapes_and_its_last_window_fits():
    cases = listed(load_config("cuda-convnet"))
    assert {case for case in lines_of("historic.txt") if case.layout == "chwn"} <= set(cases)
    for case in cases:
        axes = zip(case.x[2:], case.w[2:], case.stride, case.pad_after, strict=True)
        assert all((size + pad - taps) % stride == 0 for size, taps, stride, pad in axes)


def test_huge_crosses_each_limit_in_each_pass_and_fits_one_gpu():
    config = load_config("huge")
    cases = listed(config)
    assert config.workers_per_gpu == 1
    assert set(lines_of("large.txt")) <= set(cases)
    for case in cases:
        assert case.work <= 3e11
        assert sum(place.span_bytes for place in case.placements.values()) < 20e9
    for limit in (2**31, 2**32):
        for unit in (lambda case: 1, lambda case: case.dtype.itemsize):
            sizes = {case: max(math.prod(case.x), math.prod(case.y)) * unit(case) for case in cases}
            assert {case.op for case in cases if limit < sizes[case] < 1.05 * limit} == {
                "fwd",
                "dgrad",
                "wgrad",
            }


def test_shapes_gives_its_axes():
    config = load_config("shapes")
    assert config.kind == "shapes"
    assert config.shapes.inputs == config.shapes.outputs == tuple(range(1, 20))
    assert config.shapes.borders == ("valid", "half", "full")


def test_a_grid_changes_its_last_key_fastest_and_follows_the_listed_cases():
    config = parse_config(
        """cases = ["wgrad x=1x1x2 w=1x1x1  # first"]
        [[grid]]
        shape = "x=1x1x4 w=1x1x2"
        op = ["fwd", "dgrad"]
        stride = [1, 2]""",
        "test",
    )
    assert [f"{case.op}{case.stride[0]}" for case in listed(config)] == [
        "wgrad1",
        "fwd1",
        "fwd2",
        "dgrad1",
        "dgrad2",
    ]
    with pytest.raises(IndexError):
        Source(config, 0, True).case(5)


def test_random_cases_follow_listed_ones_if_asked_for():
    config = parse_config("cases = 'fwd x=1x1x2 w=1x1x1'\n[random]\nop = 'wgrad'", "test")
    assert config.total is None
    assert [Source(config, 0, False).case(i).op for i in range(3)] == ["fwd", "wgrad", "wgrad"]


def test_a_users_keys_override_the_defaults_of_both_devices_and_keep_the_rest():
    config = parse_config(
        "[random]\ndtype = 'f64'\nwork = 1e10\n[random.cpu]\nbeta = 1\n[plans]\nknobs = 3", "test"
    )
    default = load_config(None)
    assert config.cpu.dtype.choices == config.gpu.dtype.choices == ("f64",)
    assert (config.cpu.beta, config.gpu.beta) == (1, default.gpu.beta)
    assert config.cpu.max_work == 10**10
    assert (config.plans.knobs, config.plans.knob_share) == (3, default.plans.knob_share)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reads_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "mine.toml"
    text = 'Memory-GiB = 2\nSteer = False\n\n[RANDOM]\nDType = ["Float16", "BF16"]\nLayout = "NDHWC"\n'
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    config = load_config(str(path))
    assert (config.name, config.memory_gib, config.steer) == ("mine", 2, False)
    assert (config.gpu.dtype.choices, config.gpu.layout.choices) == (("f16", "bf16"), ("nhwc",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stear = true", "Did you mean steer"),
        ("dtype = 'f16'", r"belongs under \[random\]"),
        ("[random]\nsteer = false", "belongs at the top"),
        ("[random]\nstride = 2", "Did you mean strided"),
        ("[random.gpu]\nlayuot = 'nchw'", r"\[random.gpu\]. Did you mean layout"),
        ("[plans]\nknob = 2", "Did you mean knobs"),
        ("steer = 'yes'", "true or false"),
        ("steer = true\nSTEER = false", "given twice"),
        ("plans = 3", "must be a table"),
        ("memory_gib = nan", "above 0"),
        ("workers_per_gpu = 1.5", "whole number"),
        ("workers_per_gpu = true", "whole number"),
        ("[plans]\nknob_share = 25", "from 0 to 1"),
        ("[random]\ndtype = 'bf61'", "Did you mean bf16"),
        ("[random]\nrank = 4", "Choose from 1, 2, 3"),
        ("[random]\nop = []", "allows nothing"),
        ("[random]\nop = { fwd = -1 }", "weight of 0 or more"),
        ("[random]\nop = 'dgrad'\ndtype = 'int8'", "i8 or u8 needs op fwd"),
        ("[random]\npush = 'stride'\nstrided = 0", "rules out"),
        ("[random]\nwork = 1000\nmax_work = 100", "above max_work"),
        ("cases = []", "lists no case"),
        ("cases = [1]", "lines in quotes"),
        ("cases = ['fwd x=1x1x2 w=1x1x3']", "fwd x=1x1x2 w=1x1x3.*filter spans 3"),
        ("steer = true\ncases = ['fwd x=1x1x2 w=1x1x1']", "needs random cases"),
        ("[[grid]]\nx = '1x1x4'\nw = '1x1x1'", "needs its passes"),
        ("[[grid]]\nop = 'fwd'\nstrde = [1]", "Did you mean stride"),
        ("[[grid]]\nop = 'fwd'\nx = '1x1x4'\nw = '1x1x2'\ndilation = [1, 9]", "dilation=9"),
        (f"[[grid]]\nop = 'fwd'\nseed = {list(range(999))}\npad = {list(range(999))}", "998,001 cases"),
        ("[[grid]]\nop = 'fwd'\n" + "".join(f"a{n} = ['', '']\n" for n in range(70)), "limit is"),
        ("[shapes]\ninputs = [1]", "filters, outputs"),
        ("[shapes]\n[random]", "of its own"),
        ("fwd x=1x1x2 w=1x1x1", "not TOML.*--from"),
        ("a = " + "[" * 5000, "not TOML"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_config_is_refused_with_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        parse_config(text, "test")


def test_a_missing_or_oversized_config_is_refused(tmp_path):
    with pytest.raises(UserError, match="Did you mean theano"):
        load_config("teano")
    with pytest.raises(UserError, match="absent"):
        load_config(str(tmp_path / "absent.toml"))
    (tmp_path / "big.toml").write_text("#" * (MAX_CONFIG_BYTES + 1))
    with pytest.raises(UserError, match="limit"):
        load_config(str(tmp_path / "big.toml"))
