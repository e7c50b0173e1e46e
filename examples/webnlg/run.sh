#!/usr/bin/env bash
# The DORB paper's table 2: WebNLG with a planner and a copying LSTM, from XML to the scores.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

[[ -d ${1:-} ]] || fail "usage: $0 CORPUS_FOLDER [WORK_FOLDER]; the README beside it has more"
corpus=$1 work=${2:-runs/webnlg}

task=(--task webnlg)
model=(--arch webnlg_lstm --optimizer adam --clip-norm 5)
decoding=(--max-len-b 100 --unkpen 100)
mle=(--batch-size 64)
case ${SIZE:=paper} in
paper)
    : "${ENTAILMENT_MODEL:=FacebookAI/roberta-large-mnli}" "${VALID_SIZE:=96}"
    ENTAILMENT_MODEL+=:cap=false # the paper's length factor
    mle+=(--lr 1e-3 --lr-scheduler reduce_lr_on_plateau --lr-shrink 0.5 --patience 5)
    mle+=(--max-update "${MLE_UPDATES:-20000}")
    rl=(--batch-size 64 --lr "${RL_LR:-1e-6}" --max-update "${RL_UPDATES:=3000}")
    ;;
cpu)
    : "${ENTAILMENT_MODEL:=cross-encoder/nli-MiniLM2-L6-H768}" "${VALID_SIZE:=32}"
    decaying 4e-3 "${MLE_UPDATES:-2840}"
    rl=(--batch-size 16 --lr "${RL_LR:-2e-5}" --max-update "${RL_UPDATES:=40}")
    ;;
*) fail "SIZE is paper or cpu, not $SIZE" ;;
esac
rewards=${REWARDS:-rouge_l,bleu,entailment:model=$ENTAILMENT_MODEL}
scoring=(--protocol webnlg2017 --learned "entailment:model=$ENTAILMENT_MODEL")
[[ -z ${SCORING:-} ]] || read -ra scoring <<<"$SCORING"
declare_rows unplanned $(reward_names "$rewards") alternate random sm hm
check_rewards "$rewards"

# The 2017 test folder also holds a part of this file, and a copy without texts.
test=("$corpus/test/testdata_with_lex.xml")
[[ -f ${test[0]} ]] || test=("$corpus"/test*)
splits=(--train "$corpus"/train* --valid "$corpus"/dev* --test "${test[@]}")
prepare=(dorb prepare webnlg "${splits[@]}" --vocabulary words --vocab-size 6000 --overwrite)

stage plan dorb plan "${splits[@]}" --out "$work/planner.pt"
stage data "${prepare[@]}" --planner "$work/planner.pt" --out "$work/data"
start
if wanted unplanned; then # the same model, reading the triples as the corpus lists them
    stage data-unplanned "${prepare[@]}" --out "$work/data-unplanned"
    generate unplanned "$best" "$work/data-unplanned"
    systems+=(--system "unplanned=$work/unplanned.test.log")
fi
dorb_rows "$rewards" --bandit-gamma 0.15 --bandit-round 10 --controller-round 30 \
    --bandit-valid-size "$VALID_SIZE"
finish
