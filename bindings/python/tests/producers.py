"""Small array libraries that offer one protocol each, written from the protocols' specifications."""

import ctypes as c

CPU, CUDA = 1, 2


class Tensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    ]


Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Unversioned(c.Structure):
    _fields_ = [("tensor", Tensor), ("manager", c.c_void_p), ("deleter", Deleter)]


class Versioned(c.Structure):
    _fields_ = [
        ("version", c.c_uint32 * 2),
        ("manager", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    ]


Export = c.CFUNCTYPE(c.c_int, c.py_object, c.POINTER(c.c_void_p))
CurrentStream = c.CFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_void_p))


class Table(c.Structure):
    _fields_ = [
        ("version", c.c_uint32 * 2),
        ("older", c.c_void_p),
        ("allocate", c.c_void_p),
        ("export", Export),
        ("to_object", c.c_void_p),
        ("describe", c.c_void_p),
        ("current_work_stream", CurrentStream),
    ]


capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)

# The structures whose deleter has not been called, by address, each with its array.
_exported = {}


@Deleter
def _delete(address):
    _, array = _exported.pop(address)
    array.loans -= 1


class _Array:
    """Strides count items. `loans` counts the tensors that a consumer has yet to delete."""

    def __init__(self, address, shape, strides=None, *, device=CPU, dtype=(1, 8), offset=0):
        self.address, self.shape, self.strides = address, shape, strides
        self.device, self.dtype, self.offset = device, dtype, offset
        self.flags, self.version, self.loans = 0, (1, 3), 0

    def export(self, versioned=True):
        numbers = c.c_int64 * len(self.shape)
        shape, strides = numbers(*self.shape), self.strides and numbers(*self.strides)
        tensor = Tensor(
            self.address, self.device, 0, len(shape), *self.dtype, 1, shape, strides, self.offset
        )
        if versioned:
            managed = Versioned(self.version, None, _delete, self.flags, tensor)
        else:
            managed = Unversioned(tensor, None, _delete)
        _exported[c.addressof(managed)] = managed, self
        self.loans += 1
        return c.addressof(managed)


class Dlpack(_Array):
    """`on_export` gets the consumer's stream."""

    def on_export(self, stream):
        assert stream is None

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        assert max_version[0] == 1 and copy is False
        self.on_export(stream)
        return capsule(self.export(), b"dltensor_versioned", None)


class OldDlpack(Dlpack):
    def __dlpack__(self, stream=None):
        self.on_export(stream)
        return capsule(self.export(versioned=False), b"dltensor", None)


@Export
def _export(array, out):
    out[0] = array.export()
    return 0


@CurrentStream
def _current_stream(device_type, device_id, out):
    out[0] = Exchange.current_stream
    return 0


# A capsule does not copy its name.
_TABLE_NAME = b"dlpack_exchange_api"
_table = Table(version=(1, 3), export=_export, current_work_stream=_current_stream)


class Exchange(_Array):
    """Has only DLPack's table of C functions, which is how PyTorch's tensors are reached."""

    __dlpack_c_exchange_api__ = capsule(c.addressof(_table), _TABLE_NAME, None)
    current_stream = None


class CudaInterface:
    """Strides count bytes."""

    def __init__(self, address, shape, strides=None, *, read_only=False, **others):
        self.__cuda_array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "data": (address, read_only),
            "shape": shape,
            "strides": strides,
            **others,
        }
