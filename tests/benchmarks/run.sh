#!/usr/bin/env bash
# Install acid and its peers, write the surveys, and race:
#     bash tests/benchmarks/run.sh SCRATCH [patch] [all] [wide_small] [wide_large]
# SCRATCH needs 15 GB, and is reused. Run nothing else meanwhile.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?give a scratch directory}"
cd "$1"
shift

environment() {
    [ -d "$1" ] || python3 -m venv "$1"
    "$1/bin/pip" install --quiet "${@:2}"
}
survey() { [ -d "$1" ] || lsdb/bin/python "$here/make_sky.py" "$@"; }

environment ours "$here/../.."
environment lsdb lsdb==0.11.1 hats-import psutil duckdb matplotlib
environment pyacid pyacid==0.7.0a2

for suite in ${@:-patch all wide_small wide_large}; do
    jobs=jobs.py options=() repeats=3
    case $suite in
    patch) survey patch --rows 12000000 --seed 78 ;;
    all) survey all --rows 3000000 --seed 1 --sky all --per-file 8000 ;;
    wide_small) survey wide_small --rows 1000000 --seed 22 --per-file 400000 ;;
    wide_large) survey wide_large --rows 10000000 --seed 23 --per-file 400000; repeats=1 ;;
    esac
    if [[ $suite == wide_* ]]; then
        environment pyacid pandas
        [ -d "$suite/wide" ] || ours/bin/python "$here/make_extras.py" "$suite"
        jobs=wide_jobs.py options=(--suite wide --duckdb lsdb/bin/python --limit 45)
    fi
    ours/bin/python "$here/$jobs" acid "$suite" 1 >/dev/null # compiles the kernels
    lsdb/bin/python "$here/race.py" "$suite" --ours ours/bin/python --pyacid pyacid/bin/python --lsdb lsdb/bin/python \
        --json "$suite.json" --repeats $repeats "${options[@]}"
done
[ ! -f patch.json ] || lsdb/bin/python "$here/chart.py" patch.json speed.png
