# shellcheck shell=bash
# What the other scripts share. CONVDIST_BUILD names another build folder than build/.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${CONVDIST_BUILD:-$root/build}
cores=$(env -u OMP_NUM_THREADS nproc)

# A checkout or build that belongs to someone else is left as it is.
if [[ -z ${CONVDIST_BUILD:-} ]] && ! [[ -w $build || (! -e $build && -w $root) ]]; then
    build=${XDG_CACHE_HOME:-$HOME/.cache}/convdist/build-$(cksum <<<"$root" | cut -d' ' -f1)
fi

# configure FOLDER [CMAKE_OPTION...]
configure() {
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S "$root" -B "$@" --log-level=WARNING
}

# build_and_test FOLDER [CTEST_OPTION...]
build_and_test() {
    cmake --build "$1" --parallel "$cores"
    ctest --test-dir "$@" --parallel "$cores" --output-on-failure --no-tests=error
}
