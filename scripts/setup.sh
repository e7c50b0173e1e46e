#!/usr/bin/env bash
# Builds .venv with the package, editable, and its development tools. Safe to repeat.
# PYTHON chooses the interpreter (3.10 to 3.12), and TORCH the torch requirement.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

stamp=.venv/installed
wanted="$PWD ${TORCH:-} $(cat pyproject.toml setup.py | cksum)"
[[ -f $stamp && $(<"$stamp") == "$wanted" ]] && exit 0

if [[ ! -x .venv/bin/pip ]]; then
    python=${PYTHON:-python3}
    if ! "$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))'; then
        echo "Python 3.10 to 3.12 is needed: set PYTHON to one, such as PYTHON=python3.11" >&2
        exit 1
    fi
    "$python" -m venv .venv
fi

echo "Installing into .venv; the first time takes several minutes and needs a C++ compiler." >&2
install() { .venv/bin/python -m pip install --quiet --no-compile "$@"; }
install "pip<24.1" wheel # later pips reject the metadata of omegaconf 2.0, which fairseq needs
install "${TORCH:-torch==2.13.0}"
install --editable ".[dev]"
# pip would compile on one core. Some packages ship a file that is not Python 3, which does no harm.
.venv/bin/python -W ignore -m compileall -qq -j 0 .venv/lib dorb_fairseq || true
echo "$wanted" >"$stamp"
