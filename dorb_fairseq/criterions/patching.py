"""fairseq has no callbacks, so we wrap its functions."""

import functools
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Method], Method]:
    """Replaces a class's or module's function by one that takes the original first."""

    def attach(hook: Method) -> Method:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, name, method)
        return hook

    return attach
