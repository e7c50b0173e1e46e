#!/usr/bin/env bash
# The APDC slides' table 3: summaries by a pointer-generator, from raw stories to the scores.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

[[ -d ${1:-} ]] || fail "usage: $0 CORPUS_FOLDER [WORK_FOLDER]; the README beside it has more"
corpus=$1 work=${2:-runs/summarization}

task=(--task summarization)
: "${BEAM:=4}" "${ROLLOUT_STRIDE:=10}" "${MIXER_STEP:=8}"
decoding=(--min-len 35 --max-len-b 120 --unkpen 100)
case ${SIZE:=paper} in
paper)
    model=(--arch pointer_generator)
    data=(--vocab-size 50000)
    mle=(--batch-size 16 --lr 1e-3 --lr-scheduler reduce_lr_on_plateau --lr-shrink 0.5)
    mle+=(--patience 3 --max-update "${MLE_UPDATES:-230000}")
    rl=(--batch-size 16 --lr "${RL_LR:-1e-5}" --max-update "${RL_UPDATES:=10000}")
    rounds=(--bandit-round 200)
    ;;
cpu)
    model=(--arch pointer_generator_small)
    data=(--vocab-size 3000 --max-words 120)
    mle=(--batch-size 16)
    decaying 4e-3 "${MLE_UPDATES:-2340}"
    rl=(--batch-size 8 --lr "${RL_LR:-1e-4}" --max-update "${RL_UPDATES:=100}")
    rounds=(--bandit-round 25 --bandit-valid-size 100)
    ;;
*) fail "SIZE is paper or cpu, not $SIZE" ;;
esac
model+=(--optimizer adam --clip-norm 2)
scoring=(--protocol cnndm)
methods=(mixer otrl apg apg_pdc apg_apdc)
declare_rows lead "${methods[@]}"
check_rewards "${REWARD:=rouge_lsum}"

if [[ -f $corpus/all_train.txt ]]; then # the official split, by the lists of URLs
    stories=("$corpus"/{cnn,dailymail}/stories)
    data+=(--train "${stories[@]}" --train-urls "$corpus/all_train.txt")
    data+=(--valid "${stories[@]}" --valid-urls "$corpus/all_val.txt")
    test=(--test "${stories[@]}" --test-urls "$corpus/all_test.txt")
else
    data+=(--train "$corpus"/train* --valid "$corpus"/val*)
    test=(--test "$corpus"/test*)
fi
stage data dorb prepare cnndm "${data[@]}" "${test[@]}" --vocabulary words --out "$work/data" \
    --overwrite
start
if wanted lead; then # a floor that needs no model
    save lead.test.log python "$root/examples/summarization/lead.py" "${test[@]}"
    systems+=(--system "lead=$work/lead.test.log")
fi
slides_rows "$REWARD" "${methods[@]}"
finish
