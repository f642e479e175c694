#!/usr/bin/env bash
# Each folder includes only the folders below it, and each library stays in the folders that wrap it.
set -euo pipefail

declare -A may_use=(
    [base]='base'
    [model]='base|model'
    [partition]='base|model|partition'
    [kernels]='base|kernels'
    [comm]='base|comm'
    [engine]='base|model|partition|kernels|comm|engine'
    [launch]='base|model|partition|kernels|comm|engine|launch'
)
declare -A libraries=(
    [kernels]='dnnl|oneapi|cuda|cudnn|cublas'
    [comm]='mpi|nccl|cuda'
    [engine]='hdf5|H5'
    [launch]='yaml|mpi|hdf5' # the last two for their versions
)
any_folder="${may_use[launch]}|tests|bench|examples|fuzz|\.\."
any_library=$(IFS='|' && echo "${libraries[*]}")

# Prints each forbidden include under the tree $1.
crossings() {
    local folder include='#\s*include\s*["<]'
    for folder in "${!may_use[@]}"; do
        grep -rnE "^\s*$include(($any_folder)/|$any_library)" "$1/$folder" |
            grep -vE "$include((${may_use[$folder]})/|${libraries[$folder]:-$^})" || true
    done
}

planted=$(mktemp -d)
trap 'rm -r "$planted"' EXIT
(cd "$planted" && mkdir "${!may_use[@]}")
echo '#include "model/network.h"' | tee "$planted/kernels/up.c" >"$planted/partition/down.c"
echo '#include <mpi.h>' | tee "$planted/partition/impure.c" >"$planted/comm/wrapped.c"
if [[ $(crossings "$planted" | grep -oE '\w+\.c' | sort | xargs) != "impure.c up.c" ]]; then
    echo "the check misses includes that were planted for it"
    exit 1
fi

found=$(crossings "$1")
if [[ $found ]]; then
    printf 'These includes go against the arrows of docs/architecture.md:\n%s\n' "$found"
    exit 1
fi
