"""A list of convdist's layers as a PyTorch module whose state dict has the same names."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from rows import Layer
from torch import Tensor, nn


class Merge(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, 1) if self.kind == "concat" else sum(inputs[1:], inputs[0])


def make_layer(kind: str, options: dict[str, Any], sample: Tensor) -> nn.Module:
    channels, kernel = sample.shape[1], options.get("kernel", 1)
    stride, bias = options.get("stride", 1), options.get("bias", True)
    window = kernel, options.get("stride", kernel), options.get("padding", 0)

    def spatial(name: str, *arguments: Any, **named: Any) -> nn.Module:
        return getattr(nn, f"{name}{sample.dim() - 2}d")(*arguments, **named)

    makers: dict[str, Callable[[], nn.Module]] = {
        "conv": lambda: spatial(
            "Conv",
            *(channels, options["channels"], kernel, stride, kernel // 2),
            groups=options.get("groups", 1),
            bias=bias,
        ),
        "conv_transpose": lambda: spatial(
            "ConvTranspose", channels, options["channels"], kernel, stride, bias=bias
        ),
        "dense": lambda: nn.Linear(channels, options["channels"], bias),
        "max_pool": lambda: spatial("MaxPool", *window),
        "avg_pool": lambda: spatial("AvgPool", *window),
        "global_avg_pool": lambda: nn.Sequential(spatial("AdaptiveAvgPool", 1), nn.Flatten()),
        "batch_norm": lambda: spatial("BatchNorm", channels),
        "instance_norm": lambda: spatial("InstanceNorm", channels, affine=True),
        "relu": lambda: nn.ReLU(inplace=True),
        "dropout": lambda: nn.Dropout(options.get("p", 0.5)),
        "flatten": nn.Flatten,
        "add": lambda: Merge(kind),
        "concat": lambda: Merge(kind),
    }
    if kind != "repeat":
        return makers[kind]()
    blocks = nn.Sequential()
    for _ in range(options.get("times", 1)):
        blocks.append(Network(options["layers"], sample))
        sample = blocks[-1](sample)
    return blocks


class Network(nn.Module):
    """Build it on the meta device, where finding the shapes costs nothing."""

    def __init__(self, layers: list[Layer], sample: Tensor) -> None:
        super().__init__()
        self.steps: list[tuple[str, list[str]]] = []
        values, counts, name = {"input": sample}, Counter[str](), "input"
        for layer in layers:
            kind, options = (layer, {}) if isinstance(layer, str) else next(iter(layer.items()))
            counts[kind] += 1
            sources = options.get("from", name)
            sources = [sources] if isinstance(sources, str) else sources
            name = options.get("name", f"{kind}{counts[kind]}")
            self.add_module(name, make_layer(kind, options, values[sources[0]]))
            values[name] = getattr(self, name)(*(values[source] for source in sources))
            self.steps.append((name, sources))
        self.last_use = {source: name for name, sources in self.steps for source in sources}

    def forward(self, value: Tensor) -> Tensor:
        values = {"input": value}
        for name, sources in self.steps:
            value = values[name] = getattr(self, name)(*(values[source] for source in sources))
            for source in sources:
                if self.last_use[source] == name:
                    del values[source]
        return value
