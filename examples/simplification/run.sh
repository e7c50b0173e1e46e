#!/usr/bin/env bash
# Simpler sentences by SARI, from a pretrained model, while BLEU stays above a floor.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

[[ -d ${1:-} ]] || fail "usage: $0 CORPUS_FOLDER [WORK_FOLDER]; the README beside it has more"
corpus=$1 work=${2:-runs/simplification}

: "${MODEL:=google-t5/t5-small}" "${BEAM:=1}"
task=(--task text_to_text)
model=(--arch hf_seq2seq --hf-model "$MODEL" --optimizer adam --clip-norm 1 --dropout 0)
mle=(--batch-size 16 --log-interval 20)
decaying 1e-3 "${MLE_UPDATES:-400}"
rl=(--batch-size 8 --lr "${RL_LR:-2e-4}" --max-update "${RL_UPDATES:-200}")
rounds=(--bandit-valid-size 64)
decoding=(--max-len-b 100)
bleu=bleu:lowercase=true
scoring=(--metrics "sari,$bleu")
decoded=best
declare_rows keep

for split in valid test; do
    save "$split.jsonl" python "$root/examples/simplification/to_table.py" "$corpus" "$split"
done
# ASSET has no training set.
stage data dorb prepare table --train "$work/valid.jsonl" --valid-share 0.15 \
    --test "$work/test.jsonl" --hf-tokenizer "$MODEL" --prefix simplify: \
    --out "$work/data" --overwrite
start
row keep --criterion dorb --rewards sari --keep "$bleu:floor=${BLEU_FLOOR:-76}" \
    --beam "$BEAM" "${decoding[@]}"
finish
