"""benchdnn and ONEDNN_VERBOSE."""

import os
import random
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from driving import convfuzz

from convfuzz.case.case import Case
from convfuzz.errors import InvalidCase, UserError
from convfuzz.importers import benchdnn

SQUARE = "mb2ic16ih7oc16oh7kh5ph2"
SQUARE_CASE = "x=2x16x7x7 w=16x16x5x5 pad=2"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SQUARE, f"fwd {SQUARE_CASE}"),
        ("ic16ih7oc16oh7kh5", f"fwd {SQUARE_CASE}"),
        ('IC3IW9OC4KW3DW1n"a/b.c:1*2"', "fwd x=2x3x9 w=4x3x3 dilation=2"),
        ("g2mb1_ic4oc6_id5kd2sd2", "fwd x=1x4x5x5x5 w=6x2x2x2x2 stride=2 groups=2"),
        ("ic1ih8oc1oh4kh3sh2", "fwd x=2x1x8x8 w=1x1x3x3 stride=2 pad=0:1"),
        ("ic1ih8oc1oh4kh1sh2", "fwd x=2x1x8x8 w=1x1x1x1 stride=2"),
        ("ic3ih224oc64oh112kh7sh2ph3", "fwd x=2x3x224x224 w=64x3x7x7 stride=2 pad=3"),
        (
            "0:FAILED (errors:4 total:32) (1 ms) __REPRO: --conv --skip-impl=ref --dir=BWD_W "
            "--dt=bf16:bf16:bf16 --stag=acdb --dtag=acdb mb32ic4ih32oc8oh16kh1sh2ph0",
            "wgrad x=32x4x32x32 w=8x4x1x1 stride=2 dtype=bf16 layout=nhwc",
        ),
        (
            f"./benchdnn --conv -v5 --dir=FWD_B --cfg=s8s8s8 --attr-post-ops='sum:0.5+relu' {SQUARE}",
            f"fwd {SQUARE_CASE} dtype=i8 beta=0.5 fuse=bias-relu",
        ),
        (f"perf,cpu,jit:avx2,,--conv --dir=FWD_I {SQUARE},0.01,0.02", f"fwd {SQUARE_CASE}"),
        (f"[12:00] -- --dir=BWD_D {SQUARE}", f"dgrad {SQUARE_CASE}"),
        (
            "benchdnn --deconv --dir=FWD_B ic4ih5oc6kh3sh2ph1",
            "dgrad x=2x6x9x9 w=4x6x3x3 stride=2 pad=1 fuse=bias",
        ),
        ("--deconv\n--dir=BWD_D ic4ih5oc6kh3", "fwd x=2x6x7x7 w=4x6x3x3"),
        (f"$ ./benchdnn --conv --dir=BWD_W --dt=bf16\n  {SQUARE}", f"wgrad {SQUARE_CASE} dtype=bf16"),
        (f"benchdnn --conv\n  --dir=BWD_D\n  --dt=f16 {SQUARE}", f"dgrad {SQUARE_CASE} dtype=f16"),
        ("ic1ih4oc1kh2dd0sw1", "fwd x=2x1x4x4 w=1x1x2x2"),
        (f"--dir=FWD_I --dt=s8:s8:s32 {SQUARE}", f"fwd {SQUARE_CASE} dtype=i8 out=i32"),
        (f"--dir=FWD_I --dt=u8:s8:u8 {SQUARE}", f"fwd {SQUARE_CASE} dtype=u8"),
        (f"--dir=FWD_I --dt=f8_e4m3:f8_e4m3:bf16 {SQUARE}", f"fwd {SQUARE_CASE} dtype=e4m3 out=bf16"),
        (f"--dir=BWD_D --dt=f32:bf16:bf16 {SQUARE}", f"dgrad {SQUARE_CASE} dtype=bf16 out=f32"),
        (f"--dir=BWD_W --dt=f16:f32:f16 {SQUARE}", f"wgrad {SQUARE_CASE} dtype=f16 out=f32"),
        ("--deconv --dir=FWD_I --dt=u8:s8:f32 ic4iw5oc6kw3", "dgrad x=2x6x7 w=4x6x3 dtype=u8 out=f32"),
        (
            f"--dir=FWD_I --dt=f16 --bia-dt=f16 --attr-post-ops=sum:1.0:0:f16+eltwise_relu {SQUARE}",
            f"fwd {SQUARE_CASE} dtype=f16 beta=1 fuse=bias-relu",
        ),
        (f"--dir=FWD_I --attr-scales=src:common:0.5+wei:common:4 {SQUARE}", f"fwd {SQUARE_CASE} alpha=2"),
        (f"--dir=FWD_I --dt=s8 --attr-scales=wei:common:4 {SQUARE}", f"fwd {SQUARE_CASE} dtype=i8 alpha=4"),
        (
            "--deconv --dir=FWD_I --dt=u8:s8:s8 --attr-scales=src0:common:0.25+wei:common:0.5+dst:common:2 "
            "--attr-zero-points=src:common:3+dst:common:-2:s32 ic4iw5oc6kw3",
            "dgrad x=2x6x7 w=4x6x3 dtype=u8 out=i8 xscale=2 wscale=0.5 yscale=0.25 xzero=-2 yzero=3",
        ),
        (f"--dir=FWD_I --attr-fpmath=tf32 {SQUARE}", f"fwd {SQUARE_CASE}"),
        (f"--dir=FWD_I --attr-fpmath=strict {SQUARE}", f"fwd {SQUARE_CASE} tf32=no"),
    ],
)
def test_a_benchdnn_problem_is_its_case(text, line, lines, warnings):
    assert lines(text) == [line]
    assert not warnings


def test_a_batch_files_options_hold_until_they_are_reset(lines):
    batch = f"--dir=BWD_D, \\\n  BWD_W\n--mb=5 # small\n{SQUARE}\n# ic1iw1oc1kw1\n"
    batch += "--reset\nic1iw4oc1kw2 ic1iw5oc1kw2"
    assert lines(batch) == [
        "dgrad x=5x16x7x7 w=16x16x5x5 pad=2",
        "wgrad x=5x16x7x7 w=16x16x5x5 pad=2",
        "fwd x=2x1x4 w=1x1x2",
        "fwd x=2x1x5 w=1x1x2",
    ]


def test_a_commands_options_end_with_it(lines, warnings):
    text = f"benchdnn --conv --dir=BWD_D --dt=f16,f4_e2m1 {SQUARE}\nbenchdnn --conv {SQUARE}"
    assert lines(text) == [f"dgrad {SQUARE_CASE} dtype=f16", f"fwd {SQUARE_CASE}"]
    assert warnings[0].startswith("Line 1: Skipped. Some of its problems have no case.")
    assert warnings[1].startswith("Line 2: Without --dir")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"--conv --dt=bf16:f16:f32 {SQUARE}", f"nearest case is: fwd {SQUARE_CASE} dtype=bf16 out=f32"),
        (
            f"--conv --dir=BWD_D --dt=bf16:bf16:f32 {SQUARE}",
            "No dgrad case has x in bf16, w in bf16, y in f32",
        ),
        (f"--conv --dt=s8 --attr-post-ops=sum:1:0:u8 {SQUARE}", "post-ops 'sum:1:0:u8'"),
        (f"--conv --dt=s8 --attr-post-ops=sum:1:2 {SQUARE}", "post-ops 'sum:1:2'"),
        (f"--conv --dir=FWD_B --attr-post-ops=relu:0.1 {SQUARE}", f"is: fwd {SQUARE_CASE} fuse=bias"),
        (f"--conv --attr-post-ops=relu {SQUARE}", f"nearest case is: fwd {SQUARE_CASE} fuse=bias-relu"),
        (f"--conv --attr-scales=wei:per_oc {SQUARE}", "the scale 'wei:per_oc'"),
        (f"--conv --attr-scales=dst:common:2 {SQUARE}", "the scale 'dst:common:2'"),
        (f"--conv --dt=s8 --attr-scales=src:per_oc {SQUARE}", "can't have 'src:per_oc'"),
        (f"--conv --dt=s8 --attr-scales=wei:per_oc:bf16 {SQUARE}", "can't have 'wei:per_oc:bf16'"),
        (f"--conv --dt=u8:s8:u8 --attr-zero-points=src:common:-2 {SQUARE}", "xzero takes 0 to 255"),
        (f"--conv --attr-zero-points=src:common:2 {SQUARE}", "Only i8 and u8 cases have zero points"),
        ("ic3ih8oc4oh6kh3ph2", "put --deconv in front"),
        (f"--conv --stag=aBx16b {SQUARE}", "--stag 'abx16b'"),
        (f"--conv --attr-post-ops=gelu_erf {SQUARE}", "post-ops 'gelu_erf'"),
        (f"--conv --attr-fpmath=bf16 {SQUARE}", "the fpmath mode bf16"),
        (f"--conv --dtt=f16 {SQUARE}", "Did you mean dt?"),
        ("benchdnn --conv --batch=inputs/conv/shapes_basic", "names no file"),
        ("benchdnn --conv ic3ih8oc4", "needs kh"),
        ("ic3ih8oc4kh3zz1", "from 'zz1' on"),
        ("ic3ih8oc4oh2kh3ph0", "The output is 2x4x2x2"),
    ],
)
def test_a_benchdnn_problem_that_is_no_case_gets_its_cause(text, cause, lines):
    with pytest.raises(InvalidCase, match=re.escape(cause)):
        lines(text)


def test_scales_and_zero_points_without_values_get_some_and_a_warning(lines, warnings):
    assert lines(f"--dir=FWD_I --dt=s8 --attr-scales=wei:per_oc {SQUARE}") == [
        f"fwd {SQUARE_CASE} dtype=i8 wscale=1,2,4"
    ]
    assert "lacks the values of some scales" in warnings[0]
    logged = (
        "onednn_verbose,v1,primitive,exec,cpu,convolution,jit_uni_int8:avx2,forward_inference,"
        "src:u8::blocked:acdb::f0 wei:s8:a:blocked:ABcd2b8a4b::f16:zpm1 bia:undef::undef::: "
        "dst:u8::blocked:acdb::f0,attr-scales:src0:0:f32+dst:0:f32+wei:1:f32 attr-zero-points:src0:0:s32,"
        "alg:convolution_direct,mb2_ic16oc16_ih7oh7kh5sh1dh0ph2_iw7ow7kw5sw1dw0pw2,0.1"
    )
    assert lines(logged) == [
        f"fwd {SQUARE_CASE} dtype=u8 layout=nhwc xscale=0.5 wscale=1,2,4 yscale=0.5 xzero=3"
    ]


def test_a_bias_of_another_type_than_the_cases_is_told(lines, warnings):
    assert lines(f"--dir=FWD_B --dt=bf16 {SQUARE}") == [f"fwd {SQUARE_CASE} dtype=bf16 fuse=bias"]
    assert warnings == ["The bias is f32 here, and bf16 in the case."]


def test_a_descriptor_that_looks_transposed_says_how_to_state_that(lines, warnings):
    upsampler = 'mb3ic6ih5oc4oh15kh3sh3ph0n"my_upsampler"'
    assert lines(f"--deconv --dir=FWD_I {upsampler}") == ["dgrad x=3x4x15x15 w=6x4x3x3 stride=3"]
    assert not warnings
    lines(upsampler)
    assert "looks like a transposed convolution" in warnings[0] and "--deconv" in warnings[0]


def test_the_lists_in_a_folder_named_deconv_are_transposed(lines, tmp_path):
    (tmp_path / "deconv").mkdir()
    (tmp_path / "deconv" / "shapes").write_text("ic4iw5oc6ow5kw3pw1")
    assert lines(tmp_path / "deconv" / "shapes") == ["dgrad x=2x6x5 w=4x6x3 pad=1"]


def test_a_batch_file_names_others_beside_it_and_shares_its_options_with_them(lines, warnings, tmp_path):
    (tmp_path / "More").mkdir()
    (tmp_path / "top").write_text(
        "--reset --dir=BWD_W\n--batch=More/Set --dt=f16 --batch=More/Set\nic1iw4oc1kw2"
    )
    (tmp_path / "More" / "Set").write_text("--mb=3 --batch=shapes")
    (tmp_path / "More" / "shapes").write_text(f"# first\n{SQUARE}\nic3ih8oc4")
    square = "wgrad x=3x16x7x7 w=16x16x5x5 pad=2"
    assert lines(tmp_path / "top") == [square, f"{square} dtype=f16", "wgrad x=3x1x4 w=1x1x2 dtype=f16"]
    assert warnings[0].startswith(f"{tmp_path}/More/shapes, line 3: Skipped.")


def test_batch_files_that_name_each_other_are_an_error(lines, tmp_path):
    (tmp_path / "a").write_text(f"{SQUARE}\n--batch=b")
    (tmp_path / "b").write_text("--batch=./a")
    with pytest.raises(UserError, match="circle: a names b names a"):
        lines(tmp_path / "a")


def test_batch_files_that_double_at_each_level_are_refused_quickly(lines, tmp_path, monkeypatch):
    monkeypatch.setattr(benchdnn, "_MAX_OPENED", 100)
    for level in range(30):
        (tmp_path / f"f{level}").write_text(f"--batch=f{level + 1} --batch=f{level + 1}")
    with pytest.raises(UserError, match="limit of --batch"):
        lines(tmp_path / "f0")


# oneDNN's issue 5080.
WRONG_IN_3_11 = (
    "--conv --dir=FWD_I --dt=s8:s8:s32 --stag=axb --dtag=axb mb1ic1ih32iw64oc1oh16ow64kh2kw4sh2sw1ph0pw1"
)


@pytest.mark.parametrize(
    ("variable", "status"), [("CONVFUZZ_TEST_OLD_ONEDNN", 1), ("CONVFUZZ_TEST_ONEDNN", 0)]
)
def test_a_benchdnn_line_from_a_real_report_fails_on_3_11_and_passes_on_3_13(variable, status, tmp_path):
    if not os.environ.get("CONVFUZZ_TEST_OLD_ONEDNN") or not os.environ.get(variable):
        pytest.skip(
            "needs the folders of oneDNN 3.11.1 and 3.13 in CONVFUZZ_TEST_OLD_ONEDNN and CONVFUZZ_TEST_ONEDNN"
        )
    if "avx512_vnni" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs a CPU with VNNI")
    done = convfuzz("check", "--json", "--library", os.environ[variable], "--", WRONG_IN_3_11, cwd=tmp_path)
    assert done.returncode == status
    assert {record["case"] for record in done.records} == {
        "fwd x=1x1x32x64 w=1x1x2x4 stride=2,1 pad=0,1:2 dtype=i8 out=i32 layout=nhwc"
    }
    assert ("wrong" in {record["verdict"] for record in done.records}) == bool(status)


def test_a_verbose_log_gives_each_convolution_and_says_what_it_leaves_out(lines, warnings, output):
    grouped = "x=2x4x9x8 w=6x2x3x2 stride=2,1 pad=1,0 dilation=1,2 groups=2"
    transposed = "x=2x6x10x12 w=4x6x3x3 stride=2 pad=1"
    assert lines(output / "onednn-3.12-pytorch.log") == [
        f"fwd {grouped} fuse=bias",
        f"dgrad {grouped}",
        f"wgrad {grouped}",
        *(f"{op} x=2x4x5x6x7 w=8x4x2x3x1 layout=nhwc" for op in ("fwd", "dgrad", "wgrad")),
        f"dgrad {transposed} layout=nhwc",
        f"fwd {transposed}",
        f"wgrad {transposed}",
    ]
    assert len(warnings) == 2
    assert "line 8: The gradient of the bias" in warnings[0]
    assert "line 13: oneDNN ran this in a blocked" in warnings[1]


OLD_VERBOSE = (
    "dnnl_verbose,exec,cpu,convolution,jit:avx2,forward_inference,src_f32::blocked:acdb:f0 "
    "wei_f32::blocked:Acdb8a:f0 bia_f32::blocked:a:f0 dst_f32::blocked:acdb:f0,"
    "scratchpad_mode:user;post_ops:'sum:2;eltwise_relu;';,alg:convolution_direct,"
    "mb3_ic5oc8_ih6oh6kh1sh1dh0ph0_iw7ow7kw1sw1dw0pw0,0.5"
)


def test_an_older_verbose_line_is_read_too(lines):
    assert lines(OLD_VERBOSE) == ["fwd x=3x5x6x7 w=8x5x1x1 layout=nhwc beta=2 fuse=bias-relu"]


def test_the_sizes_of_a_wrapped_verbose_line_are_not_taken_for_a_problem(lines):
    with pytest.raises(InvalidCase, match="Line 1: oneDNN's line is cut short"):
        lines(OLD_VERBOSE.replace(",alg:", ",\nalg:"))


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_what_onednn_logs_reads_back_as_what_it_ran(lines, tmp_path):
    draw = random.Random(0).randint
    cases, script = [], ["import torch"]
    for _ in range(40):
        rank, groups = draw(2, 3), draw(1, 3)
        x = (draw(1, 3), groups * draw(1, 3), *(draw(7, 12) for _ in range(rank)))
        w = (groups * draw(1, 3), x[1] // groups, *(draw(1, 4) for _ in range(rank)))
        stride, dilation, pad = ([draw(least, least + 1) for _ in range(rank)] for least in (1, 1, 0))
        cases.append(Case("fwd", x, w, stride=stride, dilation=dilation, pad_before=pad, groups=groups))
        arguments = f"torch.ones{x}, torch.ones{w}, None, {pad}, {stride}, {dilation}, {groups}"
        script.append(f"torch.mkldnn_convolution({arguments})")
    log = tmp_path / "train.log"
    with log.open("wb") as file:
        settings = {**os.environ, "ONEDNN_VERBOSE": "2", "ONEDNN_VERBOSE_TIMESTAMP": "1"}
        subprocess.run([sys.executable, "-c", "\n".join(script)], env=settings, stdout=file, check=True)
    assert [Case.parse(line).replace(layout="nchw") for line in lines(log)] == cases
