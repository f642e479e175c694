"""Each layer beside its PyTorch form. After a change here, run make_fixtures.py."""

import torch
import torch.nn.functional as F
from reference import Case, Layers, noise, randomize
from torch import nn

# Each of these runs on noise, and on the values where functions have corners or overflow.
POINTWISE = [
    ("relu", F.relu),
    ("leaky_relu", F.leaky_relu),
    ("leaky_relu: {slope: 0.3}", nn.LeakyReLU(0.3)),
    ("elu", F.elu),
    ("elu: {alpha: 0.6}", nn.ELU(0.6)),
    ("silu", F.silu),
    ("gelu", F.gelu),
    ("gelu: {approximate: tanh}", nn.GELU("tanh")),
    ("sigmoid", torch.sigmoid),
    ("tanh", torch.tanh),
    ("hard_sigmoid", F.hardsigmoid),
    ("hard_swish", F.hardswish),
    ("softplus", F.softplus),
    ("scale: {by: -0.5}", lambda x: -0.5 * x),
    ("scale: {by: 0.5, plus: 2}", lambda x: 0.5 * x + 2),
    ("clamp: {min: -0.5, max: 1}", lambda x: x.clamp(-0.5, 1)),
    ("clamp: {max: 0}", lambda x: x.clamp(max=0)),
    ("dropout: {p: 0}", nn.Dropout(0)),
]
CORNERS = [-100, -20, -6, -3, -1, -0.5, -1e-4, 0, 1e-4, 0.5, 1, 3, 6, 20, 100]


def padded(module, *pads):
    module.register_forward_pre_hook(lambda _, inputs: F.pad(inputs[0], pads))
    return module


def resized(**named):
    return lambda x, like: F.interpolate(x, like.shape[2:], **named)


def shuffled(x):
    n, c, d, h, w = x.shape
    blocks = x.reshape(n, c // 4, 2, 1, 2, d, h, w).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return blocks.reshape(n, c // 4, 2 * d, h, 2 * w)


POOL = ("max_pool: {kernel: 2}", nn.MaxPool2d(2))
MEAN = ("global_avg_pool", lambda x: x.mean((2, 3)))
FLATTEN = ("flatten", nn.Flatten())

# For each input shape, layers or lists of layers. They follow a 1 x 1 convolution named `stem`.
# fmt: off
LAYERS = {
    (2, 4, 11): [
        ("conv: {channels: 3, kernel: 4, stride: 3}", padded(nn.Conv1d(4, 3, 4, 3), 1, 2)),
        ("conv_transpose: {channels: 2, kernel: 2, stride: 3}", nn.ConvTranspose1d(4, 2, 2, 3)),
        ("max_pool: {kernel: 3, stride: 2}", nn.MaxPool1d(3, 2)),
        ("avg_pool: {kernel: 3, ceil: true}", nn.AvgPool1d(3, ceil_mode=True)),
        ("batch_norm", nn.BatchNorm1d(4)),
        ("instance_norm", nn.InstanceNorm1d(4, affine=True)),
        ("upsample: {scale: 2.5, mode: linear}", nn.Upsample(None, 2.5, "linear")),
        ("pad: {before: 10, after: 3, mode: reflect}", nn.ReflectionPad1d((10, 3))),
    ],
    (2, 4, 5, 7): [
        ("conv: {channels: 3, kernel: 3}", nn.Conv2d(4, 3, 3, padding=1)),
        ("conv: {channels: 3, kernel: [2, 4]}", nn.Conv2d(4, 3, (2, 4), padding="same")),
        ("conv: {channels: 3, kernel: 3, padding: valid, bias: false}",
         nn.Conv2d(4, 3, 3, bias=False)),
        ("conv: {channels: 3, kernel: 3, stride: 2, padding: [0, 3]}",
         nn.Conv2d(4, 3, 3, 2, (0, 3))),
        ("conv: {channels: 3, kernel: 1, stride: [2, 3]}", nn.Conv2d(4, 3, 1, (2, 3))),
        ("conv: {channels: 6, kernel: 3, dilation: [2, 3], groups: 2}",
         nn.Conv2d(4, 6, 3, 1, "same", (2, 3), 2)),
        ("conv: {channels: 4, kernel: 5, stride: 2, groups: 4}",
         nn.Conv2d(4, 4, 5, 2, 2, groups=4)),
        ("conv_transpose: {channels: 1, kernel: 2, stride: 2, bias: false}",
         nn.ConvTranspose2d(4, 1, 2, 2, bias=False)),
        ("conv_transpose: {channels: 1, kernel: 3, stride: 2, padding: 1, output_padding: [1, 0]}",
         nn.ConvTranspose2d(4, 1, 3, 2, 1, (1, 0))),
        ("conv_transpose: {channels: 2, kernel: 3, dilation: 2, groups: 2, padding: same}",
         nn.ConvTranspose2d(4, 2, 3, 1, 2, dilation=2, groups=2)),
        [FLATTEN, ("dense: {channels: 3}", nn.Linear(140, 3))],
        [MEAN, ("dense: {channels: 3, bias: false}", nn.Linear(4, 3, False))],
        POOL,
        ("max_pool: {kernel: 3, stride: 2, padding: 1}", nn.MaxPool2d(3, 2, 1)),
        ("max_pool: {kernel: 2, ceil: true}", nn.MaxPool2d(2, ceil_mode=True)),
        ("max_pool: {kernel: 2, padding: 1, ceil: true}", nn.MaxPool2d(2, 2, 1, ceil_mode=True)),
        ("max_pool: {kernel: 2, stride: 1, dilation: 2}", nn.MaxPool2d(2, 1, dilation=2)),
        [("clamp: {max: 0}", lambda x: x.clamp(max=0)),
         ("max_pool: {kernel: 3, stride: 1, padding: same}", nn.MaxPool2d(3, 1, 1))],
        ("avg_pool: {kernel: [2, 3]}", nn.AvgPool2d((2, 3))),
        ("avg_pool: {kernel: 3, stride: 1, padding: same}", nn.AvgPool2d(3, 1, 1)),
        ("avg_pool: {kernel: 4, stride: 2, padding: 1, ceil: true}", nn.AvgPool2d(4, 2, 1, True)),
        ("avg_pool: {kernel: 3, stride: 2, padding: 1, count_padding: false}",
         nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
        MEAN,
        ("global_max_pool", lambda x: x.amax((2, 3))),
        ("batch_norm", nn.BatchNorm2d(4)),
        ("batch_norm: {eps: 0.1, momentum: 0.4, affine: false}",
         nn.BatchNorm2d(4, 0.1, 0.4, affine=False)),
        [MEAN, ("batch_norm: {eps: 0.1}", nn.BatchNorm1d(4, 0.1))],
        ("instance_norm", nn.InstanceNorm2d(4, affine=True)),
        ("instance_norm: {eps: 0.1, affine: false}", nn.InstanceNorm2d(4, 0.1)),
        ("group_norm: {groups: 2}", nn.GroupNorm(2, 4)),
        ("group_norm: {groups: 1, eps: 0.1, affine: false}", nn.GroupNorm(1, 4, 0.1, False)),
        ("prelu", nn.PReLU(4)),
        [MEAN, ("prelu", nn.PReLU(4))],
        ("softmax", nn.Softmax(1)),
        [FLATTEN, ("softmax", nn.Softmax(1))],
        [FLATTEN, ("tanh", torch.tanh)],
        ("add: {from: [stem, input, stem]}", lambda a, b, c: a + b + c),
        ("mul: {from: [stem, input]}", torch.mul),
        [MEAN, ("add: {from: [global_avg_pool1, stem]}", lambda a, b: a[..., None, None] + b)],
        [MEAN, ("mul: {from: [stem, global_avg_pool1]}", lambda a, b: a * b[..., None, None])],
        [POOL, ("upsample: {like: input}", resized())],
        [POOL, ("upsample: {like: input, mode: linear}", resized(mode="bilinear"))],
        [POOL, ("upsample: {like: input, mode: linear, align_corners: true}",
                resized(mode="bilinear", align_corners=True))],
        ("upsample: {scale: 0.6, mode: linear}", nn.Upsample(None, 0.6, "bilinear")),
        ("pad: {before: [1, -2], after: [-1, 3]}", nn.ZeroPad2d((-2, 3, 1, -1))),
        [POOL, ("pad: {like: input}", lambda x, _: F.pad(x, (2, 2, 1, 2)))],
        [POOL, ("pad: {from: stem, like: max_pool1}", lambda x, _: x[..., 1:3, 2:5])],
    ],
    (2, 4, 2, 3): [
        ("concat: {from: [stem, input, stem]}", lambda *parts: torch.cat(parts, 1)),
        ("upsample: {scale: [2, 3]}", nn.Upsample(None, (2, 3))),
        ("upsample: {scale: 1.7}", nn.Upsample(None, 1.7)),
        ("upsample: {scale: 2, mode: linear}", nn.Upsample(None, 2, "bilinear")),
        ("upsample: {scale: 2.5, mode: linear, align_corners: true}",
         nn.Upsample(None, 2.5, "bilinear", True)),
        ("pixel_shuffle: {scale: 2}", nn.PixelShuffle(2)),
        ("pad: {before: [1, 2], after: 1, mode: reflect}", nn.ReflectionPad2d((2, 1, 1, 1))),
        ("pad: {before: 3, after: [0, -1], mode: replicate}", nn.ReplicationPad2d((3, -1, 3, 0))),
        ("pad: {before: 2, after: [1, 3], mode: circular}", nn.CircularPad2d((2, 3, 2, 1))),
    ],
    (2, 2, 4, 6): [
        ("pixel_unshuffle: {scale: 2}", nn.PixelUnshuffle(2)),
    ],
    (2, 4, 3, 2, 4): [
        ("conv: {channels: 2, kernel: 3, stride: 2}", nn.Conv3d(4, 2, 3, 2, 1)),
        ("conv_transpose: {channels: 1, kernel: 2, stride: [2, 1, 2]}",
         nn.ConvTranspose3d(4, 1, 2, (2, 1, 2))),
        ("max_pool: {kernel: 2, ceil: true}", nn.MaxPool3d(2, ceil_mode=True)),
        ("avg_pool: {kernel: 2, stride: 1}", nn.AvgPool3d(2, 1)),
        ("batch_norm", nn.BatchNorm3d(4)),
        ("instance_norm", nn.InstanceNorm3d(4, affine=True)),
        ("group_norm: {groups: 2}", nn.GroupNorm(2, 4)),
        ("upsample: {scale: [2, 1.5, 0.5], mode: linear}",
         nn.Upsample(None, (2, 1.5, 0.5), "trilinear")),
        ("pixel_shuffle: {scale: [2, 1, 2]}", shuffled),
        ("pad: {before: [1, 0, 0], after: [0, 1, 0], mode: circular}",
         nn.CircularPad3d((0, 0, 0, 1, 1, 0))),
        FLATTEN,
    ],
}
# fmt: on


def behind_stem(rows, shape):
    """One step of SGD at a rate of 1 moves each weight by its gradient. The gradients of the stem
    show that of the layer's input."""
    rows = rows if isinstance(rows, list) else [rows]
    channels, dims = shape[1], len(shape) - 2
    convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dims - 1](channels, channels, 1)
    stem = (f"conv: {{name: stem, channels: {channels}, kernel: 1}}", convolution)
    name = f"{', '.join(text for text, _ in rows)} on {list(shape)}"
    return Case(name, randomize(Layers([stem, *rows])), noise(shape))


def at_corners(row):
    """Each value has a channel to itself, whose stem starts as the identity."""
    count = len(CORNERS)
    stem = nn.Conv1d(count, count, 1, groups=count)
    nn.init.ones_(stem.weight)
    nn.init.zeros_(stem.bias)
    network = Layers([(f"conv: {{channels: {count}, kernel: 1, groups: {count}}}", stem), row])
    inputs = torch.tensor(CORNERS).reshape(1, count, 1)
    far_below = lambda shape: torch.full(shape, -1000.0)  # noqa: E731
    return Case(f"{row[0]} at its corners", network, inputs, [("l1", F.l1_loss)], far_below)


CASES = [
    *(behind_stem(row, (2, 4, 2, 3)) for row in POINTWISE),
    *map(at_corners, POINTWISE),
    *(behind_stem(rows, shape) for shape, group in LAYERS.items() for rows in group),
]
