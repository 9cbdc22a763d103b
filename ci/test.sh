#!/bin/sh
# Installs acid and its test tools into .venv in the checkout, and runs the tests. Arguments go to pytest.
set -eu
root="$(cd "$(dirname "$0")/.." && pwd)"
. "$root/ci/environment.sh"
cd "$root"

echo "Installing acid and its test tools into $root/.venv, which takes a few minutes the first time ..."
# Editable, so that the processes that tests start run this checkout too.
python -m pip install --quiet --editable ".[test]"
exec python -m pytest --numprocesses auto --dist loadfile "$@"
