"""Writes fixtures/: what PyTorch computes for each case. The tests read only those files.

It needs torch, onnx, onnxscript, safetensors and PyYAML. A set of cases is NAME.jsonl, a line for
each, in which a tensor is its key in NAME.safetensors.
"""

import hashlib
import json
import logging
import warnings
from pathlib import Path

import exported_cases
import layer_cases
import learning_cases
import reference
import torch
from safetensors.torch import save_file


def write(path, cases):
    tensors = {}

    def keep(tensor):
        tensor = tensor.detach().float().contiguous()
        content = repr(tensor.shape).encode() + tensor.numpy().tobytes()
        key = hashlib.sha256(content).hexdigest()[:8]
        tensors[key] = tensor.clone()
        return key

    with path.with_suffix(".jsonl").open("w") as lines:
        for case in cases:
            record = {"name": case.name, "job": case.job(), **reference.run(case)}
            print(json.dumps(record, default=keep), file=lines)
    save_file(tensors, path.with_suffix(".safetensors"), {"torch": str(torch.__version__)})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder = Path(__file__).parent / "fixtures"
    folder.mkdir(exist_ok=True)
    write(folder / "layers", layer_cases.CASES)
    write(folder / "settings", learning_cases.SETTINGS)
    write(folder / "networks", learning_cases.NETWORKS)
    write(folder / "exported", exported_cases.cases(folder))
