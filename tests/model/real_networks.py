"""Checks convdist against PyTorch and ONNX Runtime on real networks. It is run by hand.

It needs torch, torchvision, timm, onnxscript, onnxruntime, h5py and safetensors, and downloads
one pretrained model. Errors are the largest difference over the largest magnitude.
"""

import argparse
import contextlib
import copy
import json
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import onnx
import onnxruntime
import real_cases
import timm
import torch
from exported_cases import export
from PIL import Image
from safetensors.torch import load_file, save_file

TOLERANCE = 1e-4
PRETRAINED = "hf-hub:timm/resnet18.a1_in1k"
FIXTURES = Path(__file__).resolve().parent / "fixtures"
SPLIT = "partition.default={height: 2, filter: 2}"


class RefusedError(Exception):
    pass


def convdist(ranks, *arguments):
    launcher = ["mpirun", "-q", "--oversubscribe", "-np", str(ranks)] if ranks > 1 else []
    command = [*launcher, options.program, *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RefusedError(f"status {done.returncode}: {done.stderr.strip()[-600:]}")


def write_set(**arrays):
    with h5py.File("set.h5", "w") as file:
        for name, array in arrays.items():
            file[name] = array.numpy()


def predict(ranks, model, inputs, *settings):
    write_set(x=inputs)
    axes = "data.axes=nc" + "dhw"[5 - inputs.dim() :]
    convdist(ranks, "predict", model, "set.h5", "out.h5", "--force", axes, *settings)
    with h5py.File("out.h5") as file:
        return file["prediction"][:]


def error_of(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return np.inf
    return np.abs(actual - expected).max() / np.abs(expected).max()


def report(what, error, tolerance=TOLERANCE):
    passed = error <= tolerance
    print(f"{'ok    ' if passed else 'FAILED'} {what}: {error:.1e}", flush=True)
    return passed


def check_network(name):
    """A fixed export at its own size, and one with free axes at another, from both exporters."""
    network, shapes = real_cases.make(name)
    passed = True
    for free, shape in enumerate(shapes):
        inputs = torch.randn(3, *shape)
        with torch.no_grad():
            expected = network(inputs)
        for dynamo in (False, True):
            what = f"{name}, {'dynamo' if dynamo else 'TorchScript'}, {list(shape)}"
            try:
                batch = 2 if free and name not in real_cases.FIXED_BATCH else 1
                export(network, torch.randn(batch, *shapes[0]), "model.onnx", dynamo, free)
            except torch.onnx.OnnxExporterError as error:
                print(f"absent {what}: PyTorch cannot export it ({type(error).__name__})")
                continue
            for ranks, *settings in ([1], [4, SPLIT] if free else [4]):
                try:
                    error = error_of(predict(ranks, "model.onnx", inputs, *settings), expected)
                except RefusedError as refusal:
                    print(refusal)
                    error = np.inf
                passed &= report(f"{what}, {ranks} ranks", error)
    return passed


def read_photos(network):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in options.photos])


def check_photos():
    network = timm.create_model(PRETRAINED, pretrained=True).eval()
    photos = read_photos(network)
    with torch.no_grad():
        expected = network(photos)
    export(network, photos[:1], "model.onnx", dynamo=True)
    passed = True
    for ranks in (1, 4):
        scores = predict(ranks, "model.onnx", photos)
        classes = predict(ranks, "model.onnx", photos, "predict.argmax=true")
        passed &= report(f"photographs, {ranks} ranks", error_of(scores, expected))
        passed &= report("  their classes", error_of(classes, expected.argmax(1)), 0)
    names = timm.data.ImageNetInfo()
    for path, index in zip(options.photos, classes, strict=True):
        print(f"         {path.name}: {names.index_to_description(int(index))}")
    return passed


def train_in_pytorch(network, inputs, labels, settings):
    optimizer = torch.optim.SGD(network.train().parameters(), **settings)
    losses = []
    for _ in range(3):
        loss = torch.nn.functional.cross_entropy(network(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def weights_error(network, reference):
    pairs = zip(network.state_dict().values(), reference.state_dict().values(), strict=True)
    return max(error_of(ours, theirs) for ours, theirs in pairs if ours.is_floating_point())


def fine_tune(name, network, smooth):
    """Three steps against PyTorch's in fp64. Where a ReLU or a maximum can flip on rounding, the
    tolerance is how far PyTorch's own fp32 strays when its inputs are nudged by 1e-6."""
    photos = read_photos(network)
    labels = torch.arange(len(photos)) * 37 % 1000
    settings = {"lr": 1e-3, "momentum": 0.9, "weight_decay": 1e-4}
    export(network, photos[:1], "model.onnx", dynamo=False, training=True)
    exact = copy.deepcopy(network).double()
    losses = train_in_pytorch(exact, photos.double(), labels, settings)
    strays = []
    torch.manual_seed(0)
    for _ in range(0 if smooth else 5):
        nudged = copy.deepcopy(network)
        train_in_pytorch(nudged, photos * (1 + 1e-6 * torch.randn_like(photos)), labels, settings)
        strays.append(weights_error(nudged, exact))
        print(f"       {name}: PyTorch, nudged, strays by {strays[-1]:.1e}")
    tolerance, passed = max([TOLERANCE, *strays]), True
    for ranks, *split in ([1], [4, SPLIT]):
        job = {
            "model": {"onnx": "model.onnx"},
            "data": {"train": {"file": "set.h5", "input": "x", "target": "y"}},
            "loss": "cross_entropy",
            "train": {"optimizer": "sgd", "steps": 3, "batch": len(photos), **settings},
            "output": f"{name}, {ranks} ranks",
        }
        Path("job.yaml").write_text(json.dumps(job))
        write_set(x=photos, y=labels)
        convdist(ranks, "job.yaml", "train.log_every=1", *split)
        with Path(job["output"], "metrics.jsonl").open() as lines:
            ours = [json.loads(line)["loss"] for line in lines]
        network.load_state_dict(load_file(Path(job["output"], "weights.safetensors")))
        passed &= report(f"{job['output']}, losses", error_of(ours, losses), tolerance)
        passed &= report("  weights, in the module", weights_error(network, exact), tolerance)
        convdist(ranks, "export", "job.yaml", "tuned.onnx")
        runtime = onnxruntime.InferenceSession("tuned.onnx")
        theirs = np.concatenate([runtime.run(None, {"x": x[None].numpy()})[0] for x in photos])
        ours = predict(ranks, "job.yaml", photos)
        passed &= report("  ONNX Runtime on the export", error_of(theirs, ours))
    return passed


def check_fine_tuning():
    twin = timm.create_model(PRETRAINED, pretrained=True, act_layer="silu")
    twin.maxpool = torch.nn.AvgPool2d(3, 2, 1)
    stock = timm.create_model(PRETRAINED, pretrained=True)
    return fine_tune("smooth ResNet-18", twin, True) & fine_tune("ResNet-18", stock, False)


def check_exports():
    """Each layer's case of tests/model, with PyTorch's trained weights, in ONNX Runtime."""
    tensors = load_file(FIXTURES / "layers.safetensors")
    errors = []
    for case in map(json.loads, (FIXTURES / "layers.jsonl").read_text().splitlines()):
        weights = {name: tensors[key].clone() for name, key in case["end"].items()}
        save_file(weights, "weights.safetensors")
        Path("layer.yaml").write_text(json.dumps({"model": case["job"]["model"]}))
        inputs = tensors[case["probe"]].numpy()
        shape = ",".join(map(str, inputs.shape[1:]))
        settings = ["model.weights=weights.safetensors", "--shape", shape]
        convdist(1, "export", "layer.yaml", "layer.onnx", *settings)
        onnx.checker.check_model("layer.onnx", full_check=True)
        theirs = onnxruntime.InferenceSession("layer.onnx").run(None, {"input": inputs})[0]
        errors.append(error_of(theirs, tensors[case["prediction"]]))
        if not errors[-1] <= TOLERANCE:
            report(case["name"], errors[-1])
    return report(f"ONNX Runtime on the exports of {len(errors)} layers", np.max(errors))


PHOTO_CHECKS = {"photos": check_photos, "fine_tuning": check_fine_tuning}
CHECKS = {"exports": check_exports, **PHOTO_CHECKS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath, help="the path of convdist")
    parser.add_argument("--only", nargs="+", choices=[*real_cases.NETWORKS, *CHECKS])
    parser.add_argument("--photos", nargs="+", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    chosen = options.only or [*real_cases.NETWORKS, *CHECKS]
    if not options.photos and PHOTO_CHECKS.keys() & chosen:
        parser.error("the checks of the pretrained network need --photos")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = [CHECKS[name]() if name in CHECKS else check_network(name) for name in chosen]
    sys.exit(not all(results))
