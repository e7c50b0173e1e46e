"""Beam search over a `Stepper`. It finds the outputs that `fairseq-generate` does, in less time.

Shapes: B inputs, A of them still searched, K beams, T steps, V vocabulary entries.
"""

from dataclasses import dataclass

import torch
from fairseq.ngram_repeat_block import NGramRepeatBlock
from torch import Tensor

from dorb_fairseq.decoding.rules import OutputRules
from dorb_fairseq.decoding.tree import Stepper


@dataclass(frozen=True)
class Beam:
    """The flags of `fairseq-generate` that decide its outputs, with its defaults."""

    beam: int = 5
    lenpen: float = 1.0
    unkpen: float = 0.0
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int = 200
    no_repeat_ngram_size: int = 0

    def limits(self, source_lengths: Tensor) -> Tensor:
        """The most tokens [B] of each output."""
        return (self.max_len_a * source_lengths + self.max_len_b).long()

    def allows(self, tokens: list[int], unk: int) -> bool:
        """Whether a sample, with its stop token, keeps to the rules that the search has."""
        size = self.no_repeat_ngram_size
        ngrams = list(zip(*(tokens[first:] for first in range(size)), strict=False))
        is_unknown = self.unkpen > 0 and unk in tokens
        return len(tokens) > self.min_len and len(set(ngrams)) == len(ngrams) and not is_unknown


def search(stepper: Stepper, rules: OutputRules, flags: Beam, unk: int, free_steps: int) -> Tensor:
    """Each input's best output [B, *]. The tokens of the first `free_steps` cost nothing."""
    block_repeats = NGramRepeatBlock(flags.no_repeat_ngram_size, use_extension=False)
    inputs = torch.arange(len(rules.start), device=rules.start.device)  # [A]
    best = torch.full_like(rules.forced, rules.pad)  # [B, T]
    best_scores = torch.full_like(inputs, -torch.inf, dtype=torch.float32)
    ended = torch.zeros_like(inputs)  # [A], how many outputs of each have ended
    parents, prefixes = inputs, rules.start[:, None]  # [A * K] and [A * K, steps so far + 1]
    totals = torch.zeros_like(best_scores)[:, None]  # [A, K]; the search opens with one beam
    stepper.restart()

    for step in range(rules.forced.size(1)):
        width = totals.size(1)
        log_probs = stepper.extend(parents, prefixes[:, -1]).log_softmax(-1)  # [A * K, V]
        log_probs[:, unk] -= flags.unkpen
        if step < free_steps:
            log_probs.zero_()
        forced = rules.forced[inputs, step].repeat_interleave(width)
        _apply_rules(log_probs, forced, rules, may_stop=step >= flags.min_len)
        if flags.no_repeat_ngram_size:
            log_probs = block_repeats(prefixes, log_probs, len(inputs), width, step)

        # Twice as many as beams, since up to half of them end here.
        sums = log_probs.add_(totals.view(-1, 1)).view(len(inputs), -1)
        totals, places = sums.topk(min(2 * flags.beam, sums.size(1)))  # [A, 2K], best first
        tokens = places % log_probs.size(1)
        firsts = width * torch.arange(len(inputs), device=inputs.device)  # each input's first row
        parents = firsts[:, None] + places // log_probs.size(1)
        stops = tokens == rules.stop

        ending = totals[:, : flags.beam].masked_fill(~stops[:, : flags.beam], -torch.inf)
        ended += ending.isfinite().sum(1)
        scores, column = (ending / (step + 1) ** flags.lenpen).max(1)
        rows = (scores > best_scores[inputs]).nonzero()[:, 0]
        best_scores[inputs[rows]] = scores[rows]
        best[inputs[rows], :step] = prefixes[parents[rows, column[rows]], 1:]
        best[inputs[rows], step] = rules.stop

        totals, columns = totals.masked_fill(stops, -torch.inf).topk(min(flags.beam, len(stops.T)))
        going = ((ended < flags.beam) & totals[:, 0].isfinite()).nonzero()[:, 0]
        if not len(going):
            break
        inputs, ended, totals = inputs[going], ended[going], totals[going]
        parents, tokens = (x.gather(1, columns)[going].flatten() for x in (parents, tokens))
        prefixes = torch.column_stack([prefixes[parents], tokens])

    stepper.restart()  # frees its KV cache
    best[:, 0].masked_fill_(best_scores.isinf(), rules.stop)  # a diverged model's output is empty
    return best[:, : int((best != rules.pad).sum(1).max())]


def _apply_rules(log_probs: Tensor, forced: Tensor, rules: OutputRules, may_stop: bool) -> None:
    """Bars tokens from `log_probs` [N, V]. A row with a `forced` [N] token keeps only that."""
    log_probs.nan_to_num_(nan=-torch.inf, neginf=-torch.inf)
    rows = (forced != rules.pad).nonzero()[:, 0]
    kept = log_probs[rows, forced[rows]]
    rules.ban(log_probs, is_first_step=not may_stop)
    log_probs[rows] = -torch.inf
    log_probs[rows, forced[rows]] = kept
