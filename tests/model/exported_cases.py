"""Small modules with what real networks have, as each of PyTorch's exporters writes them."""

import contextlib
import copy
import io
from functools import partial

import onnx
import torch
import torch.nn.functional as F
from reference import Case, noise, randomize
from torch import nn


class Classifier(nn.Module):
    """A residual block with squeeze and excitation, a channel shuffle, a layer norm and powers."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU6()
        )
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, 1, 1, groups=4), nn.SiLU())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.Hardsigmoid())
        self.norm = nn.LayerNorm(4)
        self.mix = nn.Linear(4, 6)
        self.head = nn.Linear(6, 5)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 3, 1, 1)
        x = x + self.block(x) * self.gate(x)
        n, _, h, w = x.shape
        x = x.view(n, 2, 2, h, w).transpose(1, 2).reshape(n, 4, h, w)
        x = F.gelu(self.mix(self.norm(x.permute(0, 2, 3, 1)))).permute(0, 3, 1, 2)
        pooled = F.relu(x).pow(2.5).mean((2, 3)) + x.pow(3).amin((2, 3))
        return self.head(F.normalize(pooled))


class Volume(nn.Module):
    """Its two group norms start alike, so the TorchScript exporter stores their weights once."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv3d(1, 4, 3, 1, 1), nn.GroupNorm(2, 4), nn.LeakyReLU())
        self.down = nn.Sequential(nn.Conv3d(4, 4, 2, 2), nn.GroupNorm(2, 4), nn.InstanceNorm3d(4))
        self.head = nn.Conv3d(8, 1, 1)

    def forward(self, x):
        skip = self.first(x)
        low = F.interpolate(self.down(skip), skip.shape[2:], mode="trilinear")
        return self.head(torch.cat([skip, low], 1))


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")
        self.slope = nn.PReLU(4)
        self.last = nn.ConvTranspose2d(4, 4, 2, 2)

    def forward(self, image):
        x = F.pixel_shuffle(self.last(self.slope(self.first(F.pixel_unshuffle(image, 2)))), 2)
        x = F.interpolate(x + F.interpolate(image, scale_factor=2), None, 1.5, "bicubic")
        return x[..., 1:-1, 2:-2]


def export(network, sample, path, dynamo, free=False, training=False):
    """`free` frees the spatial axes, and the batch unless it is 1."""
    network, settings = copy.deepcopy(network).eval(), {}
    axes = [*([0] if len(sample) > 1 else []), *range(2, sample.dim())]
    if free and dynamo:
        settings["dynamic_shapes"] = [dict.fromkeys(axes, torch.export.Dim.AUTO)]
    elif free:
        settings["dynamic_axes"] = {"x": {axis: f"axis{axis}" for axis in axes}}
    if training:  # the recipe of docs/onnx.md
        for module in network.train().modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        settings |= {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(network, (sample,), path, input_names=["x"], dynamo=dynamo, **settings)


def drop_traces(path):
    """They hold the paths of the machine that exported."""
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    path.write_bytes(model.SerializeToString())


# Of each: the shape that it is exported and trained for, and another.
NETWORKS = {
    "classifier": (Classifier, (3, 3, 9, 7), (2, 3, 6, 11)),
    "volume": (Volume, (3, 1, 4, 4, 6), (1, 1, 5, 7, 4)),
    "upscaler": (Upscaler, (3, 1, 4, 6), (2, 1, 8, 4)),
}
# Whether it is dynamo, whether the axes are free, and whether it is for training.
WAYS = {
    "script": (False, False, False),
    "dynamo": (True, False, False),
    "dynamo_free": (True, True, False),
    "script_free_training": (False, True, True),
}
TRAINING = {
    "train": "optimizer: sgd, lr: 0.1, momentum: 0.9, steps: 3",
    "optimizer": partial(torch.optim.SGD, lr=0.1, momentum=0.9),
}


def cases(folder):
    for name, (create, shape, other) in NETWORKS.items():
        network = randomize(create())
        if name == "volume":
            network.down[1].load_state_dict(network.first[1].state_dict())
        for way, (dynamo, free, training) in WAYS.items():
            path = folder / f"{name}_{way}.onnx"
            export(network, noise(shape)[: 1 + free], path, dynamo, free, training)
            drop_traces(path)
            settings = TRAINING if training else {"train": ""}
            probe = noise(other) if free else None
            yield Case(path.name, network, noise(shape), onnx=path.name, probe=probe, **settings)
