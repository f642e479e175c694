"""A job's layers in PyTorch, and what PyTorch makes of a case. Arithmetic is in fp64."""

import copy
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
import yaml
from torch import nn


def parse(text):
    """The type and the options of a layer or a loss, as a job writes it."""
    layer = yaml.safe_load(text)
    return (layer, {}) if isinstance(layer, str) else next(iter(layer.items()))


class Layers(nn.Module):
    """Rows of a layer's text and its PyTorch form, which takes `from` and then `like`."""

    def __init__(self, rows, output=None):
        super().__init__()
        self.texts = [text for text, _ in rows]
        self.steps, counts, name = [], Counter(), "input"
        for text, form in rows:
            kind, options = parse(text)
            counts[kind] += 1
            sources = options.get("from", name)
            sources = [sources] if isinstance(sources, str) else sources
            sources += [options["like"]] if "like" in options else []
            name = options.get("name", f"{kind}{counts[kind]}")
            setattr(self, name, copy.deepcopy(form))
            self.steps.append((name, sources))
        self.output = output or name

    def forward(self, x):
        self.values = {"input": x}
        for name, sources in self.steps:
            self.values[name] = getattr(self, name)(*(self.values[source] for source in sources))
        return self.values[self.output]


def generator(*key):
    return torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))


def noise(shape, key="input"):
    return torch.randn(shape, generator=generator(key, list(shape)))


def values(shape):
    return noise(shape, "target")


def randomize(network):
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            drawn = torch.rand(tensor.shape, generator=generator(name)) - 0.5
            if tensor.dim() > 1:
                tensor.copy_(drawn * 3.5 / tensor[0].numel() ** 0.5)
            else:
                tensor.copy_(drawn + name.endswith(("weight", "running_var")))
    return network


@dataclass
class Case:
    name: str
    network: nn.Module  # with its first weights
    inputs: torch.Tensor
    losses: tuple = (("mse", nn.functional.mse_loss),)  # rows of text and PyTorch form
    targets: Callable = values  # from the shape of the network's output
    train: str = "optimizer: sgd, lr: 1, steps: 1"
    optimizer: Callable = lambda parameters: torch.optim.SGD(parameters, 1)
    schedule: Callable = None
    metrics: Callable = None  # gives a dictionary, from the output and the targets
    onnx: str = None  # the file that stands for `network`
    probe: torch.Tensor = None  # what to predict, if it is not `inputs`
    freeze: tuple = ()

    def job(self):
        train = {"batch": len(self.inputs), "shuffle": False, "log_every": 1}
        if self.onnx:
            model = {"onnx": self.onnx}
        else:
            layers = [yaml.safe_load(text) for text in self.network.texts]
            model = {"dims": self.inputs.dim() - 2, "layers": layers, "output": self.network.output}
        return {
            "model": model | ({"freeze": self.freeze} if self.freeze else {}),
            "loss": [yaml.safe_load(text) for text, _ in self.losses],
            "train": train | yaml.safe_load(f"{{{self.train}}}"),
        }


def loss_of(case, network, inputs, targets):
    output, total = network(inputs), 0
    for text, form in case.losses:
        source = parse(text)[1].get("from")
        total = total + form(network.values[source] if source else output, targets)
    return total


def weights_of(network):
    return {name: t.clone() for name, t in network.state_dict().items() if t.is_floating_point()}


def train(case, network, inputs, targets):
    settings = case.job()["train"]
    network.train()
    for name in case.freeze:
        network.get_submodule(name).requires_grad_(False).eval()
    optimizer = case.optimizer(network.parameters())
    schedule = case.schedule(optimizer) if case.schedule else None
    batches = list(zip(*(t.split(settings["batch"]) for t in (inputs, targets)), strict=True))
    log = []
    for step in range(settings["steps"]):
        loss = loss_of(case, network, *batches[step % len(batches)])
        log.append({"loss": loss.item(), "lr": optimizer.param_groups[0]["lr"]})
        optimizer.zero_grad()
        loss.backward()
        if "clip_norm" in settings:
            nn.utils.clip_grad_norm_(network.parameters(), settings["clip_norm"])
        optimizer.step()
        if schedule:
            schedule.step()
    return log


def run(case):
    """Trains, and then evaluates and predicts with the trained weights."""
    network, inputs = copy.deepcopy(case.network).double().eval(), case.inputs.double()
    stored = case.targets(network(inputs).shape)
    targets = stored.double() if stored.is_floating_point() else stored
    results = {"inputs": inputs, "targets": stored}
    if case.train:
        results["start"] = weights_of(network)
        results["log"] = train(case, network, inputs, targets)
        results["end"] = weights_of(network)
    network.eval()
    with torch.no_grad():
        results["figures"] = {"loss": loss_of(case, network, inputs, targets).item()}
        if case.metrics:
            results["figures"] |= case.metrics(network(inputs), targets)
        results["probe"] = inputs if case.probe is None else case.probe.double()
        results["prediction"] = network(results["probe"])
    return results
