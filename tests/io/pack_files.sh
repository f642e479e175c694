#!/usr/bin/env bash
# Makes the files that docs/data.md packs. Usage: pack_files.sh BUILD
set -euo pipefail

"$1/tests/walkthrough_files"
mv photos pets
for scan in scans/*.nii.gz; do
    cp "$scan" "${scan%.nii.gz}_t1.nii.gz"
    mv "$scan" "${scan%.nii.gz}_t2.nii.gz"
done

# Two pictures of 8 by 8, and their labels.
printf '\0\0\10\3\0\0\0\2\0\0\0\10\0\0\0\10%0128d' 0 | gzip >train-images-idx3-ubyte.gz
printf '\0\0\10\1\0\0\0\2\0\1' | gzip >train-labels-idx1-ubyte.gz
