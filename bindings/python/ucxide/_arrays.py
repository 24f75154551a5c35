"""The array protocols that are made of Python calls. The extension calls the others itself."""

import sys
from typing import Any

from ._errors import make

# DLPack's name for the legacy default stream, by its device types: CUDA, ROCm and CUDA managed.
_DEFAULT_STREAMS = {2: 1, 10: 0, 13: 1}

# A DLPack capsule, or else a GPU array's address, item size, shape and strides.
Memory = Any


def export(array: Any) -> tuple[Memory, int | None, bool]:
    """Gives the array's memory, the stream to follow, and whether it is known to be read-only."""
    if torch := _torch_of(array):
        # This release has no C table for DLPack, and its other protocols do not name the stream.
        stream = torch.cuda.current_stream(array.device).cuda_stream if array.is_cuda else None
        return torch.utils.dlpack.to_dlpack(array.detach()), stream, False

    if not hasattr(array, "__dlpack__"):
        interface = getattr(array, "__cuda_array_interface__", None)
        if interface is None:
            raise TypeError(
                "expected an object with the buffer protocol, DLPack or "
                f"__cuda_array_interface__, not {type(array).__name__}"
            )
        return _from_interface(interface)

    if type(array).__module__.partition(".")[0] in ("jax", "jaxlib"):
        # Its arrays are immutable, but before JAX 0.12 its capsules have no flag to say so.
        return _from_dlpack(array, is_read_only=True)

    # Following the array's own stream holds up no other, whereas DLPack makes the default one wait.
    try:
        interface = array.__cuda_array_interface__
    except Exception:  # noqa: BLE001
        # Libraries raise all sorts of error for a host array, or a type that this cannot describe.
        interface = {}
    if interface.get("stream") is not None:
        return _from_interface(interface)
    return _from_dlpack(array, is_read_only=False)


def _from_interface(interface: dict[str, Any]) -> tuple[Memory, int | None, bool]:
    kind, size = interface["typestr"][1], interface["typestr"][2:].partition("[")[0]
    if interface.get("mask") is not None or kind in "OU":
        raise TypeError("a GPU array that has a mask, or holds objects or text, cannot be moved")
    address, is_read_only = interface["data"]
    memory = (address or 0, int(size), interface["shape"], interface.get("strides"))
    # Numba names no stream for the default one, although its kernels there may still be running.
    return memory, interface.get("stream") or 0, bool(is_read_only)


def _from_dlpack(array: Any, *, is_read_only: bool) -> tuple[Memory, int | None, bool]:
    # The producer makes the stream that it is given wait for the array's pending work.
    stream = _DEFAULT_STREAMS.get(array.__dlpack_device__()[0])
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 3), copy=False)
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    return capsule, stream, is_read_only


def _torch_of(array: Any) -> Any:
    """The `torch` module, if `array` is one of its tensors. This never imports it."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(array, torch.Tensor) else None


def refuse_lazy_view(array: Any) -> None:
    if _torch_of(array) and (array.is_conj() or array.is_neg()):
        raise make(
            "InvalidInput",
            "the tensor is a conjugate or negative view, so its memory does not hold its values: "
            "call resolve_conj() and resolve_neg()",
        )


def compact(array: Any) -> Any:
    """A contiguous copy that the array's own library makes, or the array if there is no way."""
    if _torch_of(array):
        return array.detach().contiguous()
    return array.copy() if hasattr(array, "copy") else array
