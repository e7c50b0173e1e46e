import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.decoding.rules import OutputRules
from dorb_fairseq.decoding.tree import PrefixTree, decode

PAD, STOP, TAG, VOCABULARY = 1, 2, 0, 5


def scores_after(row, prefix):
    generator = torch.Generator().manual_seed(hash((row, *prefix)) % 2**31)
    return torch.randn(VOCABULARY, generator=generator)


class TableStepper:
    def __init__(self, batch_size):
        self.batch_size, self.visited = batch_size, []

    def restart(self, most_nodes=0):
        self.nodes = [(row, ()) for row in range(self.batch_size)]

    def extend(self, parents, tokens):
        parents = self.nodes if parents is None else [self.nodes[i] for i in parents.tolist()]
        self.nodes = [(row, (*p, t)) for (row, p), t in zip(parents, tokens.tolist(), strict=True)]
        self.visited += self.nodes
        return torch.stack([scores_after(*node) for node in self.nodes])


def walk_alone(row, forced, noise):
    output = []
    while STOP not in output:
        step = len(output)
        scores = scores_after(row, (STOP, *output))
        scores[[PAD] if step else [PAD, STOP]] = -torch.inf
        drawn = int((scores.softmax(0).double().cumsum(0) <= noise[step]).sum())
        output.append(drawn if forced[step] == PAD else int(forced[step]))
    return output


@given(st.lists(st.integers(0, 2), min_size=1, max_size=12), st.integers(0, 999), st.integers(1, 7))
def test_walks_end_as_they_would_alone_and_no_prefix_is_computed_twice(rows, seed, sync_interval):
    references = torch.tensor([[3, 4, STOP], [TAG, 3, STOP], [4, STOP, PAD]])
    start, limits = torch.full((3,), STOP), torch.tensor([5, 3, 1])
    rules = OutputRules.from_references(start, references, limits, PAD, torch.tensor([TAG]))
    noise = torch.rand(len(rows), 6, generator=torch.Generator().manual_seed(seed))
    stepper = TableStepper(3)

    outputs = decode(stepper, rules, torch.tensor(rows), rules.forced[rows], noise, sync_interval)

    for row, output, own_noise in zip(rows, outputs.tolist(), noise, strict=True):
        expected = walk_alone(row, rules.forced[row], own_noise)
        assert output == expected + [PAD] * (len(output) - len(expected))
    assert (outputs[:, -1] != PAD).any()
    assert sync_interval > 1 or len(stepper.visited) == len(set(stepper.visited))


def test_between_syncs_walks_still_share_the_tokens_that_they_are_given():
    rules = OutputRules(PAD, STOP, torch.tensor([STOP]), torch.tensor([[PAD] * 5 + [STOP]]))
    given = torch.tensor([[3, 4, 3, 4, PAD, STOP]] * 10 + [[3, PAD, PAD, 4, 3, STOP]])
    stepper = TableStepper(1)
    decode(stepper, rules, torch.zeros(11).long(), given, torch.zeros(11, 6), sync_interval=3)
    assert [len(prefix) for _, prefix in stepper.visited].count(3) == 2


def test_rules_force_leading_controls_and_the_stop_at_the_limit():
    references = torch.tensor([[TAG, 3, TAG, 9], [3, 9, PAD, PAD]])
    start, limits = torch.tensor([9, 9]), torch.tensor([4, 2])
    rules = OutputRules.from_references(start, references, limits, PAD, torch.tensor([TAG]))
    assert rules.stop == 9
    assert rules.forced.tolist() == [[TAG, PAD, PAD, PAD, 9], [PAD, PAD, 9, PAD, PAD]]


@given(st.lists(st.tuples(st.integers(0, 1), st.lists(st.integers(0, 2), max_size=3)), min_size=1))
def test_steps_share_a_node_if_and_only_if_they_share_a_prefix(outputs):
    rows = [[STOP, *tokens] for _, tokens in outputs]  # a real token may equal the padding
    previous = torch.tensor([row + [PAD] * (4 - len(row)) for row in rows])
    is_real = torch.arange(4) < torch.tensor(list(map(len, rows)))[:, None]
    inputs = torch.tensor([owner for owner, _ in outputs])
    tree = PrefixTree.of(inputs, previous, is_real)

    def prefix(row, step):
        return (int(inputs[row]), *rows[row][: step + 1])

    held = [prefix(tree.firsts[kind], step) for kind, step in tree.is_node.nonzero().tolist()]
    assert len(set(held)) == len(held)
    for row, step in is_real.nonzero().tolist():
        assert held[tree.nodes[row, step]] == prefix(row, step)
