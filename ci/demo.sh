#!/bin/sh
# Installs acid into .venv in the checkout, and runs the demo. Usage: ci/demo.sh [DIR]
set -eu
root="$(cd "$(dirname "$0")/.." && pwd)"
. "$root/ci/environment.sh"

echo "Installing acid into $root/.venv, which takes a few minutes the first time ..."
# Editable, as for the tests: pip cannot remove the kernels that numba caches in a plain install, and the
# directory that they leave would hide the checkout from the tests.
python -m pip install --quiet --editable "$root"
exec acid demo "$@"
