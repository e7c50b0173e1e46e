"""TRL's side of causal.py. Its own Python runs it, on a folder and that benchmark's flags as JSON.

Of its CPU defaults, checkpointed activations and the reference model are off, since both cost time.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import torch
from datasets import Dataset
from rule import facts
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

# Set so, GRPO has RLOO's gradient but for a constant factor, and makes one forward pass fewer.
_METHODS = {
    "rloo": (RLOOTrainer, RLOOConfig),
    "grpo": (GRPOTrainer, partial(GRPOConfig, scale_rewards="none", loss_type="dr_grpo")),
}


def read(path: Path) -> Dataset:
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return Dataset.from_list([{"prompt": x["source"], "wanted": x["wanted"]} for x in rows])


class Watch(TrainerCallback):
    """Times each update, and between them scores greedy outputs."""

    def __init__(self, job: Any, valid: Dataset) -> None:
        self._job, self._valid = job, valid
        self.seconds: list[float] = []
        self.scores: dict[int, float] = {}

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.seconds.append(time.perf_counter() - self._began)
        if self._job.level and state.global_step % self._job.round == 0:
            score = self._score(parts["model"], parts["processing_class"])
            self.scores[state.global_step] = score
            control.should_training_stop |= score >= self._job.level

    @torch.no_grad()
    def _score(self, model: Any, tokenizer: Any) -> float:
        prompts = list(self._valid["prompt"])
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        found = model.generate(
            **inputs, do_sample=False, max_new_tokens=self._job.limit, use_cache=True
        )
        texts = tokenizer.batch_decode(found[:, inputs.input_ids.size(1) :])
        return fmean(facts(texts, list(self._valid["wanted"])))


def main() -> None:
    folder, job = Path(sys.argv[1]), SimpleNamespace(**json.loads(sys.argv[2]))
    trainer, make_config = _METHODS[job.trl]
    config = make_config(
        output_dir=str(folder / "trl"),
        use_cpu=True,
        bf16=job.bf16,
        model_init_kwargs={"dtype": "float32"},  # under bf16 too, as fairseq's optimizer has them
        gradient_checkpointing=False,
        beta=0,
        optim="adamw_torch_fused",
        num_generations=job.samples,
        per_device_train_batch_size=job.batch * job.samples // job.trl_passes,
        gradient_accumulation_steps=job.trl_passes,
        max_completion_length=job.limit,
        learning_rate=job.rate,
        lr_scheduler_type="constant",
        max_steps=job.updates,
        seed=job.seed,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    watch = Watch(job, read(folder / "valid.jsonl"))
    train = read(folder / "train.jsonl")
    trainer(job.model, facts, config, train, callbacks=[watch]).train()
    print(json.dumps({"seconds": fmean(watch.seconds[1:]), "scores": watch.scores}))


if __name__ == "__main__":
    main()
