import numpy as np
import pytest
import ucxide

LATE_FILL = """
extern "C" __global__ void late_fill(int *array, int value, long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    array[threadIdx.x] = value;
}
"""


def test_cupy_arrays_follow_the_current_stream(pair):
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("CuPy finds no GPU")
    late_fill = cupy.RawKernel(LATE_FILL, "late_fill")
    source, sink = cupy.zeros(256, cupy.int32), cupy.zeros(256, cupy.int32)
    pair.move(source, sink)
    for value, stream in enumerate([cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)], 1):
        with stream:
            late_fill((1,), (256,), (source, np.int32(value), np.int64(400_000_000)))
            pair.move(source, sink)
            assert bool((sink == value).all())


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_jax_arrays_are_sent_once_computed_and_never_written(pair, platform):
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        pytest.skip("JAX finds no GPU")

    @jax.jit
    def slowly(matrix):
        step = lambda _, state: jax.numpy.tanh(state @ matrix)
        return jax.lax.fori_loop(0, 200, step, matrix).astype(jax.numpy.bfloat16)

    for seed in range(3):
        matrix = np.random.default_rng(seed).normal(size=(512, 512)).astype(np.float32)
        result = slowly(jax.device_put(matrix, device))
        assert pair.bytes_of(result) == np.asarray(result).tobytes()
    with pytest.raises(ucxide.Forbidden, match="read-only"):
        pair.back.start_recv(1, result)
