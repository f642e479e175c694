"""Writes upscale.onnx: a sub-pixel super-resolution network whose weights repeat each pixel."""

from pathlib import Path

import torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(3, 3, 3, padding=1), nn.ReLU(), nn.Conv2d(3, 12, 1), nn.PixelShuffle(2)
)
with torch.no_grad():
    nn.init.dirac_(model[0].weight)
    model[2].weight.copy_(torch.eye(3).repeat_interleave(4, 0)[:, :, None, None])
    model[0].bias.fill_(0.5)
    model[2].bias.fill_(-0.5)
path = Path(__file__).with_name("upscale.onnx")
torch.onnx.export(model.eval(), torch.zeros(1, 3, 8, 8), path, dynamo=False)
