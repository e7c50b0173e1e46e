import os
import subprocess

from fairseq import options
from torch.distributed.run import get_args_parser

from dorb_fairseq.training import config
from tests import toy

SCRIPT = toy.ROOT / "examples" / "multi_node" / "train.sbatch"


def test_the_job_gives_srun_a_valid_torchrun_of_fairseq_train(tmp_path):
    stand_ins = {"srun": 'printf "%s\\n" "$@"', "scontrol": '[ "$3" = "n[3-4]" ] && seq -f n%g 3 4'}
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    job = {"JOB_NODELIST": "n[3-4]", "JOB_NUM_NODES": "2", "JOB_ID": "7", "CPUS_PER_TASK": "32"}
    environment = {f"SLURM_{name}": value for name, value in job.items()}
    environment["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", SCRIPT, "my data", "mle.pt", "run", "--criterion", "scst"]
    words = subprocess.check_output(command, env=environment, text=True).splitlines()

    launch = get_args_parser().parse_args(words[words.index("torchrun") + 1 :])
    assert (launch.nnodes, launch.rdzv_endpoint, launch.rdzv_id) == ("2", "n3:29500", "7")
    assert (launch.module, launch.training_script) == (True, "fairseq_cli.train")
    args = options.parse_args_and_arch(options.get_training_parser(), launch.training_script_args)
    config.check(args)
    assert (args.data, args.finetune_from_model, args.criterion) == ("my data", "mle.pt", "scst")
    sizes = (args.encoder_layers, args.decoder_embed_dim, args.decoder_ffn_embed_dim)
    assert sizes == (6, 512, 2048)  # those of the translation recipe's checkpoint
