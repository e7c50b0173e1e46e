#!/usr/bin/env bash
# Sets up, then tunes a pretrained model on a small generated table.
# Usage: quickstart.sh [WORK_FOLDER [FLAGS OF dorb tune]]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/scripts/setup.sh"
PATH=$root/.venv/bin:$PATH work=${1:-$root/runs/quickstart}

python "$root/examples/make_sample.py" "$work/sample"
dorb tune --model google/flan-t5-small --train "$work/sample/pairs.csv" \
    --rewards rouge_l --keep chrf --minutes 20 --max-update 30 --out "$work/run" "${@:2}"
echo "The table is generated, so these scores show only that the pipeline works."
