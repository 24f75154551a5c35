"""The exceptions. Each has the message of Rust's error, and the name of its `ErrorKind`."""


class Error(Exception):
    """Any failure of Ucxide. `kind` is finer than the class, such as "DeadKey" or "Forked"."""

    kind: str = "Failed"


class InvalidInput(Error, ValueError):
    """An argument or a setting makes no sense, or an offset leaves its region."""


class Forbidden(Error):
    """The memory is read-only, the region does not grant this right, or a secret is wrong."""


class Truncated(Error):
    """The message is longer than the buffer. It was consumed, and no byte was written."""


class Cancelled(Error):
    """The request was cancelled before it moved any bytes."""


class TimedOut(Error, TimeoutError):
    """A time limit passed."""


class Unreachable(Error, ConnectionError):
    """No transport leads to the peer."""


class PeerLost(Error, ConnectionError):
    """The peer died, fell silent or broke the protocol."""


class Closed(Error, ConnectionError):
    """This side or the peer closed the endpoint."""


_CLASSES = {family.__name__: family for family in Error.__subclasses__()}
_CLASSES |= {"Setting": InvalidInput, "OutOfBounds": InvalidInput}

# Tracebacks and pickles name them as users do.
for _family in (Error, *_CLASSES.values()):
    _family.__module__ = "ucxide"


def make(kind: str, message: str) -> Error:
    error = _CLASSES.get(kind, Error)(message)
    error.kind = kind
    return error
