#!/usr/bin/env bash
# Sets up, then on a small generated WebNLG sample: prepare, MLE, a control, dorb, apdc, generate,
# a table of scores and a report. Usage: quickstart.sh [WORK_FOLDER]
set -euo pipefail
"$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
PATH=$root/.venv/bin:$PATH work=${1:-$root/runs/quickstart} BEAM=1 decoded=best

task=(--task webnlg)
transformer 2 64 128 4
mle=(--max-tokens 1000 --lr 5e-3 --lr-scheduler polynomial_decay --warmup-updates 50)
mle+=(--total-num-update 250 --max-update 250 --validate-interval 5 --save-interval 5)
rl=(--batch-size 16 --lr 3e-4 --max-update 60)
rounds=(--beam "$BEAM")
rewards=bleu,rouge_l,chrf
scoring=(--metrics "$rewards")

python "$root/examples/make_sample.py" "$work/sample"
stage data dorb prepare webnlg --train "$work/sample/train.xml" --valid "$work/sample/dev.xml" \
    --test "$work/sample/test.xml" --vocab-size 500 --out "$work/data" --overwrite
start
row dorb --criterion dorb --rewards "$rewards"
row apdc --criterion apdc --bandit-metrics "$rewards"
finish
echo "The sample is generated, so these scores show only that the pipeline works."
