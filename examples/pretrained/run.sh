#!/usr/bin/env bash
# A pretrained model on WebNLG: a short MLE stage, DORB with three rewards, and an exported model.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

[[ -d ${1:-} ]] || fail "usage: $0 CORPUS_FOLDER [WORK_FOLDER]; the README beside it has more"
corpus=$1 work=${2:-runs/pretrained}

: "${MODEL:=google-t5/t5-small}"
task=(--task webnlg)
model=(--arch hf_seq2seq --hf-model "$MODEL" --optimizer adam --clip-norm 1)
decoding=(--max-len-b 120)
case ${SIZE:=paper} in
paper)
    mle=(--batch-size 32)
    decaying 5e-4 "${MLE_UPDATES:-6000}"
    rl=(--batch-size 32 --lr "${RL_LR:-2e-5}" --max-update "${RL_UPDATES:=1000}")
    rounds=(--bandit-valid-size 200)
    ;;
cpu)
    model+=(--dropout 0) # it sees each pair once at most
    mle=(--batch-size 16 --log-interval 20)
    decaying 1e-3 "${MLE_UPDATES:-400}"
    rl=(--batch-size 16 --lr "${RL_LR:-5e-5}" --max-update "${RL_UPDATES:=60}")
    rounds=(--bandit-valid-size 48 --bandit-round 6)
    ;;
*) fail "SIZE is paper or cpu, not $SIZE" ;;
esac
scoring=(--protocol webnlg2017)
declare_rows dorb

test=("$corpus/test/testdata_with_lex.xml")
[[ -f ${test[0]} ]] || test=("$corpus"/test*)
stage data dorb prepare webnlg --train "$corpus"/train* --valid "$corpus"/dev* --test "${test[@]}" \
    --hf-tokenizer "$MODEL" --prefix describe: --out "$work/data" --overwrite
start
row dorb --criterion dorb --rewards bleu,chrf,rouge_l
if wanted dorb; then
    stage export dorb export "$work/dorb/checkpoint_last.pt" --out "$work/exported"
fi
finish
