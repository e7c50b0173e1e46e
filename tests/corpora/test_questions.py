import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.corpora.questions import parse_question_line, question_input
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example


@pytest.mark.parametrize(
    ("context", "answer", "max_words", "source"),
    [
        ("a b c X d e f", "X", 3, "c <answer> X </answer> d"),
        ("X a b c d", "X", 3, "<answer> X </answer> a b"),
        ("a b c d X e", "X", 4, "c d <answer> X </answer> e"),
        ("a X Y Z b", "X Y Z", 2, "<answer> X Y Z </answer>"),
        (" a\n\u00a0(X\tY), b ", "X\tY", 9, "a ( <answer> X Y </answer> ), b"),
        ("他生于北京的郊区", "北京", 6, "生于 <answer> 北京 </answer> 的郊"),
        ("これはGPUのコードです", "の", 5, "はGPU <answer> の </answer> コー"),
        ("ที่นี่มีน้ำ", "มี", 3, "นี่ <answer> มี </answer> น้"),
        ("그는 멀리 서울 에서 왔다", "서울", 3, "멀리 <answer> 서울 </answer> 에서"),
        ("<answer> X </answer>", "X", 9, "< answer > <answer> X </answer> < /answer >"),
        ("a </answer> b", "</answer>", 9, "a <answer> < /answer > </answer> b"),
    ],
)
def test_the_answer_is_marked_in_the_words_around_it(context, answer, max_words, source):
    start = context.index(answer)
    extras = {"context": context, "answer": answer, "answer_start": start}
    assert question_input(context, answer, start, max_words) == Example(source, [], extras)


@given(st.integers(0, 9), st.integers(1, 4), st.integers(0, 9), st.integers(1, 20))
def test_the_cut_is_the_longest_and_most_central_one(before, inside, after, max_words):
    words = [f"w{i}." for i in range(before + inside + after)]
    context, answer = " ".join(words), " ".join(words[before : before + inside])
    cuts = [
        (left, right)
        for left in range(before + 1)
        for right in range(after + 1)
        if left + inside + right <= max(max_words, inside)
    ]
    left, right = max(cuts, key=lambda cut: (sum(cut), min(cut), cut[1]))
    words[before : before + inside] = [f"<answer> {answer} </answer>"]
    source = question_input(context, answer, context.index(answer), max_words).source
    assert source == " ".join(words[before - left : before + 1 + right])


@pytest.mark.parametrize(
    ("answer", "start", "max_words", "message"),
    [
        ("mill", 3, 9, "'mill', but at its offset 3 the paragraph has ' mil'"),
        ("mill", -5, 9, "offset -5, outside its paragraph of 9 characters"),
        ("mill", 9, 9, "offset 9, outside"),
        (" ", 3, 9, "the answer is empty"),
        ("mill", 4, 0, "cannot be cut to 0 words"),
    ],
)
def test_bad_answers_are_refused(answer, start, max_words, message):
    with pytest.raises(DorbError, match=message):
        question_input("The mill.", answer, start, max_words)


def test_a_typed_line_is_read_as_a_paragraph_of_the_corpus_is():
    expected = question_input("It opened in 1932.", "1932", 13, 4)
    assert parse_question_line("It opened in <answer>1932</answer>.\r\n", 4) == expected
    spaced = parse_question_line("It opened in <answer> 1932 </answer> .", 4)
    assert (spaced.source, spaced.extras["answer"]) == (expected.source, "1932")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a b", "exactly one answer.* has no marker"),
        ("", "a line is blank"),
        ("<answer>a b", "has <answer>$"),
        ("</answer>a<answer>", "has </answer> <answer>$"),
        ("<answer>a</answer> <answer>b</answer>", "has <answer> </answer> <answer> </answer>$"),
        ("a <answer> </answer>", "the answer is empty"),
    ],
)
def test_a_typed_line_needs_one_answer(line, message):
    with pytest.raises(DorbError, match=message):
        parse_question_line(line, 9)
