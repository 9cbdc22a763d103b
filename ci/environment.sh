# Sourced by the other scripts, with $root set to the checkout. Makes its virtual environment if need be,
# with the interpreter that PYTHON names, and puts it first on PATH.
if [ ! -x "$root/.venv/bin/pip" ]; then
    python="${PYTHON:-$(command -v python3 || echo python)}"
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "acid needs Python 3.11+. Set PYTHON to one.")'
    "$python" -m venv "$root/.venv"
fi
export PATH="$root/.venv/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1
