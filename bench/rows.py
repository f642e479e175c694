"""The work that is timed: networks as convdist's layer lists, with their batches and shapes."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

Layer = str | dict[str, Any]
EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@dataclass(frozen=True)
class Row:
    name: str
    command: str  # train, eval or predict
    layers: list[Layer]
    loss: str
    batch: int
    shape: list[int]  # of one sample: channels, then the spatial axes
    headline: bool = True  # counts in the geometric mean


def example(name: str) -> list[Layer]:
    return yaml.safe_load((EXAMPLES / name / "train.yaml").read_text())["model"]["layers"]


def conv(channels: int, kernel: int, **options: Any) -> Layer:
    return {"conv": {"channels": channels, "kernel": kernel, **options}}


def unet(widths: list[int], classes: int) -> list[Layer]:
    def block(name: str, width: int) -> Layer:
        layers = [conv(width, 3, bias=False), "instance_norm", "relu"]
        return {"repeat": {"name": name, "times": 2, "layers": layers}}

    layers: list[Layer] = []
    for level, width in enumerate(widths[:-1]):
        layers += [block(f"down{level}", width), {"max_pool": {"kernel": 2}}]
    layers.append(block("bottom", widths[-1]))
    for level, width in reversed(list(enumerate(widths[:-1]))):
        rise = {"name": f"rise{level}", "channels": width, "kernel": 2, "stride": 2}
        joined = {"from": [f"rise{level}", f"down{level}"]}
        layers += [{"conv_transpose": rise}, {"concat": joined}, block(f"up{level}", width)]
    return [*layers, conv(classes, 1)]


def cases() -> list[Row]:
    small, deep, wide = example("fashion"), example("restoration"), example("wide_kernels")
    return [
        Row("A-eval", "eval", small, "cross_entropy", 256, [1, 28, 28]),
        Row("A-train", "train", small, "cross_entropy", 50, [1, 28, 28]),
        Row("A-100x60", "train", small, "cross_entropy", 100, [1, 100, 60]),
        Row("B-predict", "predict", deep, "mse", 1, [1, 512, 512]),
        Row("B-train", "train", deep, "mse", 32, [1, 41, 41]),
        Row("U-Net", "train", unet([32, 64, 128], 4), "cross_entropy", 1, [1, 64, 64, 64]),
        Row("ResNet-50", "train", example("resnet50"), "cross_entropy", 16, [3, 224, 224]),
        Row("wide-train", "train", wide, "mse", 4, [1, 41, 41], headline=False),
        Row("wide-predict", "predict", wide, "mse", 1, [1, 256, 256], headline=False),
    ]


def fresh(seed: int) -> list[Row]:
    """One network of each family, with sizes that nobody tuned on."""
    dice = random.Random(seed)

    def width() -> int:
        return dice.choice([24, 40, 48, 56, 80])

    def odd(low: int, high: int, axes: int) -> list[int]:
        return [dice.randrange(low, high) | 1 for _ in range(axes)]

    def normed(*layers: Layer) -> list[Layer]:
        return [part for layer in layers for part in (layer, "batch_norm", "relu")]

    def row(name: str, command: str, body: list[Layer], batch: int, shape: list[int]) -> Row:
        if command == "predict":
            return Row(name, command, [*body, conv(shape[0], 3)], "mse", batch, shape)
        head: list[Layer] = ["global_avg_pool", {"dense": {"channels": 10}}]
        return Row(name, command, body + head, "cross_entropy", batch, shape)

    def plain(count: int, kernels: list[int]) -> list[Layer]:
        return [
            part for _ in range(count) for part in (conv(width(), dice.choice(kernels)), "relu")
        ]

    strided = normed(*(conv(width() << i // 2, 3, stride=2 - i % 2, bias=False) for i in range(6)))
    separable = normed(conv(width(), 3, stride=2, bias=False))
    for stride in (1, 2, 1):
        inner = 4 * width()
        spatial = conv(inner, dice.choice([3, 5]), stride=stride, groups=inner, bias=False)
        separable += normed(conv(inner, 1, bias=False), spatial, conv(width(), 1, bias=False))
    return [
        row("plain", "train", plain(5, [3, 3, 5]), dice.randrange(5, 20), [3, *odd(45, 110, 2)]),
        row("image", "predict", plain(6, [3, 3, 5]), 1, [3, *odd(250, 450, 2)]),
        row("strided", "train", strided, dice.randrange(9, 30), [3, *odd(90, 170, 2)]),
        row("depthwise", "train", separable, dice.randrange(9, 30), [3, *odd(70, 130, 2)]),
        row(
            "1-D", "train", plain(5, [3, 5, 7, 9]), dice.randrange(9, 30), [2, *odd(2000, 6000, 1)]
        ),
        row("3-D", "train", plain(4, [3]), 2, [1, *odd(21, 45, 3)]),
    ]


def without_dropout(layers: list[Layer]) -> list[Layer]:
    """Two programs draw different masks, so results are compared without them."""
    return [layer for layer in layers if layer != "dropout" and "dropout" not in layer]
