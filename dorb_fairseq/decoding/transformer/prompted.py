"""The tuned path for a decoder-only Transformer, whose outputs continue a prompt.

A batch's prompts are read once, and every output of an input reads the same keys and values of
its prompt. Shapes: B prompts of up to S tokens, N nodes, H heads in G groups that share their keys
and values, D a head's width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from dorb_fairseq.decoding.grid import Grid
from dorb_fairseq.decoding.kernels import for_attention, fused_attention
from dorb_fairseq.decoding.transformer.layout import Transform
from dorb_fairseq.decoding.transformer.stepper import CachingStepper
from dorb_fairseq.decoding.tree import PrefixTree

# From a layer's number, queries [N, H, D] and own keys and values [N, 2, G, D], to [N, H, D]
Reader = Callable[[int, Tensor, Tensor], Tensor]


class Block(NamedTuple):
    """One layer, around its attention."""

    # States [N, C] and a rotation for their positions, to queries, keys and values [N, *, D]
    project: Callable[[Tensor, Transform], Sequence[Tensor]]
    scale: float
    finish: Callable[[Tensor, Tensor], Tensor]  # those states and what they read, to the next


@dataclass
class PromptLayout:
    """A decoder over one batch of prompts. An output's first step reads its prompt's last token."""

    prompts: Tensor  # [B, S], padded on the right
    lengths: Tensor  # [B]
    embed: Callable[[Tensor, Tensor], tuple[Tensor, Transform]]  # tokens at positions, both [N]
    blocks: Sequence[Block]
    project: Transform  # [N, C] to scores [N, V]

    @cached_property
    def memories(self) -> list[Tensor]:
        """Each layer's keys and values [B, S, 2, G, D]. A shared opening is read once."""
        steps = torch.arange(self.prompts.size(1), device=self.prompts.device)
        tree = PrefixTree.of(0 * self.lengths, self.prompts, steps < self.lengths[:, None])
        rows, positions = tree.is_node.nonzero().T
        cells, memories = (tree.firsts[rows], positions), []

        def read(index: int, queries: Tensor, own: Tensor) -> Tensor:
            memories.append(memory := _along(for_attention(own), tree.nodes))
            return self._mix(index, _along(queries, tree.nodes), memory, mask=None)[cells]

        self.run(self.prompts[cells], positions, read)
        return memories

    @cached_property
    def is_visible(self) -> Tensor:
        """[B, S], true for the part of `memories` that comes before an output's first step."""
        steps = torch.arange(self.prompts.size(1), device=self.prompts.device)
        return steps < self.lengths[:, None] - 1

    def run(self, tokens: Tensor, positions: Tensor, read: Reader) -> Tensor:
        """The last layer's states [N, C]."""
        x, rotate = self.embed(tokens, positions)
        for index, block in enumerate(self.blocks):
            queries, keys, values = block.project(x, rotate)
            x = block.finish(x, read(index, queries, torch.stack([keys, values], 1)).flatten(1))
        return x

    def run_after(self, inputs: Tensor, tokens: Tensor, steps: Tensor, read: Reader) -> Tensor:
        """The same for `tokens` [N] at these `steps` of outputs for the prompts `inputs` [N]."""
        last = self.lengths[inputs] - 1
        return self.run(tokens.where(steps > 0, self.prompts[inputs, last]), last + steps, read)

    def tree_scores(
        self, inputs: Tensor, previous: Tensor, tree: PrefixTree, wanted: Tensor
    ) -> Tensor:
        """As `packed_scores` for an encoder-decoder."""
        outputs, steps = tree.is_node.nonzero().T
        paths = tree.nodes[tree.firsts]  # [U, T]
        count, width = paths.shape
        is_earlier = paths.new_ones(width, width, dtype=torch.bool).tril().expand(count, -1, -1)
        in_prompt = self.is_visible[inputs, None].expand(-1, width, -1)
        mask = torch.cat([in_prompt, is_earlier], -1)[:, None]  # [U, 1, T, S + T]

        def read(index: int, queries: Tensor, own: Tensor) -> Tensor:
            prompts = self.memories[index].index_select(0, inputs)
            memory = torch.cat([prompts, _along(own.type_as(prompts), paths)], 1)
            return self._mix(index, _along(queries, paths), memory, mask)[outputs, steps]

        x = self.run_after(inputs[outputs], previous[tree.is_node], steps, read)
        return self.project(x[wanted[tree.is_node]])

    def _mix(self, index: int, queries: Tensor, memory: Tensor, mask: Tensor | None) -> Tensor:
        """Of `queries` [*, T, H, D] over `memory`. Without a mask, it is causal."""
        keys, values = memory.permute(2, 0, 3, 1, 4)
        scale = self.blocks[index].scale
        return fused_attention(queries.transpose(1, 2), keys, values, mask, scale).transpose(1, 2)


def _along(nodes: Tensor, paths: Tensor) -> Tensor:
    """[N, ...] to [*paths.shape, ...]. A CPU sums the gradient of `nodes[paths]` in any order."""
    return nodes.index_select(0, paths.flatten()).unflatten(0, paths.shape)


class ReadPrompts:
    """A layout's `memories`, for the parts of a gradient's pass that is split.

    A backward pass frees the graph that it goes through. So those of earlier parts stop here, and
    the last one takes their gradients on into the prompts.
    """

    def __init__(self, memories: Sequence[Tensor]) -> None:
        self._memories = memories
        self._stops = [x.detach().requires_grad_(x.requires_grad) for x in memories]
        for memory, stop in zip(memories, self._stops, strict=True):
            if memory.requires_grad:
                memory.register_hook(lambda own, x=stop: own if x.grad is None else own + x.grad)

    def of(self, inputs: Tensor, is_last: bool) -> list[Tensor]:
        return [x.index_select(0, inputs) for x in (self._memories if is_last else self._stops)]


class PromptStepper(CachingStepper):
    def __init__(self, layout: PromptLayout) -> None:
        self._layout = layout
        memories = [memory.detach() for memory in layout.memories]
        # Keys and values [2, B, G, S, D], as a batched product reads them
        self._prompts = [memory.permute(2, 0, 3, 1, 4).contiguous() for memory in memories]
        super().__init__(memories)

    def extend(self, parents: Tensor | None, tokens: Tensor) -> Tensor:
        layout = self._layout
        self._grow(parents, len(tokens))
        if parents is not None:
            self._grid = Grid(self._inputs)
        is_hidden = ~layout.is_visible[self._inputs, None, None]  # [N, 1, 1, S]
        steps = torch.full_like(tokens, self._ancestors.size(1) - 1)
        x = layout.run_after(self._inputs, tokens, steps, partial(self._read, is_hidden))
        return layout.project(x).float()

    def _read(self, is_hidden: Tensor, index: int, queries: Tensor, own: Tensor) -> Tensor:
        """One softmax over a node's prompt, of which it has no copy, and its ancestors."""
        grid, scale = self._grid, self._layout.blocks[index].scale
        prompt_keys, prompt_values = self._prompts[index][:, grid.owners]
        keys, values = _along(self._write(index, own), self._ancestors).permute(2, 0, 3, 1, 4)
        queries = scale * queries.type_as(keys).unflatten(1, (own.size(2), -1))  # [N, G, H / G, D]

        def times_prompt(rows: Tensor, matrices: Tensor) -> Tensor:
            return grid.collect(torch.einsum("bwgri,bgij->bwgrj", grid.spread(rows), matrices))

        on_prompt = times_prompt(queries, prompt_keys.mT).masked_fill_(is_hidden, -torch.inf)
        weights = torch.cat([on_prompt, queries @ keys.mT], -1).softmax(-1, dtype=torch.float32)
        far, near = weights.type_as(values).split([is_hidden.size(-1), keys.size(2)], -1)
        return (times_prompt(far, prompt_values) + near @ values).flatten(1, 2).type_as(own)
