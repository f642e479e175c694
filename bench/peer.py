"""One process of a peer. It reads a request as JSON from its argument and prints one JSON object.

`prepare` writes the weights and the data that both sides use, and gives PyTorch's results.
`peak` gives the memory that a prediction, or two training steps, take in eager mode.
`eager`, `compile`, `onnx` and `ddp` give the median time of a step on data already in memory.
"""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import torch
from network import Network
from rows import Row, without_dropout
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

LOSSES = {"mse": nn.functional.mse_loss, "cross_entropy": nn.functional.cross_entropy}


def outline(row: Row, dropout: bool = True) -> tuple[nn.Module, Tensor]:
    with torch.device("meta"):
        batch = torch.empty(row.batch, *row.shape)
        return Network(row.layers if dropout else without_dropout(row.layers), batch), batch


def count_flops(row: Row) -> int:
    """Of the direct method, with no gradient for the input."""
    network, batch = outline(row)
    flops = 0

    def count(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        nonlocal flops
        with FlopCounterMode(display=False) as counter:
            layer.forward(*inputs)
        passes = 1 if row.command != "train" else 2 + inputs[0].requires_grad
        flops += passes * counter.get_total_flops()

    for layer in network.modules():
        if isinstance(layer, nn.modules.conv._ConvNd | nn.Linear):
            layer.register_forward_hook(count)
    network(batch)
    return flops


def initialize(network: nn.Module) -> None:
    network.to_empty(device="cpu")
    for layer in network.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
        if isinstance(layer, nn.modules.conv._ConvNd):  # keeps the signal alive in deep networks
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")


def draw(row: Row) -> tuple[nn.Module, Tensor, Tensor]:
    """A network without dropout, a batch and its targets."""
    torch.manual_seed(0)
    network, shaped = outline(row, dropout=False)
    scores = network(shaped).shape
    initialize(network)
    batch = torch.randn(shaped.shape)
    if row.loss == "mse":
        return network, batch, torch.randn(scores)
    return network, batch, torch.randint(scores[1], (scores[0], *scores[2:]))


def resident_peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak(row: Row, request: dict[str, Any]) -> dict[str, Any]:
    network, batch, target = draw(row)
    if row.command == "train":
        step = training_step(row, network, request, batch, target)
        step(), step()
    else:
        with torch.no_grad():
            scoring(row, network.eval(), request)(batch, target)
    return {"peak_bytes": resident_peak_bytes()}


def prepare(row: Row, request: dict[str, Any]) -> dict[str, Any]:
    network, batch, target = draw(row)
    save_file(network.state_dict(), "weights.safetensors")
    with h5py.File("batch.h5", "w") as file:
        file["input"], file["target"] = batch.numpy(), target.numpy()
    if row.command == "train":
        step = training_step(row, network, request, batch, target)
        results = [step().item(), step().item()]
    else:
        with torch.no_grad():
            output = network.eval()(batch)
        loss = LOSSES[row.loss](output, target)
        results = [loss.item()] if row.command == "eval" else output.flatten().tolist()
    return {"flops": count_flops(row), "results": results}


def autocast(request: dict[str, Any]) -> Any:
    return torch.autocast(request["device"], torch.bfloat16, request["precision"] == "bf16")


def scoring(row: Row, network: nn.Module, request: dict[str, Any]) -> Callable[..., Tensor]:
    def score(batch: Tensor, target: Tensor) -> Tensor:
        with autocast(request):
            output = network(batch)
            return output if row.command == "predict" else LOSSES[row.loss](output, target)

    return torch.compile(score) if request["peer"] == "compile" else score


def training_step(
    row: Row, network: nn.Module, request: dict[str, Any], batch: Tensor, target: Tensor
) -> Callable[[], Tensor]:
    method = torch.optim.SGD if request["peer"] == "prepare" else torch.optim.Adam
    optimizer = method(network.parameters(), lr=request["rate"], fused=True)
    score = scoring(row, network, request)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = score(batch, target)
        loss.backward()
        optimizer.step()
        return loss

    return step


def onnx_step(network: nn.Module, batch: Tensor) -> Callable[[], Any]:
    import onnxruntime

    torch.onnx.export(network.eval(), (batch,), "network.onnx", input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession("network.onnx", options)
    return lambda: session.run(None, {"x": batch.numpy()})


def make_step(row: Row, request: dict[str, Any]) -> Callable[[], Any]:
    device = request["device"]
    network, _ = outline(row)
    network.to_empty(device=device).load_state_dict(load_file("weights.safetensors"))
    with h5py.File("batch.h5") as file:
        batch, target = (torch.from_numpy(file[key][:]).to(device) for key in ("input", "target"))
    if request["channels_last"]:
        layout = torch.channels_last if batch.dim() == 4 else torch.channels_last_3d
        network, batch = network.to(memory_format=layout), batch.to(memory_format=layout)
    if request["peer"] == "onnx":
        return onnx_step(network, batch)
    if request["peer"] == "ddp":
        torch.distributed.init_process_group("nccl" if device == "cuda" else "gloo")
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        network = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
        batch, target = batch.chunk(ranks)[rank], target.chunk(ranks)[rank]
    if row.command == "train":
        return training_step(row, network, request, batch, target)
    torch.set_grad_enabled(False)
    score = scoring(row, network.eval(), request)
    return lambda: score(batch, target)


def measure(row: Row, request: dict[str, Any]) -> dict[str, Any]:
    on_gpu = request["device"] == "cuda"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = request["precision"] != "fp32"
    torch.backends.cuda.matmul.allow_tf32 = request["precision"] != "fp32"
    step = make_step(row, request)

    def timed() -> float:
        start = time.perf_counter()
        step()
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    timed()
    times = [timed()]
    steps = torch.tensor(request["seconds"] / times[0])
    if torch.distributed.is_initialized():
        torch.distributed.broadcast(steps, 0)
    times += [timed() for _ in range(max(int(steps), 2 if times[0] < 2 else 0))]
    most = torch.cuda.max_memory_reserved() if on_gpu else resident_peak_bytes()
    return {"seconds": statistics.median_low(times), "peak_bytes": most}


def main() -> None:
    request = json.loads(sys.argv[1])
    row = Row(**request["row"])
    answer = {"prepare": prepare, "peak": peak}.get(request["peer"], measure)(row, request)
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(answer))


if __name__ == "__main__":
    main()
