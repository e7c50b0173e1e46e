"""The one error that a user's input or settings can cause, and a request to stop."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unlike Ctrl-C has not reached this process's children."""


class DorbError(ValueError):
    """Its message is one line that names the cause and the place."""
