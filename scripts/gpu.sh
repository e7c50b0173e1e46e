#!/usr/bin/env bash
# The GPU tests, then the benchmarks with Transformer-base, on a machine that may have no network.
#
#   scripts/gpu.sh --pack            where there is a network: fills wheels/, to be copied along
#   scripts/gpu.sh BASELINE_FOLDER   on the GPU machine, whose Python has torch, numpy and numba
#
# PYTHON chooses the interpreter. For --pack it must be the GPU machine's version, with this
# package installed (as in .venv).
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=${PYTHON:-python3} work=$root/runs/gpu

if [[ ${1:-} == --pack ]]; then
    # shellcheck disable=SC2046
    exec "$python" -m pip wheel --quiet --no-deps --wheel-dir "$root/wheels" \
        $("$python" "$root/scripts/list_wheels.py")
fi
[[ -f ${1:-}/plain_steps.py ]] || { echo "usage: $0 --pack | BASELINE_FOLDER" >&2 && exit 1; }
baseline=$(cd "$1" && pwd)
cd "$root"

if [[ -d wheels ]]; then
    # Not with pip, whose later versions reject the metadata of omegaconf 2.0.
    for wheel in wheels/*.whl; do "$python" -m zipfile -e "$wheel" "$work/site"; done
    echo "import dorb_fairseq_compat; dorb_fairseq_compat.install()" >"$work/site/sitecustomize.py"
    export PYTHONPATH=$root:$work/site
fi
"$python" -c 'import torch; torch.cuda.is_available() or print("No GPU: this measures the CPU.")'
"$python" -m pytest -q tests/criterions/test_accelerators.py tests/decoding -k gpu
devices=${CUDA_VISIBLE_DEVICES:-0}
export CUDA_VISIBLE_DEVICES=${devices%%,*} # or fairseq would take them all

# Only a trained model's outputs end, and how long they are decides the time.
model=$work/base/checkpoint_last.pt
"$python" -m fairseq_cli.train "$baseline/multi30k/data-bin" --save-dir "$work/base" \
    --arch transformer --share-all-embeddings --optimizer adam --clip-norm 1 --max-tokens 4096 \
    --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 400 --max-update "${UPDATES:-1000}" \
    --disable-validation --save-interval 1000 --no-epoch-checkpoints --log-format none >/dev/null
# shellcheck disable=SC2086
"$python" scripts/benchmark.py "$baseline" --checkpoint "$model" ${BENCHMARK_FLAGS:-}
# shellcheck disable=SC2086
"$python" scripts/benchmark_training.py "$baseline" --checkpoint "$model" ${TRAINING_FLAGS:-}
