"""`fairseq-train` in processes of its own, forked from one server that has paid for the imports."""

import atexit
import functools
import multiprocessing
import multiprocessing.forkserver
import os
import socket
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from fairseq import distributed_utils
from fairseq_cli import train as train_cli

from tests import configs, toy

_CONTEXT = multiprocessing.get_context("forkserver")
_PATIENCE = 60  # seconds, after which a process counts as hung


class Ended(NamedTuple):
    code: int
    output: str


def start(data, save_dir, flags, processes=1, before=None, slurm=False):
    """How each process ended. Each first calls `before(rank)`, which must be picklable.

    No launcher stands by to end the others when one fails.
    """
    _start_server()
    if processes > 1:
        flags += f" --distributed-world-size {processes} --distributed-backend gloo"
    cfg = configs.convert(toy.parse(data, f"--no-epoch-checkpoints {flags}"))
    cfg.checkpoint.save_dir = str(save_dir)
    with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as door:
        port = door.getsockname()[1]
        cfg.distributed_training.distributed_port = port if slurm else -1
        if slurm:
            (scontrol := Path(scratch, "scontrol")).write_text("#!/bin/sh\necho 127.0.0.1\n")
            scontrol.chmod(0o755)
        started = []
        logs = [Path(scratch, f"rank{rank}.log") for rank in range(processes)]
        try:
            for rank, log in enumerate(logs):
                variables = _slurm(rank, processes) if slurm else _torchrun(rank, processes, port)
                variables["PATH"] = f"{scratch}{os.pathsep}{os.environ['PATH']}"
                job = (cfg, variables, None if rank else door, log, before, rank)
                process = _CONTEXT.Process(target=_run, args=job)
                process.start()
                started.append(process)
            door.close()
            for process in started:
                process.join(_PATIENCE)
                assert not process.is_alive(), [log.read_text() for log in logs]
        finally:
            for process in started:
                process.kill()
        return [Ended(p.exitcode, log.read_text()) for p, log in zip(started, logs, strict=True)]


def train(data, save_dir, flags, processes=1, before=None, slurm=False):
    """The last checkpoint of a run that must succeed."""
    ended = start(data, save_dir, flags, processes, before, slurm)
    assert [code for code, _ in ended] == [0] * processes, "\n".join(e.output for e in ended)
    return save_dir / "checkpoint_last.pt"


def _torchrun(rank, processes, port):
    if processes == 1:
        return {}
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": processes}
    return {**place, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}


def _slurm(rank, processes):
    place = {"PROCID": rank, "LOCALID": rank, "NODEID": 0, "NNODES": 1, "NTASKS": processes}
    return {f"SLURM_{name}": value for name, value in (place | {"STEP_NODELIST": "n[1]"}).items()}


@functools.cache
def _start_server():
    _CONTEXT.set_forkserver_preload(["tests.warm_up"])
    # Neither threads nor a GPU survive a fork.
    variables = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    variables["USE_LIBUV"] = "0"  # under torch 2.6, that store cannot take our socket
    paths = filter(None, [str(toy.ROOT), os.environ.get("PYTHONPATH")])
    with patch.dict(os.environ, variables, PYTHONPATH=os.pathsep.join(paths)):
        multiprocessing.forkserver.ensure_running()


def _run(cfg, variables, door, log, before, rank):
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.environ.update({name: str(value) for name, value in variables.items()})
    if door:  # torch's own socket would listen on every interface
        meeting = sys.modules["torch.distributed.rendezvous"]
        meeting.TCPStore = functools.partial(meeting.TCPStore, master_listen_fd=door.detach())
    if before:
        before(rank)
    atexit._clear()  # the server's
    distributed_utils.call_main(cfg, train_cli.main)
    atexit._run_exitfuncs()  # which a forked process would skip
