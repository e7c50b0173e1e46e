import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.planning.model import MAX_TRIPLES, PlanNetwork
from dorb_fairseq.planning.planner import Planner

WORDS = ["ada", "oslo", "norway", "home", "town", "<job>"]
names = st.sampled_from(["Ada", "Oslo", "Norway", "Unseen", "Другой", "?"])
predicates = st.sampled_from(["homeTown", "job", "town", "unseen"])
triple_sets = st.lists(st.tuples(names, predicates, names), max_size=7)
TRIPLES = [("Ada", "job", "Pilot"), ("Oslo", "town", "Norway"), ("Ada", "homeTown", "Oslo")]


@pytest.fixture(scope="module")
def planner():
    torch.manual_seed(0)
    return Planner(WORDS, PlanNetwork(len(WORDS)))


@settings(max_examples=12)
@given(st.lists(triple_sets, max_size=5))
def test_orders_are_permutations_that_do_not_depend_on_the_batch(planner, inputs):
    orders = planner.order(inputs)
    assert [sorted(order) for order in orders] == [list(range(len(each))) for each in inputs]
    assert orders == [planner.order([triples])[0] for triples in inputs]


def test_the_given_order_only_breaks_ties(planner):
    forward, backward = planner.order([TRIPLES, TRIPLES[::-1]])
    assert [TRIPLES[i] for i in forward] == [TRIPLES[::-1][i] for i in backward]
    alike = [("X", f"p{i}", f"Y{i}") for i in range(MAX_TRIPLES)]
    assert planner.order([alike]) == [list(range(MAX_TRIPLES))]


def test_more_inputs_than_one_batch_holds(planner):
    inputs = [TRIPLES, TRIPLES[:1], TRIPLES[:0:-1]]
    assert planner.order(inputs * 150) == planner.order(inputs) * 150


@pytest.mark.parametrize(
    ("triples", "message"),
    [
        (TRIPLES[:1] * 65, "input 2 has 65 triples, and the planner orders at most 64"),
        ([("Ada", "job")], "input 2: .* is not a subject, a predicate and an object"),
        (["Ada", "job", "Spy"], "input 2: 'Ada' is not a subject"),
    ],
)
def test_bad_inputs_are_refused(planner, triples, message):
    with pytest.raises(DorbError, match=message):
        planner.order([TRIPLES, triples])


def test_a_saved_planner_loads_and_plans_without_drawing_random_numbers(planner, tmp_path):
    planner.save(tmp_path / "new" / "planner.pt")
    state = torch.get_rng_state()
    loaded = Planner.load(tmp_path / "new" / "planner.pt")
    assert loaded.order([TRIPLES]) == planner.order([TRIPLES])
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.vocabulary == planner.vocabulary
    torch.testing.assert_close(loaded.network.state_dict(), planner.network.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format_version=2), "format version 2.*reads version 1"),
        (lambda stored: stored.pop("format"), "is not a planner"),
        (lambda stored: stored.update(code=range(3)), "is not a planner"),
        (lambda stored: stored.pop("weights"), "damaged"),
        (lambda stored: stored["words"].pop(), "damaged"),
        (lambda stored: stored["weights"]["query.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_changed_files_are_refused(planner, tmp_path, change, message):
    planner.save(path := tmp_path / "planner.pt")
    stored = torch.load(path, weights_only=True)
    change(stored)
    torch.save(stored, path)
    with pytest.raises(DorbError, match=message):
        Planner.load(path)


def test_other_files_are_refused(planner, tmp_path):
    with pytest.raises(DorbError, match="No such file"):
        Planner.load(path := tmp_path / "planner.pt")
    planner.save(path)
    for content in (path.read_bytes()[:5000], b"", b"<benchmark/>"):
        path.write_bytes(content)
        with pytest.raises(DorbError, match="is not a planner"):
            Planner.load(path)
