#!/usr/bin/env bash
# The DORB paper's table 1: question generation, from SQuAD's JSON to the scores.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

[[ -d ${1:-} ]] || fail "usage: $0 CORPUS_FOLDER [WORK_FOLDER]; the README beside it has more"
corpus=$1 work=${2:-runs/question_generation}

task=(--task question_generation)
decoding=(--max-len-b 50 --unkpen 100)
mle=(--batch-size 32)
: "${QPP_MODEL:=cross-encoder/quora-distilroberta-base}"
case ${SIZE:=paper} in
paper)
    : "${BEAM:=10}" "${QAP_MODEL:=distilbert/distilbert-base-cased-distilled-squad}"
    model=(--arch question_lstm)
    data=(--vocab-size 20000 --max-words 400)
    mle+=(--lr 1e-3 --lr-scheduler reduce_lr_on_plateau --lr-shrink 0.5 --patience 3)
    mle+=(--max-update "${MLE_UPDATES:-60000}")
    rl=(--batch-size 32 --lr "${RL_LR:-1e-6}" --max-update "${RL_UPDATES:=15000}")
    bandit=(--bandit-round 100 --controller-round 300 --bandit-valid-size "${VALID_SIZE:-500}")
    ;;
cpu)
    : "${QAP_MODEL:=distilbert/distilbert-base-cased-distilled-squad:max_length=96}"
    model=(--arch question_lstm_small)
    data=(--vocab-size 3000 --max-words 40)
    decaying 3e-3 "${MLE_UPDATES:-5200}"
    rl=(--batch-size 16 --lr "${RL_LR:-5e-5}" --max-update "${RL_UPDATES:=40}")
    bandit=(--bandit-round 10 --controller-round 30 --bandit-valid-size "${VALID_SIZE:-32}")
    ;;
*) fail "SIZE is paper or cpu, not $SIZE" ;;
esac
model+=(--optimizer adam --clip-norm 5)
rewards=${REWARDS:-rouge_l,qpp:model=$QPP_MODEL,qap:model=$QAP_MODEL}
scoring=(--protocol squad --learned "qpp:model=$QPP_MODEL,qap:model=$QAP_MODEL")
[[ -z ${SCORING:-} ]] || read -ra scoring <<<"$SCORING"
declare_rows shuffled $(reward_names "$rewards") alternate random sm hm
check_rewards "$rewards"

if [[ -f $corpus/doclist-train.txt ]]; then # Du et al. take their test set from the training file
    data+=(--train "$corpus"/train*.json* --train-articles "$corpus/doclist-train.txt")
    data+=(--test "$corpus"/train*.json* --test-articles "$corpus/doclist-test.txt")
else
    data+=(--train "$corpus"/train* --test "$corpus"/test*)
fi
stage data dorb prepare squad "${data[@]}" --valid "$corpus"/dev* --vocabulary words \
    --spacy-model "${SPACY_MODEL:-en_core_web_sm}" --out "$work/data" --overwrite
start
if wanted shuffled; then # a floor: the same model, asked about the wrong words
    save shuffled.txt python "$root/examples/question_generation/shuffle_answers.py" "$work/data"
    stage shuffled.test fairseq-interactive "$work/data" --user-dir dorb_fairseq "${task[@]}" \
        --path "$best" --beam "${BEAM:-5}" "${decoding[@]}" --input "$work/shuffled.txt" \
        --buffer-size 1024 --batch-size 64
    systems+=(--system "shuffled=$work/shuffled.test.log")
fi
dorb_rows "$rewards" --bandit-gamma 0.1 "${bandit[@]}"
finish
