#!/usr/bin/env bash
# Runs tests with the oldest version of each library that pyproject.toml allows. Needs uv.
#
#   scripts/check_lower_bounds.sh FOLDER [PYTEST_ARGUMENT...]
#
# The environment goes in FOLDER, and takes several GB. PYTHON chooses its interpreter (3.10).
set -euo pipefail
folder=$(realpath -m "${1:?name a folder for the environment}")
shift
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[[ -f $folder/pyvenv.cfg ]] || uv venv --quiet --no-project --python "${PYTHON:-3.10}" "$folder"
install() { uv pip install --quiet --python "$folder" "$@"; }
# The tools of the dev extra have no bounds, so they come second, at their newest.
install --resolution lowest-direct --upgrade --requirements pyproject.toml \
    --extra hf --extra lora --extra meteor --extra spacy
uv pip freeze --quiet --python "$folder" --exclude-editable | grep -v ^setuptools= >"$folder/oldest.txt"
install --resolution lowest-direct --upgrade-package setuptools "$(grep -om1 'setuptools>=[0-9.]*' pyproject.toml)"
install --constraints "$folder/oldest.txt" --editable ".[dev]" pip

PATH=$folder/bin:$PATH exec pytest "$@"
