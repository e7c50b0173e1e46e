"""Decodes a dataset in batches of like length, and gives the outputs in the inputs' order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from fairseq import utils
from tqdm import tqdm

from dorb_fairseq.decoding.adapter import without_dropout
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.decoding.codec import Batch, TextCodec
from dorb_fairseq.decoding.policy import Policy, Sampler
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.text_files import REFERENCE_NAMES
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.generation.choosing import Choice
from dorb_fairseq.products import fast_products
from dorb_fairseq.text.normalise import name_key
from dorb_fairseq.training.config import TrainingConfig
from dorb_fairseq.training.validation import BATCH_TOKENS


def decode(
    network: Any,
    codec: TextCodec,
    dataset: Any,
    beam: Beam,
    choice: Choice | None = None,
    given: Sequence[Example] = (),
) -> list[str]:
    """`given` are the inputs as the user wrote them, if they are no split of the data."""
    beam = replace(beam, unkpen=beam.unkpen or codec.unkpen)
    sampler = Sampler(codec, beam.max_len_a, beam.max_len_b)
    generator = torch.Generator().manual_seed(choice.seed if choice else 0)
    samples = choice.candidates - 1 if choice else 0
    device = next(network.parameters()).device
    outputs = [""] * len(dataset)
    progress = tqdm(total=len(dataset), unit=" inputs", leave=False, disable=None)
    with progress, torch.no_grad(), without_dropout(network), fast_products(device):
        for rows, batch in _batches(network, dataset, max(beam.beam, samples) * beam.max_len_b):
            examples = codec.examples(batch)
            batch = utils.move_to_cuda(batch, device) if device.type == "cuda" else batch
            limits = beam.limits(batch["net_input"]["src_lengths"])
            temperature = choice.temperature if choice else 1
            policy = sampler.policy(
                network, batch, generator, limits=limits, temperature=temperature
            )
            texts = codec.texts(policy.beam_search(beam).tokens, examples)
            if choice and samples:
                others = _draw(policy, codec, beam, examples, samples)
                for place, (row, own) in enumerate(zip(rows, others, strict=True)):
                    example = _for_rewards(examples[place], given[row] if given else None)
                    texts[place] = choice.pick([texts[place], *own], example)
            for row, text in zip(rows, texts, strict=True):
                outputs[row] = text
            progress.update(len(rows))
    return outputs


def _draw(
    policy: Policy, codec: TextCodec, beam: Beam, examples: Sequence[Example], count: int
) -> list[list[str]]:
    """Each input's samples, less those that the decoding flags bar."""
    drawn, unk = policy.sample(count), policy.model.decoder.dictionary.unk()
    places, lengths = drawn.inputs.tolist(), policy.is_real(drawn).sum(1).tolist()
    texts = codec.texts(drawn.tokens, [examples[place] for place in places])
    allowed: list[list[str]] = [[] for _ in examples]
    for place, tokens, length, text in zip(
        places, drawn.tokens.tolist(), lengths, texts, strict=True
    ):
        if beam.allows(tokens[:length], unk):
            allowed[place].append(text)
    return allowed


def _for_rewards(read: Example, given: Example | None) -> Example:
    """Without its references, which would give the answer away."""
    cells = {**read.extras, **(given.extras if given else {})}
    hidden = (ALL_ROWS, *REFERENCE_NAMES)
    shown = {name: cell for name, cell in cells.items() if name_key(name) not in hidden}
    return Example((given or read).source, [], shown)


def _batches(network: Any, dataset: Any, tokens_an_input: int) -> Iterator[tuple[list[int], Batch]]:
    """Each with the place in the dataset of each of its rows."""
    sizes = np.array([np.ravel(dataset.size(index))[0] for index in range(len(dataset))])
    limit = np.ravel(network.max_positions())[0]
    if sizes.max() > limit:
        raise DorbError(f"an input has {sizes.max():,} tokens, and the model reads {limit:,}")
    most = max(TrainingConfig.rollout_max_tokens // tokens_an_input, 1)
    order = sizes.argsort(kind="stable")[::-1].tolist()  # so memory runs out at once or not at all
    while order:
        count = min(most, max(BATCH_TOKENS // max(int(sizes[order[0]]), 1), 1))
        items = {index: dataset[index] for index in order[:count]}
        del order[:count]
        batch = dataset.collater(list(items.values()))
        places = {int(item["id"]): index for index, item in items.items()}
        yield [places[number] for number in batch["id"].tolist()], batch
