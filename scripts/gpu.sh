#!/usr/bin/env bash
# The GPU tests, then the benchmarks with Transformer-base, on a machine that may have no network.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
pack=$root/wheels work=$root/runs/gpu

fail() { echo "$0: $*" >&2 && exit 1; }
usage() {
    cat >&2 <<END
usage: $0 [--only tests|benchmarks] [DATA_BIN]
       $0 --pack [--python-version X.Y] [--installed FILE] [DATA_BIN]

DATA_BIN          a stock data-bin with one dictionary for both sides (default: generated text)
--pack            fill wheels/ with what the GPU machine lacks, and with any DATA_BIN
--python-version  that machine's (default: 3.12); one of that version must run here too
--installed       a list of that machine's packages, as from \`pip freeze\`
PYTHON chooses the interpreter. For --pack it must have this package (default: that of .venv).
END
    exit 1
}

action=run only='' version=3.12 installed='' data=''
while (($#)); do
    case $1 in
        --pack) action=pack ;;
        --only) [[ ${2:-} =~ ^(tests|benchmarks)$ ]] || usage && only=$2 && shift ;;
        --python-version) [[ ${2:-} =~ ^3\.[0-9]+$ ]] || usage && version=$2 && shift ;;
        --installed) [[ -f ${2:-} ]] || usage && installed=$2 && shift ;;
        -*) usage ;;
        *)
            compgen -G "$1/dict.*.txt" >/dev/null || fail "$1 is no data-bin: it has no dictionary"
            data=$(cd "$1" && pwd -P)
            ;;
    esac
    shift
done

pack() {
    local python=${PYTHON:-$root/.venv/bin/python} builder needs
    # fairseq has to be compiled, which takes a Python of the other machine's version.
    builder=$(PYENV_VERSION=$version "python$version" -c 'import sys; print(sys.executable)') ||
        fail "packing for Python $version needs a python$version on the PATH"
    needs=$("$python" "$root/scripts/list_wheels.py" "$version" ${installed:+"$installed"})

    # Into a new folder first, so that a failure leaves the earlier pack.
    mkdir -p "$work"
    draft=$(mktemp -d "$work/pack-XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    # This environment's pip, since later ones reject the metadata of omegaconf 2.0.
    # shellcheck disable=SC2086
    "$python" -m pip --python "$builder" wheel --quiet --no-deps --wheel-dir "$draft" $needs
    echo "$version" >"$draft/python-version"
    [[ -z $data ]] || cp -RL --no-preserve=mode "$data" "$draft/data"
    # Only what an earlier pack listed goes. Other files there are the user's.
    local name
    [[ ! -f $pack/packed ]] || while read -r name; do rm -rf "${pack:?}/${name:?}"; done <"$pack/packed"
    [[ ! -e $draft/data || ! -e $pack/data ]] || fail "$pack/data is in the way: move it"
    mkdir -p "$pack"
    ls "$draft" >"$pack/packed"
    mv "$draft"/* "$pack"
    echo "wheels/ holds $(du -sm --apparent-size "$pack" | cut -f1) MiB for Python $version."
}

unpack() {
    local packed found
    packed=$(<"$pack/python-version")
    found=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
    [[ $packed == "$found" ]] ||
        fail "wheels/ is for Python $packed: pack again with --python-version $found"
    rm -rf "$work/site"
    # Not with pip, whose later versions reject the metadata of omegaconf 2.0.
    grep '\.whl$' "$pack/packed" | while read -r wheel; do
        "$python" -m zipfile -e "$pack/$wheel" "$work/site"
    done
    echo "import dorb_fairseq_compat; dorb_fairseq_compat.install()" >"$work/site/sitecustomize.py"
    export PYTHONPATH=$root:$work/site
}

benchmark() {
    [[ -n $data ]] || data=$("$python" -m scripts.benchmarks.defaults --only-data)
    # Only a trained model's outputs end, and how long they are decides the time.
    local folder
    folder=$work/base-$(cat "$data"/dict.*.txt | cksum | cut -d ' ' -f 1) # a model for each corpus
    local trained=(--data "$data" --checkpoint "$folder/checkpoint_last.pt")
    "$python" -m fairseq_cli.train "$data" --save-dir "$folder" \
        --arch transformer --share-all-embeddings --optimizer adam --clip-norm 1 --max-tokens 4096 \
        --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 400 --max-update "${UPDATES:-1000}" \
        --disable-validation --save-interval 1000 --no-epoch-checkpoints --log-format none >/dev/null
    # shellcheck disable=SC2086
    "$python" -m scripts.benchmarks.update "${trained[@]}" ${BENCHMARK_FLAGS:-}
    # shellcheck disable=SC2086
    "$python" -m scripts.benchmarks.training "${trained[@]}" ${TRAINING_FLAGS:-}
}

run() {
    local python=${PYTHON:-python3} devices=${CUDA_VISIBLE_DEVICES:-0}
    [[ -n $data || ! -d $pack/data ]] || data=$pack/data
    cd "$root"
    [[ ! -f $pack/python-version ]] || unpack
    export CUDA_VISIBLE_DEVICES=${devices%%,*} # or fairseq would take them all
    "$python" -c 'import torch; torch.cuda.is_available() or print("No GPU: this measures the CPU.")'
    if [[ $only != benchmarks ]]; then
        "$python" -m pytest -q tests/training/test_accelerators.py tests/decoding -k gpu
    fi
    [[ $only == tests ]] || benchmark
}

"$action"
