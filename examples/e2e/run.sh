#!/usr/bin/env bash
# Restaurant descriptions with fewer slot errors, while BLEU is kept.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

[[ -d ${1:-} ]] || fail "usage: $0 CORPUS_FOLDER [WORK_FOLDER]; the README beside it has more"
corpus=$1 work=${2:-runs/e2e}

task=(--task text_to_text)
transformer 2 128 512 4
mle=(--batch-size 32)
decaying 2e-3 "${MLE_UPDATES:-5000}"
rl=(--batch-size 32 --lr "${RL_LR:-1e-4}" --max-update "${RL_UPDATES:-300}")
decoding=(--max-len-b 100)
matcher=$root/examples/e2e/slots.py bleu=bleu:lowercase=true
scoring=(--metrics "$matcher:slots,$matcher:errors,$bleu")
decoded=best
declare_rows keep

stage data dorb prepare table --train "$corpus"/trainset* --valid "$corpus"/devset* \
    --test "$corpus"/testset_w_refs* --source-column mr --target-column ref --vocab-size 1000 \
    --out "$work/data" --overwrite
start
row keep --criterion dorb --rewards "$matcher:slots" --keep "$bleu:floor=start-1" \
    --beam "${BEAM:-5}" "${decoding[@]}"
finish
