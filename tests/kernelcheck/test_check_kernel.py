"""`check_kernel` on the CPU: what it finds, what it learns, and what it lets pass."""

import ctypes
import re

import pytest

from convfuzz import assert_convolution, check_kernel, declare
from convfuzz.errors import UserError

torch = pytest.importorskip("torch")
F = torch.nn.functional
from kernelcheck import styles, torch_style  # noqa: E402


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def takes(summary):
    return set(re.search("It takes: (.*)", summary)[1].split())


@pytest.mark.parametrize(
    ("name", "smallest"),
    [
        ("loses_a_column", "fwd x=1x1x1x33 w=1x1x1x1\n"),
        ("MyConv", "fwd x=1x1x1x33 w=1x1x1x1\n"),
        ("causal_conv1d", "fwd x=1x1x129 w=1x1x2 pad=1:0\n"),
    ],
)
def test_one_line_finds_a_fault_at_the_edge_of_a_tile_or_a_chunk(name, smallest):
    with pytest.raises(AssertionError, match=f"^wrong: {smallest}"):
        check_kernel(getattr(torch_style, name))


def test_a_sound_kernel_passes_with_its_gradients_and_hears_what_was_left_out():
    summary = check_kernel(torch_style.sound, cases=100)
    assert re.match(r"100 of 100 cases are right on the CPU \(\d+ fwd, \d+ dgrad, \d+ wgrad\)", summary)
    assert takes(summary) >= {"rank=2", "dtype=f32", "groups=1", "pad=symmetric,same"}
    assert "torch_style.py, line 8" in summary and "32-bit indices went untested" in summary


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("half_only", "dtype=f16,bf16 dilation=1 pad=symmetric"),
        ("channels_last_only", "layout=nhwc channels=8,16,.. groups=1 xgap=0"),
        ("im2col", "rank=2 fuse=none square=stride,pad"),
        ("same_3x3", "op=fwd filter=3 pad=half"),
        ("depthwise", "channels=1 filters=1 filter=1,3,.. pad=half,same"),
        ("dense_or_depthwise", "rank=1 groups=1,depthwise"),
        ("short_conv", "channels=1 filter=2..4 pad=causal layout=nchw,nhwc"),
        ("shifts", "rank=1 channels=1 pad=causal"),
        ("upsample", "op=dgrad,fwd,wgrad output_padding=0"),
        ("forwards", "rank=3 pad=symmetric,same"),
        ("Differentiable", "op=fwd,dgrad,wgrad rank=1"),
        ("operator", "op=fwd filter=1"),
        ("CausalConv1d", "rank=1 pad=causal"),
        ("fused_up", "op=dgrad,fwd,wgrad rank=2"),
        ("stated", "channels=4,8,.. filter=3"),
        ("conv_transpose3d", "op=dgrad,fwd,wgrad rank=3"),
    ],
)
def test_a_sound_kernel_of_any_style_passes_and_its_limits_are_learned(name, words):
    assert takes(check_kernel(getattr(styles, name), cases=25)) >= set(words.split())


def test_what_was_learned_can_be_stated_as_it_is_printed():
    learned = takes(check_kernel(styles.channels_last_only, cases=1))
    stated = declare(takes=learned)(
        lambda input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1: styles.channels_last_only(
            input, weight, bias, stride, padding, dilation, groups
        )
    )
    summary = check_kernel(stated, cases=1)
    assert takes(summary) == learned and "Beyond" not in summary


def with_a_flaw(flaw):
    """A 1-D kernel that gives its input and its right result to `flaw`, which may return another result."""

    @declare(takes="rank=1 dtype=f32 op=fwd groups=1 dilation=1")
    def kernel(x, weight, bias=None, stride=1, padding=0):
        y = F.conv1d(x, weight, bias, stride, padding)
        return y if (flawed := flaw(x, y)) is None else flawed

    return kernel


def write_past(tensor):
    ctypes.memset(tensor.data_ptr() + tensor.untyped_storage().nbytes(), 0, 4)


def all_but_the_last(y):
    out = torch.empty_like(y)
    out[..., :-1] = y[..., :-1]
    return out


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("flaw", "said"),
    [
        (lambda x, y: all_but_the_last(y), "^unwritten"),
        (lambda x, y: y + 0 * x.new_empty(3).sum(), "^wrong.*is nan"),
        (
            lambda x, y: write_past(torch.zeros(5)),
            "^out-of-bounds.*past the end of a tensor that it allocated",
        ),
        (lambda x, y: write_past(x), "^out-of-bounds.*past the end of x"),
        (lambda x, y: x.mul_(2).new_zeros(()) + y, "^input-changed"),
        (lambda x, y: y[..., 1:], r"^error.*has the shape"),
        (lambda x, y: y.half().float(), "^imprecise.*declare"),
        (
            lambda x, y: y.view(7, 7, 7) if x.shape[1] == 1 else y,
            r"^error: fwd x=1x1x1 .*is invalid for input",
        ),
        (lambda x, y: torch.einsum("i->j", y) if x.shape[2] > 40 else y, "^error: fwd x=1x1x41 .*einsum"),
        (lambda x, y: fail(RuntimeError("lost")) if x.shape[2] % 32 == 31 else y, "^error: fwd x=1x1x31 "),
        (lambda x, y: fail(ValueError("CUDA error: too many resources")) if x.shape[0] > 2 else y, "^error"),
        (lambda x, y: y + 1 // (y.shape[2] + 2 > x.shape[2] // 2) * 0, "^error.*ZeroDivisionError"),
    ],
)
def test_each_kind_of_fault_is_found(flaw, said):
    with pytest.raises(AssertionError, match=f"(?s){said}"):
        check_kernel(with_a_flaw(flaw))


@pytest.mark.parametrize(
    "error",
    [ValueError("no"), NotImplementedError(), AssertionError(), RuntimeError("the length must differ")],
)
def test_a_refusal_that_no_limit_describes_is_no_fault(error):
    kernel = with_a_flaw(lambda x, y: fail(error) if y.numel() % 5 == 0 else y)
    assert re.search(r"Not checked: \d+ cases, \d+ of them as unsupported", check_kernel(kernel, cases=30))


def test_an_accident_on_every_case_with_an_argument_that_it_names_is_a_fault():
    def adds_the_bias_unshaped(x, weight, bias=None):
        return F.conv1d(x, weight) if bias is None else F.conv1d(x, weight) + bias.view(1, 1, 1, -1, 5)

    with pytest.raises(AssertionError, match=r"^error: .* fuse=bias"):
        check_kernel(adds_the_bias_unshaped)


@pytest.mark.parametrize(
    ("place", "flaw", "said"),
    [
        (0, lambda dx: dx.flip(2), "^wrong: dgrad"),
        (1, lambda dw: 2 * dw, "^wrong: wgrad"),
        (2, lambda db: db if db is None else db + 1, "bias's gradient is wrong"),
        (1, lambda dw: dw[0], "^error.*invalid gradient"),
    ],
)
def test_each_gradient_is_checked(place, flaw, said):
    class Flawed(styles.Differentiable):
        @staticmethod
        def backward(ctx, dy):
            gradients = list(styles.Differentiable.backward(ctx, dy))
            return (*gradients[:place], flaw(gradients[place]), *gradients[place + 1 :])

    with pytest.raises(AssertionError, match=f"(?s){said}"):
        check_kernel(Flawed.apply)


def test_same_padding_is_given_as_a_word_too():
    def pads_the_other_side(x, weight, bias=None, stride=1, padding=0):
        if padding != "same":
            return F.conv1d(x, weight, bias, stride, padding)
        return F.conv1d(F.pad(x, (weight.shape[2] // 2, (weight.shape[2] - 1) // 2)), weight, bias)

    with pytest.raises(AssertionError, match=r"w=1x1x2 pad=0:1 plan=conv/padding=same"):
        check_kernel(pads_the_other_side)


@pytest.mark.slow
def test_a_compiled_kernel_stays_compiled_after_a_refusal_and_many_shapes():
    @torch.compile(backend="eager", dynamic=False)
    def compiled(x, weight, padding=0, groups=1):
        assert x.dim() == 3
        return F.conv1d(x, weight, None, 1, padding, 1, groups) + (not torch.compiler.is_compiling())

    assert assert_convolution(compiled, "fwd x=1x1x3x3 w=1x1x1x1") == "unsupported"
    assert {assert_convolution(compiled, f"fwd x=1x1x{size} w=1x1x1") for size in range(1, 12)} == {"pass"}


def test_it_fails_if_too_little_was_checked():
    with pytest.raises(AssertionError, match=r"(?s)Too little was checked: fewer than half.*one in five"):
        check_kernel(
            with_a_flaw(lambda x, y: fail(ValueError("one in five")) if y.sum() % 5 else y), cases=40
        )
    only_cuda = declare(takes="rank=1 dtype=f32 layout=nchw")(lambda x, weight: x.no_such_device())
    with pytest.raises(AssertionError, match=r"(?s)Too little was checked: no case ran.*no_such_device"):
        check_kernel(only_cuda)


def test_one_case_of_a_rank_that_a_kernel_stumbles_over_is_no_fault():
    assert assert_convolution(styles.upsample, "dgrad x=1x2x5 w=3x2x2") == "unsupported"


def test_it_leaves_pytorchs_switches_as_they_were():
    before = torch.get_num_threads(), torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled
    assert assert_convolution(F.conv1d, "wgrad x=2x3x9 w=4x3x2 threads=3") == "pass"
    assert (torch.get_num_threads(), torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled) == before


@pytest.mark.parametrize(
    ("kernel", "said"),
    [(torch.nn.Conv1d(1, 1, 1), "Give its class"), (lambda x, weight, out: None, "parameter out is none of")],
)
def test_what_cannot_be_called_as_a_convolution_is_refused_with_the_cause(kernel, said):
    with pytest.raises(UserError, match=said):
        check_kernel(kernel)
