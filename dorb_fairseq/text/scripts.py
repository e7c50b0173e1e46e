"""Which writing systems put no spaces between words."""

# A set in the syntax of `regex`, version 1. The code points are kana's long-vowel and voicing
# marks, which Unicode gives to no one script.
UNSEGMENTED_CHARACTER = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    r"\p{Tibetan}\u30fc\u3099\u309a\uff70\uff9e\uff9f]&&[\p{L}\p{M}\p{N}]]"
)

# A letter that no output has. It stands for a reference's unknown words, so that they never match.
UNKNOWN_IN_REFERENCE = "\ua66e"
