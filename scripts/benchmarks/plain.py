"""The plain way: our estimators, written with stock fairseq and sacreBLEU alone.

    python -m scripts.benchmarks.plain DATA --criterion plain_scst ...

That command is `fairseq-train` with the criteria below. They batch what is easy to batch, and
tune nothing. Shapes: B inputs, T steps, K rollouts, V vocabulary entries.
"""

from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion
from fairseq.data.data_utils import collate_tokens
from fairseq.search import Sampling
from fairseq.sequence_generator import SequenceGenerator
from fairseq_cli.train import cli_main
from sacrebleu.metrics import BLEU, CHRF
from torch import Tensor

Batch = dict[str, Any]


class PlainScst(CrossEntropyCriterion):
    """Every token of a sample gets its BLEU, less that of the greedy output."""

    samples, temperature = 1, 1.0

    def __init__(self, task: Any) -> None:
        super().__init__(task, sentence_avg=False)
        self.dictionary = task.target_dictionary
        self.post_process = piece_style(self.dictionary)
        self.bleu = BLEU(effective_order=True)

    def forward(self, model: Any, sample: Batch, reduce: bool = True) -> tuple[Tensor, int, Any]:
        inputs, size = sample["net_input"], sample["ntokens"]
        references = list(map(self.text, sample["target"]))
        rows = [row for row in range(len(references)) for _ in range(self.samples)]
        inputs, references = _select(inputs, rows), [references[row] for row in rows]
        outputs = self.generate(model, inputs)
        advantages = self.advantages(model, inputs, outputs, references)

        model.train()
        pad, eos = self.dictionary.pad(), self.dictionary.eos()
        tokens = collate_tokens(outputs, pad)  # [B, T]
        previous = collate_tokens(outputs, pad, eos, move_eos_to_beginning=True)
        scores, extra = model(**{**inputs, "prev_output_tokens": previous})
        if self.temperature != 1:
            scores = scores / self.temperature
        log_probs = model.get_normalized_probs((scores, extra), log_probs=True)  # [B, T, V]
        chosen = log_probs.gather(2, tokens[..., None])[..., 0].masked_fill(tokens == pad, 0)
        loss = -(advantages.to(chosen.device) * chosen).sum() / self.samples
        counts = {"ntokens": size, "sample_size": size, "nsentences": len(sample["id"])}
        return loss, size, {"loss": loss.detach(), **counts}

    def advantages(
        self, model: Any, inputs: Batch, outputs: list[Tensor], references: list[str]
    ) -> Tensor:
        """[B, 1]."""
        greedy = self.generate(model, inputs, is_greedy=True)
        return (self.rewards(outputs, references) - self.rewards(greedy, references))[:, None]

    def generate(
        self, model: Any, inputs: Batch, prefixes: Tensor | None = None, is_greedy: bool = False
    ) -> list[Tensor]:
        """An output for each input, with its end token."""
        limit = getattr(self.task, "max_output_length", None)  # where a source's length is no guide
        generator = SequenceGenerator(
            [model],
            self.dictionary,
            beam_size=1,
            max_len_a=0 if limit else 1.5,
            max_len_b=limit or 10,
            temperature=self.temperature,
            search_strategy=None if is_greedy else Sampling(self.dictionary),
        )
        found = generator.generate([model], {"net_input": inputs}, prefix_tokens=prefixes)
        return [best["tokens"] for (best,) in found]

    def rewards(self, outputs: list[Tensor], references: list[str]) -> Tensor:
        pairs = zip(map(self.text, outputs), references, strict=True)
        return torch.tensor([self.bleu.sentence_score(x, [y]).score / 100 for x, y in pairs])

    def text(self, tokens: Tensor) -> str:
        return self.dictionary.string(tokens[tokens != self.padding_idx].cpu(), self.post_process)


class PlainLeaveOneOut(PlainScst):
    """As `--criterion dorb`: cooled samples, each against the mean BLEU and chrF of the others."""

    samples, temperature = 4, 0.6

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        self.chrf = CHRF()

    def advantages(
        self, model: Any, inputs: Batch, outputs: list[Tensor], references: list[str]
    ) -> Tensor:
        pairs = zip(map(self.text, outputs), references, strict=True)
        chrf = torch.tensor([self.chrf.sentence_score(x, [y]).score / 100 for x, y in pairs])
        rewards = ((self.rewards(outputs, references) + chrf) / 2).view(-1, self.samples)
        others = (rewards.sum(1, keepdim=True) - rewards) / (self.samples - 1)
        return (rewards - others).view(-1, 1)


class PlainRollouts(PlainScst):
    """A token gets the change that it makes in Q, the mean BLEU of K rollouts from a prefix."""

    def __init__(self, task: Any, rollouts: int = 4) -> None:
        super().__init__(task)
        self.rollouts = rollouts

    def advantages(
        self, model: Any, inputs: Batch, outputs: list[Tensor], references: list[str]
    ) -> Tensor:
        """[B, T]. One call of the generator completes all prefixes of one length."""
        steps = max(map(len, outputs))
        # [B, T + 1]: Q after each number of tokens. For a whole output it is its own reward.
        values = self.rewards(outputs, references)[:, None].repeat(1, steps + 1)
        for step in range(steps):
            unfinished = [row for row, output in enumerate(outputs) if len(output) > step]
            rows = [row for row in unfinished for _ in range(self.rollouts)]
            prefixes = torch.stack([outputs[row][:step] for row in rows]) if step else None
            rollouts = self.generate(model, _select(inputs, rows), prefixes)
            rewards = self.rewards(rollouts, [references[row] for row in rows])
            values[unfinished, step] = rewards.view(-1, self.rollouts).mean(1)
        return values.diff(dim=1)


def piece_style(dictionary: Any) -> str | None:
    """The value of fairseq's --post-process that joins this dictionary's pieces."""
    if any(symbol.startswith("▁") for symbol in dictionary.symbols):
        return "sentencepiece"
    return "subword_nmt" if any(symbol.endswith("@@") for symbol in dictionary.symbols) else None


def _select(inputs: Batch, rows: list[int]) -> Batch:
    return {
        name: value[rows] if torch.is_tensor(value) else [value[row] for row in rows]
        for name, value in inputs.items()
    }


if __name__ == "__main__":
    register_criterion("plain_scst")(PlainScst)
    register_criterion("plain_leave_one_out")(PlainLeaveOneOut)
    register_criterion("plain_rollouts")(PlainRollouts)
    cli_main()
