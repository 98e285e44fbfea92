"""The table of published layers, and the cases that are drawn from it."""

from collections import Counter
from random import Random

import pytest

from convfuzz import Case
from convfuzz.case.features import BASIC, features_of
from convfuzz.errors import UserError
from convfuzz.generate.config import load_config, parse_config
from convfuzz.generate.layers.source import LayerSource
from convfuzz.generate.layers.table import layer_of, models


def drawn(text, count, on_gpu=True, **options):
    source, random = LayerSource(parse_config(text, "test").layers(on_gpu), **options), Random(1)
    return [source.draw(random) for _ in range(count)]


def test_the_table_has_a_hundred_models_of_many_kinds_and_each_layer_is_a_case():
    kinds = Counter(layers[0].kind for layers in models().values())
    assert kinds.total() >= 100
    assert all(
        kinds[kind] >= 5 for kind in ("vision", "segmentation", "video", "audio", "diffusion", "state-space")
    )
    for layers in models().values():
        for layer in layers[::4]:
            case = layer.case("fwd", 3)
            assert layer.work(3) == case.work
            assert layer.elements(3) == max(each.size for each in case.placements.values())


@pytest.mark.parametrize(
    ("line", "model", "name"),
    [
        (
            "wgrad x=8x64x55x55 w=16x64x1x1 dtype=f16 layout=nhwc",
            "torchvision/squeezenet1_1",
            "features.3.squeeze",
        ),
        (
            "wgrad x=23x192x35x35 w=32x192x1x1 dtype=bf16",
            "torchvision/inception_v3",
            "Mixed_5b.branch_pool.conv",
        ),
        (
            "fwd x=2x1536x2048 w=1536x1x4 pad=3 groups=1536 fuse=bias",
            "transformers/MambaModel",
            "layers.0.mixer.conv1d",
        ),
        (
            "dgrad x=2x256x128 w=512x256x8 stride=4 pad=2 fuse=bias",
            "transformers/SpeechT5HifiGan",
            "upsampler.0",
        ),
    ],
)
def test_a_case_names_its_layer(line, model, name):
    layer = layer_of(Case.parse(line))
    assert (layer.model, layer.name) == (model, name)


@pytest.mark.parametrize(
    "line",
    [
        "wgrad x=8x64x55x55 w=16x64x1x1 pad=1",
        "wgrad x=8x64x55x55 w=16x64x1x1 beta=1",
        "wgrad x=8x64x55x55 w=16x64x1x1 layout=chwn",
        "wgrad x=8000x64x55x55 w=16x64x1x1",
        "dgrad x=8x64x55x55 w=16x64x1x1 fuse=bias",
        "dgrad x=8x3x224x224 w=64x3x11x11 stride=4 pad=2",
    ],
)
def test_what_no_model_runs_is_no_layer(line):
    assert layer_of(Case.parse(line)) is None


def test_draws_are_layers_of_every_kind_with_partial_batches_and_seldom_repeat():
    cases, mix = drawn("[models]", 1000), load_config("models").layers(True)
    assert len({layer_of(case).kind for case in cases}) == 7
    assert len({case.replace(seed=0) for case in cases}) > 980
    assert 0.5 < sum(case.x[0].bit_count() > 1 for case in cases) / len(cases) < 0.9
    assert {case.dtype for case in cases} == {"f16", "bf16", "f32", "i8"}
    assert max(case.work for case in cases) <= mix.max_work


def test_a_target_gets_only_what_it_takes():
    cases = drawn("[models]", 40, on_gpu=False, takes=BASIC)
    assert {name for case in cases for name in features_of(case)} <= BASIC


def test_names_select_models_or_kinds():
    cases = drawn("[models]\nnames = ['SqueezeNet1_*', 'state-space']", 60)
    assert {layer_of(case).kind for case in cases} == {"vision", "state-space"}
    assert all(case.w[2:] in ((1, 1), (3, 3), (7, 7), (4,)) for case in cases)


@pytest.mark.parametrize(
    ("text", "share"),
    [("[random]", 0), ("[models]", 1), ("[random]\n[models]", 0.08), ("[models]\nshare = 0.5", 0.5)],
)
def test_layers_get_time_only_in_a_config_that_asks_for_them(text, share):
    assert parse_config(text, "test").layers(True).share == share


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[models]\nnames = 'resnet5O'", "Did you mean resnet50"),
        ("[models]\nnames = []", "models or kinds in quotes"),
        ("[models]\nnames = 3", "models or kinds in quotes"),
        ("[models.gpu]\nshare = 2", "models.gpu.share takes a share"),
        ("[models]\nfamily = 'tiny'", "no key of"),
        ("[models]\nmax_work = 16", "No layer of the config's"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, words):
    with pytest.raises(UserError, match=words):
        drawn(text, 1)
