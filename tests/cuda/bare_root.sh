#!/usr/bin/env bash
# Proves a bundle: in a minimal Debian that has no MPI, HDF5, oneDNN or YAML library, four ranks
# train as one does. It needs root, and debootstrap with a mirror, so ctest does not run it.
# Usage: bare_root.sh ARCHIVE ROOT, where the folder ROOT is made if it is missing.
set -euo pipefail

archive=$1 bare=$2
# shellcheck source=/dev/null
[[ -d $bare ]] || debootstrap --variant=minbase "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$bare"
if find "$bare/usr" -name 'lib*' | grep -E '/lib(mpi|hdf5|dnnl|yaml)'; then
    echo "$bare is not bare" >&2
    exit 1
fi
place=$(mktemp -d "$bare/opt/any place.XXXXXX")
trap 'rm -rf "$place"' EXIT
tar -C "$place" -xf "$archive"

cat >"$place/inside" <<'INSIDE'
set -euo pipefail
cd "$(dirname "$0")"
PATH=$PWD/convdist-bundle/bin:$PATH
four=(mpirun --oversubscribe --bind-to none -np 4)
convdist --version
cp convdist-bundle/examples/restoration/train.yaml .
convdist-generate restore train.h5 8 1,24,24
job=(train.yaml train.batch=4 train.steps=2 --json)
loss() { grep -oE '"loss": *[-+.e0-9]+' | sed 's/.*: *//'; }
one=$(convdist "${job[@]}" output=one | loss)
many=$("${four[@]}" convdist "${job[@]}" output=four 'partition.default={height: 2, filter: 2}' | loss)
echo "loss: $one on one rank, $many on four"
awk -v a="$one" -v b="$many" 'BEGIN { exit !(a > 0 && (a - b) ^ 2 < (1e-4 * a) ^ 2) }'
"${four[@]}" convdist-bundle/build/tests/draws 0 5
convdist-generate restore image.h5 1 1,64,64
for format in png jpg tif nii; do
    convdist predict train.yaml image.h5 "image.$format" output=four precision=bf16 memory.host=null
done
echo "the bundle works"
INSIDE

# shellcheck disable=SC2016 # the inner shell expands them
enter='mount -t proc proc "$1/proc"; mount -rt sysfs sys "$1/sys"; mount -t tmpfs shm "$1/dev/shm"
       exec chroot "$@"'
unshare --mount sh -ec "$enter" sh "$bare" env -i PATH=/usr/bin:/bin HOME=/tmp \
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 bash "${place#"$bare"}/inside"
