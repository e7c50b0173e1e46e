"""fairseq has no callbacks, so we wrap its functions."""

import functools
import sys
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


def wrap(original: Method, hook: Method) -> Method:
    """A function that calls `hook`, with `original` as its first argument."""

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    return method


def around(owner: Any, name: str) -> Callable[[Method], Method]:
    """Replaces a class's or module's function by one that takes the original first."""

    def attach(hook: Method) -> Method:
        setattr(owner, name, wrap(getattr(owner, name), hook))
        return hook

    return attach


def training_scripts() -> list[dict[str, Any]]:
    """The globals of `fairseq_cli/train.py`, where it is loaded. Under `python -m` it is main.

    In a spawned process, a module holds only a copy of the globals that its functions use.
    """
    modules = (sys.modules.get(name) for name in ("__main__", "fairseq_cli.train"))
    functions = (getattr(module, "should_stop_early", None) for module in modules)
    return [x.__globals__ for x in functions if x and "validate_and_save" in x.__globals__]
