"""Each loss, optimiser and schedule beside its PyTorch form, and whole networks."""

from functools import partial

import torch
import torch.nn.functional as F
from reference import Case, Layers, generator, noise, randomize
from torch import nn, optim
from torch.optim import lr_scheduler

IGNORED = 255


def classes(shape, groups=1, ignored=False):
    size = (shape[0], *([groups] if groups > 1 else []), *shape[2:])
    labels = torch.randint(shape[1] // groups + ignored, size, generator=generator(size))
    return labels.masked_fill(labels == shape[1] // groups, IGNORED)


def probabilities(shape):
    return torch.rand(shape, generator=generator(list(shape)))


def dice(scores, labels, first=0):
    counted = (labels != IGNORED).unsqueeze(1)
    truth = F.one_hot(labels % IGNORED, scores.shape[1]).movedim(-1, 1) * counted
    predicted, axes = scores.softmax(1) * counted, [0, *range(2, scores.dim())]
    each = (2 * (predicted * truth).sum(axes) + 1e-5) / ((predicted + truth).sum(axes) + 1e-5)
    return 1 - each[first:].mean()


def overlaps(masks):
    return [2 * int((a & b).sum()) / int(a.sum() + b.sum()) for a, b in masks]


def class_metrics(scores, labels):
    chosen, truth = scores.argmax(1)[labels != IGNORED], labels[labels != IGNORED]
    figures = {"accuracy": (chosen == truth).double().mean().item()}
    if scores.dim() > 2:
        figures["dice"] = overlaps((chosen == k, truth == k) for k in range(scores.shape[1]))
    return figures


def binary_metrics(logits, targets):
    chosen, truth = logits > 0, targets > 0.5
    figures = {"accuracy": (chosen == truth).double().mean().item()}
    if logits.dim() > 2:
        figures["dice"] = overlaps(zip(chosen.unbind(1), truth.unbind(1), strict=True))
    return figures


def weighted(scores, labels):
    weights = torch.tensor([0.5, 0, 2, 1, 3, 1]).double()
    return F.cross_entropy(scores, labels, weights, ignore_index=IGNORED)


def in_pairs(scores, labels):
    return F.cross_entropy(scores.reshape(-1, 2), labels.reshape(-1))


def times(weight, form):
    return lambda output, targets: weight * form(output, targets)


PIXELS = [("conv: {channels: 6, kernel: 1}", nn.Conv2d(4, 6, 1))]
ROWS = [*PIXELS, ("global_max_pool", lambda x: x.amax((2, 3)))]
STEEP = [*PIXELS, ("scale: {by: 100}", lambda x: 100 * x)]
TWO_HEADS = [*PIXELS, ("conv: {channels: 6, kernel: 1}", nn.Conv2d(6, 6, 1))]
CROSS_ENTROPY = ("cross_entropy", F.cross_entropy)
BCE = ("bce", F.binary_cross_entropy_with_logits)
LABELLED = {"targets": classes, "metrics": class_metrics}
BINARY = {"targets": probabilities, "metrics": binary_metrics}
PARTLY_LABELLED = {"targets": partial(classes, ignored=True), "metrics": class_metrics}

# fmt: off
LOSSES = [
    (ROWS, [CROSS_ENTROPY], LABELLED),
    (PIXELS, [CROSS_ENTROPY], LABELLED),
    (STEEP, [CROSS_ENTROPY], LABELLED),
    (ROWS, [("cross_entropy: {groups: 3}", in_pairs)], {"targets": partial(classes, groups=3)}),
    (ROWS, [("cross_entropy: {weights: [0.5, 0, 2, 1, 3, 1]}", weighted)], LABELLED),
    (PIXELS, [("cross_entropy: {weights: [0.5, 0, 2, 1, 3, 1], ignore: 255}", weighted)],
     PARTLY_LABELLED),
    (PIXELS, [("dice", dice)], LABELLED),
    (PIXELS, [("dice: {background: false, ignore: 255, weight: 3}",
               times(3, partial(dice, first=1))),
              ("cross_entropy: {ignore: 255, weight: 0.5}",
               times(0.5, partial(F.cross_entropy, ignore_index=IGNORED)))], PARTLY_LABELLED),
    (TWO_HEADS, [CROSS_ENTROPY, ("cross_entropy: {from: conv1}", F.cross_entropy)], LABELLED),
    (ROWS, [BCE], BINARY),
    (STEEP, [BCE], BINARY),
    (PIXELS, [("bce: {weight: 2}", times(2, BCE[1]))], BINARY),
    (ROWS, [("l1", F.l1_loss)], {}),
    (PIXELS, [("l1: {weight: 2}", times(2, F.l1_loss)),
              ("mse: {weight: 0.5}", times(0.5, F.mse_loss))], {}),
]

OPTIMIZERS = [
    ("optimizer: sgd, lr: 0.1, weight_decay: 0.1", partial(optim.SGD, lr=0.1, weight_decay=0.1)),
    ("optimizer: sgd, lr: 0.1, momentum: 0.9", partial(optim.SGD, lr=0.1, momentum=0.9)),
    ("optimizer: sgd, lr: 0.1, momentum: 0.8, nesterov: true, weight_decay: 0.1",
     partial(optim.SGD, lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.1)),
    ("optimizer: sgd, lr: 0.5, clip_norm: 0.1", partial(optim.SGD, lr=0.5)),
    ("optimizer: sgd, lr: 0.1, clip_norm: 100", partial(optim.SGD, lr=0.1)),
    ("optimizer: adam", optim.Adam),
    ("lr: 0.05, betas: [0.5, 0.8], eps: 0.01, weight_decay: 0.1, clip_norm: 0.1",
     partial(optim.Adam, lr=0.05, betas=(0.5, 0.8), eps=0.01, weight_decay=0.1)),
    ("optimizer: adamw, lr: 0.05", partial(optim.AdamW, lr=0.05)),
    ("optimizer: adamw, lr: 0.05, weight_decay: 0.5",
     partial(optim.AdamW, lr=0.05, weight_decay=0.5)),
]

SCHEDULES = [
    ("schedule: constant", None),
    ("schedule: {step: {every: 3}}", partial(lr_scheduler.StepLR, step_size=3)),
    ("schedule: {step: {every: 2, gamma: 0.5}}",
     partial(lr_scheduler.StepLR, step_size=2, gamma=0.5)),
    ("schedule: {polynomial: {power: 0.9}}",
     partial(lr_scheduler.PolynomialLR, total_iters=8, power=0.9)),
    ("schedule: cosine", partial(lr_scheduler.CosineAnnealingLR, T_max=8)),
    ("schedule: {cosine: {min_lr: 0.01, period: 2, growth: 2}}",
     partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=2, T_mult=2, eta_min=0.01)),
    ("schedule: cosine, warmup: 3", lambda optimizer: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer, 1 / 3, total_iters=2),
                    lr_scheduler.CosineAnnealingLR(optimizer, 5)], [3])),
]

CLASSIFIER = [
    ("conv: {channels: 9, kernel: 3, bias: false}", nn.Conv2d(3, 9, 3, padding=1, bias=False)),
    ("batch_norm", nn.BatchNorm2d(9)),
    ("relu", F.relu),
    ("max_pool: {kernel: 3, stride: 2}", nn.MaxPool2d(3, 2)),
    ("conv: {channels: 9, kernel: 3, dilation: 2, groups: 3}", nn.Conv2d(9, 9, 3, 1, 2, 2, 3)),
    ("tanh", torch.tanh),
    ("add: {from: [max_pool1, tanh1]}", torch.add),
    ("avg_pool: {kernel: 2}", nn.AvgPool2d(2)),
    ("flatten", nn.Flatten()),
    ("dense: {channels: 11}", nn.Linear(36, 11)),
    ("tanh", torch.tanh),
    ("dense: {channels: 5}", nn.Linear(11, 5)),
]

UNET = [
    ("conv: {channels: 3, kernel: 3, bias: false}", nn.Conv3d(2, 3, 3, 1, 1, bias=False)),
    ("instance_norm", nn.InstanceNorm3d(3, affine=True)),
    ("leaky_relu", F.leaky_relu),
    ("conv: {channels: 10, kernel: 3, stride: 2}", nn.Conv3d(3, 10, 3, 2, 1)),
    ("group_norm: {groups: 2}", nn.GroupNorm(2, 10)),
    ("silu", F.silu),
    ("conv_transpose: {channels: 2, kernel: 3, stride: 2, padding: 1}",
     nn.ConvTranspose3d(10, 2, 3, 2, 1)),
    ("concat: {from: [leaky_relu1, conv_transpose1]}", lambda *parts: torch.cat(parts, 1)),
    ("conv: {channels: 3, kernel: 1}", nn.Conv3d(5, 3, 1)),
]

SIGNAL = [
    ("conv: {channels: 13, kernel: 7, stride: 2}", nn.Conv1d(5, 13, 7, 2, 3)),
    ("gelu", F.gelu),
    ("conv: {channels: 11, kernel: 3}", nn.Conv1d(13, 11, 3, 1, 1)),
    ("global_avg_pool", lambda x: x.mean(2)),
    ("dense: {channels: 3}", nn.Linear(11, 3)),
]
# fmt: on


def small(name, rows, output=None, **settings):
    return Case(name, randomize(Layers(rows, output)), noise((5, 4, 2, 3)), **settings)


NORMED = [
    ("conv: {channels: 3, kernel: 1, bias: false}", nn.Conv2d(4, 3, 1, bias=False)),
    ("batch_norm", nn.BatchNorm2d(3)),
    ("tanh", torch.tanh),
    ("conv: {channels: 2, kernel: 1}", nn.Conv2d(3, 2, 1)),
]
GENTLE = {"optimizer": partial(optim.SGD, lr=0.1)}
SETTINGS = [
    *(
        small(f"{[text for text, _ in losses]} after {rows[-1][0]}", rows, losses=losses, **rest)
        for rows, losses, rest in LOSSES
    ),
    *(
        small(text, NORMED, train=f"{text}, steps: 5, batch: 3", optimizer=form)
        for text, form in OPTIMIZERS
    ),
    *(
        small(
            text,
            PIXELS,
            train=f"{text}, steps: 8, optimizer: sgd, lr: 0.1",
            schedule=form,
            **GENTLE,
        )
        for text, form in SCHEDULES
    ),
    small("a frozen norm", NORMED, freeze=["batch_norm1", "conv2"]),
    small("an earlier output", NORMED, output="batch_norm1"),
]

# Three steps each, one of them on a smaller batch.
NETWORKS = [
    Case(
        "a classifier",
        randomize(Layers(CLASSIFIER)),
        noise((13, 3, 9, 11)),
        [CROSS_ENTROPY],
        train="optimizer: sgd, lr: 0.05, momentum: 0.9, steps: 3, batch: 5",
        optimizer=partial(optim.SGD, lr=0.05, momentum=0.9),
        **LABELLED,
    ),
    Case(
        "a 3-D U-Net",
        randomize(Layers(UNET)),
        noise((5, 2, 5, 9, 5)),
        [("dice", dice), CROSS_ENTROPY],
        train="optimizer: sgd, lr: 0.2, momentum: 0.9, nesterov: true, steps: 3, batch: 3",
        optimizer=partial(optim.SGD, lr=0.2, momentum=0.9, nesterov=True),
        **LABELLED,
    ),
    Case(
        "a signal's regression",
        randomize(Layers(SIGNAL)),
        noise((11, 5, 19)),
        train="optimizer: adam, lr: 0.01, eps: 1.0e-4, steps: 3, batch: 5",
        optimizer=partial(optim.Adam, lr=0.01, eps=1e-4),
    ),
]
