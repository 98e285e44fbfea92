"""The published models whose layers `write_layers.py` records: how each is built, and what it is given."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import diffusers
import timm
import torch
import torchvision
import transformers

Shape = tuple[int, ...]


class Model(NamedTuple):
    name: str
    """As in torchvision/resnet50: its library, and the name by which that builds it."""
    kind: str
    batch: int
    """A large batch for one device."""
    inputs: Sequence[Shape]
    """The sizes of one example that people use, without its channels. The published one is first."""
    build: Callable[[], Any]
    call: Callable[[Any, Shape], object]
    """Runs it on one example of such a size."""


def squares(*sides: int) -> list[Shape]:
    return [(side, side) for side in sides]


def given(channels: int, part: str = "") -> Callable[[Any, Shape], object]:
    """Calls the model, or a part or a method of it, on an input with so many channels."""

    def call(model: Any, size: Shape) -> object:
        for name in filter(None, part.split(".")):
            model = getattr(model, name)
        return model(torch.empty(1, channels, *size))

    return call


def each_layer(model: Any, size: Shape) -> None:
    """For models whose convolutions keep the length, and whose other layers need real values."""
    for module in model.modules():
        if isinstance(module, torch.nn.Conv1d):
            module(torch.empty(1, module.in_channels, *size, requires_grad=True))


CLASSIFIERS = """
alexnet vgg16 squeezenet1_0 squeezenet1_1 resnet18 resnet50 wide_resnet50_2 resnext50_32x4d
resnext101_32x8d densenet121 mobilenet_v2 mobilenet_v3_small mobilenet_v3_large mnasnet1_0
shufflenet_v2_x0_5 shufflenet_v2_x1_0 efficientnet_b0 convnext_tiny convnext_base
"""
IMAGENET = squares(224, 176, 256, 288)
COCO = [(800, 1216), (800, 1088), (800, 1344), (608, 800)]
SCENES = [(520, 520), (513, 513), (480, 480), (512, 1024)]
# 10, 5, 15 and 7.3 seconds at 16 kHz.
SPEECH = [(160000,), (80000,), (240000,), (116800,)]
TOKENS = [(2048,), (512,), (1024,), (4096,)]


def _torchvision() -> Iterator[Model]:
    def model(name: str, kind: str, batch: int, inputs: Any, call: Any = None, **options: Any) -> Model:
        build = partial(torchvision.models.get_model, name, weights=None, **options)
        return Model(f"torchvision/{name}", kind, batch, inputs, build, call or given(3))

    for name in CLASSIFIERS.split():
        yield model(name, "vision", 128, IMAGENET)
    yield model("googlenet", "vision", 128, IMAGENET, init_weights=False)
    yield model("inception_v3", "vision", 64, squares(299, 224, 342), init_weights=False)
    for name, side in {"b1": 240, "b2": 288, "b3": 300, "b4": 380, "v2_s": 384, "v2_m": 480}.items():
        yield model(f"efficientnet_{name}", "vision", 64, squares(side, 224))
    for name in ("vit_b_16", "vit_b_32", "vit_l_16"):
        yield model(name, "vision", 128, squares(224, 384), given(3, "conv_proj"))
    yield model("swin_t", "vision", 128, squares(224, 256), given(3, "features.0"))

    for name in ("fcn_resnet50", "deeplabv3_resnet50"):
        yield model(name, "segmentation", 16, SCENES, weights_backbone=None, aux_loss=True)
    for name in ("deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large"):
        yield model(name, "segmentation", 32, SCENES, weights_backbone=None)

    def detect(model: Any, size: Shape) -> None:
        head = model.rpn.head if hasattr(model, "rpn") else model.head
        head(list(model.backbone(torch.empty(1, 3, *size)).values()))

    for name, batch, inputs in (
        ("fasterrcnn_resnet50_fpn", 8, COCO),
        ("fasterrcnn_mobilenet_v3_large_fpn", 16, COCO),
        ("retinanet_resnet50_fpn", 8, COCO),
        ("fcos_resnet50_fpn", 8, COCO),
        ("ssd300_vgg16", 32, squares(300)),
        ("ssdlite320_mobilenet_v3_large", 64, squares(320)),
    ):
        yield model(name, "detection", batch, inputs, detect, weights_backbone=None)

    clips = [(16, 112, 112), (8, 112, 112), (32, 112, 112)]
    for name in ("r3d_18", "mc3_18", "r2plus1d_18"):
        yield model(name, "video", 32, clips)
    yield model("s3d", "video", 16, [(16, 224, 224), (32, 224, 224)])
    yield model("swin3d_t", "video", 16, [(32, 224, 224), (16, 224, 224)], given(3, "patch_embed"))

    def flow(model: Any, size: Shape) -> None:
        model(torch.empty(1, 3, *size), torch.empty(1, 3, *size), num_flow_updates=1)

    for name in ("raft_small", "raft_large"):
        yield model(name, "video", 12, [(368, 496), (400, 720), (288, 960)], flow)


def _timm() -> Iterator[Model]:
    for name, sides in {
        "regnetx_002": (224, 288),
        "regnety_016": (224, 288),
        "resnet50d": (224, 160),
        "seresnext26d_32x4d": (224, 288),
        "resnest50d": (224, 256),
        "res2net50_26w_4s": (224, 256),
        "resnetv2_50x1_bit": (448, 224),
        "nfnet_l0": (224, 288),
        "xception41": (299, 224),
        "legacy_xception": (299, 224),
        "inception_v4": (299,),
        "inception_resnet_v2": (299,),
        "tf_efficientnet_lite0": (224,),
        "tf_efficientnetv2_b0": (192, 224),
        "mixnet_s": (224,),
        "mobilenetv1_100": (224, 192, 160),
        "mobilenetv4_conv_small": (224, 256),
        "mobileone_s0": (224,),
        "ghostnet_100": (224,),
        "lcnet_100": (224,),
        "rexnet_100": (224,),
        "repvgg_a0": (224,),
        "cspdarknet53": (256, 416, 608),
        "dla34": (224, 512),
        "dpn68": (224,),
        "ese_vovnet19b_dw": (224, 288),
        "hrnet_w18_small": (224, 512),
        "convnextv2_atto": (224, 288),
        "convmixer_768_32": (224,),
        "inception_next_tiny": (224,),
        "fasternet_t0": (224,),
        "edgenext_small": (256, 320),
        "mobilevit_s": (256,),
        "fastvit_t8": (256,),
        "efficientvit_b0": (224, 288),
        "poolformer_s12": (224,),
        "pvt_v2_b0": (224, 512),
        "focalnet_tiny_lrf": (224,),
        "coatnet_0_rw_224": (224,),
        "mambaout_tiny": (224, 288),
    }.items():
        yield Model(
            f"timm/{name}", "vision", 128, squares(*sides), partial(timm.create_model, name), given(3)
        )
    # Segmenters dilate the last stages of their backbones, in place of striding.
    for name in ("resnext50_32x4d", "regnetx_002", "regnety_016", "xception41", "mobilenetv2_100"):
        build = partial(timm.create_model, name, output_stride=8)
        inputs = [(512, 512), (513, 513), (769, 769)]
        yield Model(f"timm/{name}(output_stride=8)", "segmentation", 16, inputs, build, given(3))


def _transformers() -> Iterator[Model]:
    def model(name: str, kind: str, batch: int, inputs: Any, call: Any, **options: Any) -> Model:
        """Each class's default configuration is that of a published checkpoint."""

        def build() -> Any:
            architecture = getattr(transformers, name)
            return architecture(architecture.config_class(**options))

        return Model(f"transformers/{name}", kind, batch, inputs, build, call)

    for name in (
        "SegformerForSemanticSegmentation",
        "UperNetForSemanticSegmentation",
        "MobileNetV2ForSemanticSegmentation",
        "MobileViTForSemanticSegmentation",
    ):
        yield model(name, "segmentation", 16, [(512, 512), (640, 640), (512, 1024)], given(3))
    yield model("DPTForDepthEstimation", "segmentation", 16, squares(384), given(3))
    yield model("GLPNForDepthEstimation", "segmentation", 12, [(480, 640), (352, 704)], given(3))
    yield model("Swin2SRForImageSuperResolution", "vision", 32, squares(64, 48), given(3))
    yield model("CLIPVisionModel", "vision", 256, squares(224), given(3))
    yield model("Dinov2Model", "vision", 64, squares(224, 518, 98), given(3, "embeddings.patch_embeddings"))
    tubes = given(3, "embeddings.patch_embeddings.projection")
    yield model("VideoMAEModel", "video", 32, [(16, 224, 224), (32, 224, 224)], tubes)

    def listen(model: Any, size: Shape) -> None:
        model(torch.empty(1, *size))

    for name in ("Wav2Vec2Model", "SEWModel", "Data2VecAudioModel", "Wav2Vec2ConformerModel"):
        yield model(name, "audio", 16, SPEECH, listen, num_hidden_layers=1)
    yield model("WhisperModel", "audio", 32, [(3000,)], given(80, "encoder"))
    yield model("Speech2TextModel", "audio", 64, [(1000,), (730,), (1500,)], _frames(80, "encoder.conv"))
    spectrogram = given(1, "embeddings.patch_embeddings.projection")
    yield model("ASTModel", "audio", 48, [(128, 1024), (128, 512)], spectrogram)
    yield model("SpeechT5HifiGan", "audio", 16, [(32,), (200,), (625,)], _frames(80))

    def code(model: Any, size: Shape) -> None:
        model.decoder(model.encoder(torch.empty(1, 1, *size)))

    yield model("DacModel", "audio", 24, [(16896,), (44032,)], code)

    for name in ("MambaModel", "Mamba2Model", "FalconMambaModel", "JambaModel", "BambaModel"):
        yield model(name, "state-space", 16, TOKENS, each_layer, num_hidden_layers=1)
    for name in ("RecurrentGemmaModel", "Qwen3NextModel"):
        yield model(name, "state-space", 16, TOKENS, each_layer, num_hidden_layers=1)


def _frames(features: int, part: str = "") -> Callable[[Any, Shape], object]:
    return lambda model, size: model.get_submodule(part)(torch.empty(1, *size, features))


def _diffusers() -> Iterator[Model]:
    def model(name: str, batch: int, inputs: Any, call: Any, **options: Any) -> Model:
        build = partial(getattr(diffusers, name), **options)
        return Model(f"diffusers/{name}", "diffusion", batch, inputs, build, call)

    def denoise(model: Any, size: Shape) -> None:
        text = [torch.empty(1, 77, width)] if (width := model.config.get("cross_attention_dim")) else []
        model(torch.empty(1, model.config.in_channels, *size), torch.empty(1), *text)

    def code(channels: int) -> Callable[[Any, Shape], object]:
        return lambda model, size: model.decode(model.encode(torch.empty(1, channels, *size))[0].mode())

    latents = [(64, 64), (96, 96), (64, 96), (72, 56)]
    yield model("UNet2DModel", 32, squares(64, 32, 128), denoise)
    # These two have the widths of Stable Diffusion 1.
    yield model("UNet2DConditionModel", 16, latents, denoise)
    yield model(
        "AutoencoderKL",
        8,
        [(512, 512), (256, 256), (576, 448)],
        code(3),
        block_out_channels=(128, 256, 512, 512),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=2,
    )
    yield model("AutoencoderTiny", 16, [(512, 512), (256, 256), (576, 448)], given(3, "encoder"))
    yield model("AutoencoderKLCogVideoX", 2, [(9, 256, 256), (9, 480, 720)], given(3, "encoder"))
    yield model("AutoencoderKLLTXVideo", 4, [(9, 256, 256), (25, 512, 704)], given(3, "encoder"))
    yield model("AutoencoderOobleck", 8, [(65536,), (131072,)], code(2))
    yield model("DiTTransformer2DModel", 64, squares(32, 64), given(4, "pos_embed.proj"))


def models() -> list[Model]:
    return [*_torchvision(), *_timm(), *_transformers(), *_diffusers()]
