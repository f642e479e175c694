"""Networks as their users write them, for real_networks.py. Each comes with two input shapes."""

import timm
import torch
import torch.nn.functional as F
from torch import nn
from torchvision import models


class UNet3d(nn.Module):
    """With group norm and trilinear upsampling."""

    def __init__(self, widths=(8, 16, 32)):
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (1, *widths), widths))
        joined = [upper + lower for upper, lower in zip(widths, widths[1:], strict=False)]
        self.up = nn.ModuleList(map(self.block, joined, widths))
        self.head = nn.Conv3d(widths[0], 3, 1)

    @staticmethod
    def block(inputs, outputs):
        layers = []
        for channels in (inputs, outputs):
            layers += [nn.Conv3d(channels, outputs, 3, 1, 1), nn.GroupNorm(4, outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x):
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(F.max_pool3d(skips[-1], 2)))
        x = skips.pop()
        for block, skip in zip(self.up[::-1], skips[::-1], strict=True):
            x = block(torch.cat([skip, F.interpolate(x, skip.shape[2:], mode="trilinear")], 1))
        return self.head(x)


class SuperResolution(nn.Module):
    """Residual blocks between a pixel unshuffle and a pixel shuffle, added to a plain upscaling."""

    def __init__(self, width=32):
        super().__init__()
        self.first = nn.Conv2d(12, width, 5, padding=2, padding_mode="reflect")
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, 1, 1), nn.PReLU(width), nn.Conv2d(width, width, 3, 1, 1)
            )
            for _ in range(3)
        )
        self.last = nn.Conv2d(width, 3 * 16, 3, 1, 1)

    def forward(self, image):
        x = self.first(F.pixel_unshuffle(image, 2))
        for block in self.blocks:
            x = x + 0.2 * block(x)
        plain = F.interpolate(image, scale_factor=2, mode="bicubic")
        return plain + F.pixel_shuffle(self.last(x), 4)


class StridedUNet3d(nn.Module):
    """With strided and transposed convolutions, and instance norm."""

    def __init__(self, widths=(8, 16, 32)):
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (1, *widths), widths, (1, 2, 2)))
        self.grow = nn.ModuleList(map(nn.ConvTranspose3d, widths[1:], widths, (2, 2), (2, 2)))
        self.up = nn.ModuleList(self.block(2 * width, width, 1) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], 3, 1)

    @staticmethod
    def block(inputs, outputs, stride):
        convolution = nn.Conv3d(inputs, outputs, 3, stride, 1)
        return nn.Sequential(convolution, nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU())

    def forward(self, x):
        skips = [x := block(x) for block in self.down]
        for level in reversed(range(len(self.up))):
            x = self.up[level](torch.cat([self.grow[level](x), skips[level]], 1))
        return self.head(x)


class Segmenter(nn.Module):
    """torchvision's segmentation networks give a dictionary."""

    def __init__(self, make):
        super().__init__()
        self.inner = make(weights_backbone=None)

    def forward(self, x):
        return self.inner(x)["out"]


PHOTOS = (3, 224, 224), (3, 161, 203)
SMALL = (3, 96, 96), (3, 128, 64)
NETWORKS = {
    "resnet50": (models.resnet50, PHOTOS),
    "mobilenet_v2": (models.mobilenet_v2, PHOTOS),
    "efficientnet_b0": (models.efficientnet_b0, PHOTOS),
    "densenet121": (models.densenet121, PHOTOS),
    "unet3d": (UNet3d, ((1, 32, 32, 32), (1, 21, 38, 27))),
    "super_resolution": (SuperResolution, ((3, 48, 48), (3, 34, 70))),
    "mobilenet_v3": (models.mobilenet_v3_small, SMALL),
    "shufflenet_v2": (models.shufflenet_v2_x0_5, SMALL),
    "squeezenet": (models.squeezenet1_1, SMALL),
    "convnext": (lambda: timm.create_model("convnext_atto", ls_init_value=0.5), SMALL),
    "deeplabv3": (lambda: Segmenter(models.segmentation.deeplabv3_mobilenet_v3_large), SMALL),
    "strided_unet3d": (StridedUNet3d, ((1, 32, 32, 32), (1, 16, 48, 24))),
}
# For a free batch, dynamo flattens the samples of these into one axis.
FIXED_BATCH = {"convnext"}


def make(name):
    """Random weights, with norms that are fitted to their inputs, so that no signal dies out."""
    torch.manual_seed(0)
    create, shapes = NETWORKS[name]
    network = create().eval()
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d | nn.GroupNorm):
                module.weight.uniform_(0.25, 0.75)
                module.bias.uniform_(0, 0.5)
            if isinstance(module, nn.BatchNorm2d):
                module.train().momentum = 1.0
        network(torch.randn(8, *shapes[0]))
    return network.eval(), shapes
