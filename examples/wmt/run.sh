#!/usr/bin/env bash
# The APDC slides' table 1: translation with a Transformer, from parallel text to the scores.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

[[ $# -ge 3 && -d $1 ]] ||
    fail "usage: $0 CORPUS_FOLDER SOURCE_LANG TARGET_LANG [WORK_FOLDER]; see the README beside it"
corpus=$1 source=$2 target=$3 work=${4:-runs/wmt-$2-$3}

case ${SIZE:=paper} in
paper)
    transformer 6 512 2048 8
    : "${VOCAB_SIZE:=32000}" "${MLE_UPDATES:=100000}" "${RL_UPDATES:=2000}"
    mle=(--max-tokens 4096 --update-freq "${UPDATE_FREQ:-8}" --lr 7e-4 --warmup-updates 4000)
    mle+=(--lr-scheduler inverse_sqrt --max-update "$MLE_UPDATES")
    mle+=(--save-interval-updates 2000 --keep-interval-updates 1)
    rl=(--batch-size 64 --lr "${RL_LR:-1e-5}")
    ;;
cpu)
    transformer 2 192 512 4
    : "${VOCAB_SIZE:=4000}" "${MLE_UPDATES:=6000}" "${RL_UPDATES:=150}"
    mle=(--max-tokens 2000)
    decaying 2e-3 "$MLE_UPDATES"
    rl=(--batch-size 32 --lr "${RL_LR:-5e-5}")
    ;;
*) fail "SIZE is paper or cpu, not $SIZE" ;;
esac
task=(--task wmt)
rl+=(--max-update "$RL_UPDATES")
scoring=(--metrics bleu,chrf,ter)
methods=(mixer rl4nmt apg apg_pdc rl4nmt_pdc apg_apdc)
declare_rows "${methods[@]}"

# split FLAG NAME: adds NAME.SOURCE and NAME.TARGET, or else NAME.xml, under any further suffixes.
files=()
split() {
    local found=()
    for path in "$corpus/$2".{"$source","$target",xml}{,.sgm}{,.gz,.xz}; do
        [[ -f $path ]] && found+=("$path")
    done
    ((${#found[@]})) || fail "$corpus has neither $2.$source and $2.$target nor $2.xml"
    files+=("$1" "${found[@]}")
}
split --train "${TRAIN:-train}"
split --valid "${VALID:-valid}"
split --test "${TEST:-test}"
stage data dorb prepare parallel --source-lang "$source" --target-lang "$target" "${files[@]}" \
    --vocab-size "$VOCAB_SIZE" --max-length 250 --out "$work/data" --overwrite
start
slides_rows bleu "${methods[@]}"
finish
