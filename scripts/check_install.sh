#!/usr/bin/env bash
# Installs seqbatch outside the checkout, from a wheel and from the git URL of HEAD, and runs the main job.
# Usage: scripts/check_install.sh PYTHON...   The first also tries each extra that needs no GPU, and runs the
# core tests on the lowest allowed dependencies.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

check() {
    local python=$1
    shift
    rm -rf venv out
    "$python" -m venv venv
    venv/bin/pip install --quiet "$@"
    [ -f data.parquet ] || venv/bin/python "$root/scripts/demo_data.py" data.parquet
    venv/bin/seqbatch pack data.parquet --config "$root/configs/demo.toml" --out out --quiet
    venv/bin/python -m seqbatch verify out --source
    venv/bin/python "$root/scripts/demo_read.py" out >/dev/null
    ls venv/lib/*/site-packages/seqbatch/py.typed >/dev/null
    echo "$(venv/bin/seqbatch --version) works on $(venv/bin/python --version) from ${*##*/}"
}

"$1" -m pip wheel --quiet --no-deps --wheel-dir . "$root"
for python in "$@"; do
    check "$python" ./seqbatch-*.whl
    check "$python" "git+file://$root"
done

wheel=$(echo ./seqbatch-*.whl)
for extra in text audio dask; do
    check "$1" "${wheel}[$extra]"
    venv/bin/python "$root/scripts/try_extra.py" "$extra"
done
check "$1" "seqbatch[torch,text,audio,dask] @ git+file://localhost$root"
for extra in torch text audio dask; do
    venv/bin/python "$root/scripts/try_extra.py" "$extra"
done

lowest=$("$1" -c "import sys, tomllib; print(*tomllib.load(open(sys.argv[1], 'rb'))['project']['dependencies'])" "$root/pyproject.toml")
# shellcheck disable=SC2086
check "$1" "$wheel" ${lowest//>=/==} pytest
venv/bin/pytest -q -p no:cacheprovider "$root"/tests/execution/test_processes.py \
    "$root"/tests/source/test_{bad_rows,sources,vocabulary,writers}.py "$root"/tests/{format,writer/test_properties.py}
