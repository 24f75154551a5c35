"""Moves bytes between processes, in host or GPU memory, over the fastest path that joins them.

Start with `Context().worker()`. Any object with the buffer protocol, DLPack or
`__cuda_array_interface__` can be sent, and received into, in place.
"""

from ._errors import (
    Cancelled,
    Closed,
    Error,
    Forbidden,
    InvalidInput,
    PeerLost,
    TimedOut,
    Truncated,
    Unreachable,
)
from ._native import (
    VERSION,
    Access,
    Address,
    After,
    Blocks,
    Context,
    Endpoint,
    Inbox,
    Incoming,
    Listener,
    Message,
    Region,
    RemoteKey,
    Request,
    Tags,
    Target,
    Worker,
)

# These come after the extension, which they import. Loading them now lets it use them during exit.
from . import _arrays, _background  # isort: skip  # noqa: F401

__version__ = VERSION

__all__ = [
    "Access",
    "Address",
    "After",
    "Blocks",
    "Cancelled",
    "Closed",
    "Context",
    "Endpoint",
    "Error",
    "Forbidden",
    "Inbox",
    "Incoming",
    "InvalidInput",
    "Listener",
    "Message",
    "PeerLost",
    "Region",
    "RemoteKey",
    "Request",
    "Tags",
    "Target",
    "TimedOut",
    "Truncated",
    "Unreachable",
    "Worker",
]
