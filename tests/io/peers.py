"""Checks convdist against the libraries that people write their files with, and against MONAI.

It is run by hand, with h5py, hdf5plugin, netCDF4, Pillow, tifffile, nibabel and MONAI installed:

    peers.py CONVDIST formats          files made by those libraries, in and out
    peers.py CONVDIST files FILE...    every array of numbers in some HDF5 or netCDF files
    peers.py CONVDIST windows          predict.window, alone and on 3 ranks
    peers.py CONVDIST volume           100 classes on 384x384x256 in 512 MiB; needs 6 GiB of disk
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

CONVDIST = str(Path(sys.argv[1]).resolve())
FILL = -12345.0
EXPECTED_REFUSALS = ["is not HDF5", "not plain numbers", "needs the HDF5 filter"]
random = np.random.default_rng(0)


def predict(model, source, result, *overrides, ranks=1):
    launcher = ["mpirun", "--oversubscribe", "-np", str(ranks)] if ranks > 1 else []
    command = [*launcher, CONVDIST, "predict", model, source, result, "--force", *overrides]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[-1])
    return json.loads(done.stdout)


def copy(source, result, *overrides):
    Path("copy.yaml").write_text("model: {layers: [{scale: {by: 1}}]}\n")
    predict("copy.yaml", source, result, *overrides)


def prediction(path):
    with h5py.File(path) as file:
        return file["prediction"][...]


def report(name, actual, expected, tolerance=0.0):
    expected = np.asarray(expected, dtype=np.float32)
    assert actual.shape == expected.shape, f"{name}: {actual.shape}, not {expected.shape}"
    error = np.abs(actual - expected).max() / max(np.abs(expected).max(), 1)
    assert error <= tolerance, f"{name}: off by {error}"
    print(f"{name}: {error:.1e}")


def arrays_of(path):
    if path.endswith(".nc"):
        import netCDF4

        with netCDF4.Dataset(path) as file:
            for name, variable in file.variables.items():
                if variable.ndim and np.dtype(variable.dtype).kind in "iuf":
                    yield name, np.ma.filled(variable[...].astype(np.float64), FILL)
        return
    import hdf5plugin  # noqa: F401

    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        for name in names:
            if isinstance(file[name], h5py.Dataset):
                yield name, file[name][...]


def check_files(paths):
    for path in paths:
        for name, values in arrays_of(path):
            axes = ["w", "hw", "nhw", "nchw"][values.ndim - 1]
            settings = [f"predict.input={name}", f"data.axes={axes}", f"data.fill={FILL}"]
            try:
                copy(path, "out.h5", *settings, f"model.dims={min(values.ndim, 2)}")
            except RuntimeError as error:
                if not any(words in str(error) for words in EXPECTED_REFUSALS):
                    raise
                print(f"{name}: refused: {error}")
                continue
            report(f"{Path(path).name} {name}", prediction("out.h5"), values, 1e-6)


def check_hdf5():
    values = random.integers(0, 100, (40, 3, 30, 50))
    storages = [{}, {"chunks": True}, {"compression": "lzf", "shuffle": True}, {"scaleoffset": 0}]
    storages += [{"compression": "gzip", "shuffle": True}, {"compression": "szip"}]
    for dtype, storage in zip(["?", ">f2", "<f4", "<i8", ">u2", "<i4"], storages, strict=True):
        with h5py.File("in.h5", "w") as file:
            file.create_dataset("x", data=values.astype(dtype), **storage)
        copy("in.h5", "out.h5")
        report(f"h5py {dtype} {storage}", prediction("out.h5"), values.astype(dtype))

    import netCDF4

    with netCDF4.Dataset("in.nc", "w") as file:
        for name, size in {"time": 5, "lat": 4, "lon": 3}.items():
            file.createDimension(name, size)
            file.createVariable(name, "f4", name)[:] = range(size)
        variable = file.createVariable("t", "i2", ("time", "lat", "lon"), zlib=True)
        variable.scale_factor, variable.add_offset = 0.01, 273.0
        variable[:4] = random.uniform(250, 300, (4, 4, 3))
    copy("in.nc", "out.h5", f"data.fill={FILL}")
    report("netCDF4", prediction("out.h5"), dict(arrays_of("in.nc"))["t"], 1e-6)


def check_pictures():
    from PIL import Image

    colours = Image.fromarray(random.integers(0, 256, (37, 53, 3), dtype=np.uint8))
    cases = [(mode, "png", {}) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]]
    cases += [(mode, "jpg", {"progressive": mode == "L"}) for mode in ["L", "RGB", "CMYK"]]
    cases += [("RGB", "tif", {"compression": kind}) for kind in ["tiff_lzw", "jpeg"]]
    for mode, extension, options in cases:
        colours.convert(mode).save(f"in.{extension}", **options)
        copy(f"in.{extension}", "out.png")
        expected = Image.open(f"in.{extension}").convert("L" if mode in "1LA" else "RGB")
        report(f"Pillow {mode} {extension}", np.asarray(Image.open("out.png")), expected)


def check_stacks():
    import tifffile

    stack = random.integers(0, 60000, (5, 2, 70, 90)).astype(np.uint16)
    for options in [{"imagej": True}, {"ome": True, "tile": (32, 32), "compression": "zlib"}]:
        tifffile.imwrite("in.tif", stack, metadata={"axes": "ZCYX"}, **options)
        copy("in.tif", "out.tif", "model.dims=3")
        report(f"tifffile {options}", tifffile.imread("out.tif"), np.moveaxis(stack, 1, -1))
    for data in [stack[:, 0].astype(">f8"), stack[:, 0] > 30000]:
        tifffile.imwrite("in.tif", data, bigtiff=True)
        copy("in.tif", "out.tif")
        report(f"tifffile {data.dtype}", tifffile.imread("out.tif"), data)
    for data in [stack.astype(">i4"), np.asfortranarray(stack), stack > 30000]:
        np.save("in.npy", data)
        copy("in.npy", "out.npy")
        report(f"NumPy {data.dtype}", np.load("out.npy"), data)


def check_volumes():
    import nibabel

    affine = np.array([[0, -1.5, 0, 90], [1, 0, 0, -126], [0, 0, 2.5, -72], [0, 0, 0, 1]])
    cases = [(nibabel.Nifti1Image, (9, 8, 7), ">"), (nibabel.Nifti2Image, (9, 8, 7, 2), "<")]
    for kind, shape, order in [*cases, (nibabel.Nifti2Image, (40000, 2, 3), ">")]:
        image = kind(random.normal(size=shape), affine, kind.header_class(endianness=order))
        image.set_data_dtype(np.int16)
        image.set_qform(affine, 1)
        image.to_filename("in.nii.gz")
        copy("in.nii.gz", "out.nii.gz", "model.dims=3")
        result, source = nibabel.load("out.nii.gz"), nibabel.load("in.nii.gz")
        report(f"nibabel {shape}", result.get_fdata(), source.get_fdata(), 1e-6)
        report("  its sform", result.get_sform(), affine, 1e-6)
        report("  its qform", result.get_qform(), affine, 1e-6)

    Path("up.yaml").write_text("model: {dims: 3, layers: [{upsample: {scale: 2}}]}\n")
    predict("up.yaml", "in.nii.gz", "out.nii")
    finer = affine @ nibabel.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    report("nibabel, finer voxels", nibabel.load("out.nii").affine, finer, 1e-6)


def monai_windows(inputs, window, model, overlap):
    import torch

    # MONAI's networks, which are not used here, want a decorator that PyTorch has dropped.
    torch.jit.interface = getattr(torch.jit, "interface", lambda kind: kind)
    from monai.inferers import sliding_window_inference

    with torch.no_grad():
        return sliding_window_inference(inputs, window, 1, model, overlap, "gaussian")


def check_windows():
    import torch
    from torch import nn

    torch.manual_seed(0)
    volume = [nn.Conv3d(2, 8, 3, padding=1), nn.InstanceNorm3d(8), nn.Tanh(), nn.Conv3d(8, 5, 1)]
    picture = [nn.Conv2d(2, 8, 3, padding=1), nn.InstanceNorm2d(8), nn.PixelShuffle(2)]
    for layers, shape, window, overlap in [
        (volume, (45, 38, 41), (16, 24, 16), 0.5),
        (volume, (11, 50, 20), (16, 17, 20), 0.25),
        (picture, (100, 77), (32, 24), 0.5),
    ]:
        model = nn.Sequential(*layers).eval()
        inputs = torch.randn(2, 2, *shape)
        torch.onnx.export(model, torch.zeros(1, 2, *window), "model.onnx", dynamo=False)
        np.save("in.npy", inputs.numpy())
        expected = monai_windows(inputs, window, model, overlap)
        for ranks in [1, 3]:
            settings = [f"predict.window={list(window)}", f"predict.overlap={overlap}"]
            predict("model.onnx", "in.npy", "out.npy", *settings, ranks=ranks)
            report(f"MONAI {shape} on {ranks}", np.load("out.npy"), expected.numpy(), 1e-4)


def check_large_volume():
    import nibabel
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [nn.Conv3d(1, 8, 3, padding=1), nn.InstanceNorm3d(8), nn.ReLU(), nn.Conv3d(8, 100, 1)]
    model = nn.Sequential(*layers).eval()
    torch.onnx.export(model, torch.zeros(1, 1, 96, 96, 96), "model.onnx", dynamo=False)
    scan = random.integers(-1000, 1000, (384, 384, 256), dtype=np.int16)
    nibabel.Nifti1Image(scan, np.eye(4)).to_filename("in.nii")
    settings = ["predict.window=96", "predict.argmax=true", "memory.host=512MiB"]
    peak = predict("model.onnx", "in.nii", "out.nii", *settings)["peak_host_bytes"]
    assert peak <= 512 << 20, f"a peak of {peak} bytes"

    # Only the last two windows of each axis reach the far corner, so MONAI need not hold it all.
    part = torch.tensor(scan.T[-112:, -144:, -144:].astype(np.float32))[None, None]
    expected = monai_windows(part, 96, model, 0.5)[0, :, -48:, -96:, -96:].numpy()
    labels = np.asarray(nibabel.load("out.nii").dataobj).T[None, -48:, -96:, -96:]
    chosen = np.take_along_axis(expected, labels, 0)[0]
    report(f"labels in {peak / 2**20:.0f} MiB", chosen, expected.max(0), 1e-4)


def main():
    paths = [str(Path(path).resolve()) for path in sys.argv[3:]]
    checks = {
        "formats": [check_hdf5, check_pictures, check_stacks, check_volumes],
        "files": [lambda: check_files(paths)],
        "windows": [check_windows],
        "volume": [check_large_volume],
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for check in checks[sys.argv[2]]:
            check()


main()
