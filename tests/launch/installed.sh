#!/usr/bin/env bash
# An installed prefix works after it is moved. Usage: installed.sh CMAKE BUILD
set -euxo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
"$1" --install "$2" --prefix first >/dev/null
mv first "moved prefix"
prefix="$folder/moved prefix"
PATH=$prefix/bin:$PATH

cp "$prefix/share/convdist/examples/restoration/train.yaml" .
convdist-generate restore train.h5 2 1,8,8
mpirun -np 2 convdist train.yaml train.steps=1
test -s runs/train/weights.safetensors
test -s "$prefix/share/convdist/job.schema.json"
grep -q '^\.SS .*convdist predict' "$prefix/share/man/man1/convdist.1"

# shellcheck source=/dev/null
. "$prefix/share/bash-completion/completions/convdist"
completions() {
    COMP_WORDS=(convdist "$@") COMP_CWORD=$#
    _convdist
    echo "${COMPREPLY[*]}"
}
[[ $(completions pre) == predict ]]
[[ $(completions plan train.y) == train.yaml ]]
[[ $(completions plan train.yaml --r) == --ranks ]]
[[ $(completions train.yaml --res) == '--resume --restart' ]]
[[ $(completions eval train.yaml memory.h) == memory.host= ]]
