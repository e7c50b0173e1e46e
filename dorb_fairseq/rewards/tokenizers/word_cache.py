"""The one kind of cache that the word-based rewards keep from one call to the next.

Each holds the last `CACHED_WORDS` words of at most `LONGEST_CACHED_WORD` characters. Besides,
sacreBLEU's tokenizers remember the last 65,536 strings that they were given. References, word ids
and n-gram tables last for one call only.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

CACHED_WORDS = 2**16
LONGEST_CACHED_WORD = 64

Result = TypeVar("Result")


def cache_words(function: Callable[[str], Result]) -> Callable[[str], Result]:
    cached = functools.lru_cache(CACHED_WORDS)(function)
    return lambda word: cached(word) if len(word) <= LONGEST_CACHED_WORD else function(word)
