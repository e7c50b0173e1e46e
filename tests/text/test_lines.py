from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.text.lines import from_one_line, to_one_line


@given(st.text(st.sampled_from("\n\r\t\0␊␍␉␀␛\\n a") | st.characters()))
def test_any_text_fits_in_one_field_and_comes_back(text):
    line = to_one_line(text)
    assert not set(line) & set("\n\r\t\0")
    assert from_one_line(line) == text


def test_the_marks():
    assert to_one_line("a\r\n\tb\0 ␊ C:\\new") == "a␍␊␉b␀ ␛␊ C:\\new"
    assert from_one_line("a␊b␛␛␊ ␛c") == "a\nb␛\n ␛c"
