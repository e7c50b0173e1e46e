#!/usr/bin/env bash
# Fine-tunes the translation recipe's Transformer-base on several nodes. See the README beside it.
#SBATCH --job-name=dorb
#SBATCH --nodes=8
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [[ $# -lt 3 || -z ${SLURM_JOB_NODELIST:-} ]]; then
    echo "usage: sbatch train.sbatch DATA CHECKPOINT SAVE_DIR [FAIRSEQ_FLAGS...]" >&2
    exit 1
fi
data=$1 checkpoint=$2 save_dir=$3
shift 3

hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
launch=(--nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu)
launch+=(--rdzv-backend c10d --rdzv-endpoint "${hosts%%$'\n'*}:${PORT:-29500}")
launch+=(--rdzv-id "$SLURM_JOB_ID")

flags=(--user-dir dorb_fairseq --task wmt --arch transformer --share-all-embeddings --fp16)
flags+=(--criterion apdc --rewards bleu --finetune-from-model "$checkpoint" --save-dir "$save_dir")
flags+=(--optimizer adam --adam-betas '(0.9,0.98)' --lr 1e-5 --clip-norm 1 --label-smoothing 0.1)
flags+=(--batch-size 64 --max-update 2000 --bandit-round 50 --log-format simple)
flags+=(--save-interval-updates 200 --keep-interval-updates 1 --no-epoch-checkpoints)
# Only this backend can skip a batch that runs out of memory.
flags+=(--ddp-backend legacy_ddp)

# A step does not inherit --cpus-per-task on every Slurm.
exec srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    torchrun "${launch[@]}" -m fairseq_cli.train "$data" "${flags[@]}" "$@"
