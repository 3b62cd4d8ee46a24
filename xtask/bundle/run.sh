#!/bin/sh
# Runs the bundled warpstore programs. It needs an NVIDIA driver and no Rust.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
export WARPSTORE_BIN="$here/warpstore"
export WARPSTORE_GOLDEN="${WARPSTORE_GOLDEN:-$here/tests/golden}"

usage() {
    cat >&2 <<END
usage: run.sh test [FILTER]      the tests; set WARPSTORE_DATA to include those on real data
       run.sh bench [FILTER]     the benchmarks; writes bench.json to the current folder. FBGEMM
                                 runs too if python3 can import it, unless --no-fbgemm is given
       run.sh sanitize [FILTER]  the CUDA tests under compute-sanitizer (memcheck, racecheck)
       run.sh demo               generate a click log and train on it
The command itself is $WARPSTORE_BIN.
END
    exit 2
}

# Runs a command line that ends in the test program and its arguments.
run_tests() {
    if [ -z "${WARPSTORE_DATA:-}" ]; then
        echo "WARPSTORE_DATA is not set, so the tests on real data are skipped." >&2
        set -- "$@" --skip real_data
    fi
    if ! command -v mpirun >/dev/null; then
        echo "There is no mpirun, so the tests on several ranks are skipped." >&2
        set -- "$@" --skip rank
    fi
    "$@"
}

[ $# -gt 0 ] || usage
task=$1
shift
case $task in
test)
    run_tests "$here/warpstore-tests" "$@"
    ;;
bench)
    exec "$here/warpstore-benches" --bench "$@"
    ;;
sanitize)
    [ $# -gt 0 ] || set -- ::cuda
    for tool in memcheck racecheck; do
        # train:: runs the command for thousands of steps; train_model:: covers its kernels.
        run_tests compute-sanitizer --tool "$tool" --error-exitcode 1 "$here/warpstore-tests" \
            --test-threads 1 --skip ::cpu --skip ::lockstep --skip train:: --skip rank "$@"
    done
    ;;
demo)
    exec "$WARPSTORE_BIN" demo --device cuda "$@"
    ;;
*)
    usage
    ;;
esac
