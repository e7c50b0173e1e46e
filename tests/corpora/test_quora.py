import pytest

from dorb_fairseq.corpora.quora import Pair, read_pairs


@pytest.mark.parametrize(("end", "space"), [("\n", "\r"), ("\r\n", " "), ("\r", " ")])
def test_pairs_do_not_depend_on_line_ends(tmp_path, end, space):
    rows = ["question1,question2,is_duplicate", f'"Who, then?",Who{space}else?,1', "A?,B?,0"]
    (tmp_path / "a.csv").write_bytes(end.join(rows).encode())
    expected = [Pair("Who, then?", "Who else?", 1), Pair("A?", "B?", 0)]
    assert read_pairs([tmp_path / "a.csv"]) == (expected, 0)


def test_pairs_may_be_a_spreadsheets_unicode_text(tmp_path):
    (tmp_path / "a.txt").write_text("Question1\tQuestion2\tIs duplicate\r\nOù?\tB?\t1", "utf-16")
    assert read_pairs([tmp_path / "a.txt"], "utf-16") == ([Pair("Où?", "B?", 1)], 0)
