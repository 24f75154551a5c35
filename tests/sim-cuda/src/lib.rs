//! A simulated `libcuda.so.1`, for testing GPU code on machines without a GPU.
//!
//! Copy `libsim_cuda.so` into a folder as `libcuda.so.1`, and put that folder on `LD_LIBRARY_PATH`.
//! Names, constants and layouts follow `cuda.h` of CUDA 12.9. It checks logic, and says nothing
//! about speed.
//!
//! # What it catches
//!
//! - Device, pool and VMM memory fault when the CPU touches them. Managed and pinned memory do not.
//! - A free really unmaps. The next allocation of any kind that fits gets the same address, with a
//!   new buffer id.
//! - A stream is a thread that runs its work late and in order, touching bytes only then. The null
//!   stream is ordered with blocking streams. A host function may not call the driver.
//! - A pageable source is captured during the call, and a pageable destination is waited for.
//! - As in the real driver, `cuMemcpyDtoD`, `cuMemsetD8` and a `cuMemcpyHtoD` of up to 1 MiB of
//!   pageable memory return before the device has the bytes, unless `SYNC_MEMOPS` is set on
//!   the allocation or the context. VMM memory has only the context's flag. That of pool memory holds
//!   for fills but not for copies, and that of device memory only for calls in its own context.
//! - Turning the context's flag on waits as `cuCtxSynchronize` does: for all the context's work, and
//!   for other contexts' copies of its memory. Both invalidate its captures, whatever the modes.
//! - Each context has its own null stream, and the special handles name the current context's.
//! - While a graph is captured, calls that wait, query, allocate, map or load fail and invalidate
//!   the capture, as far as its mode and the calling thread's say. In every mode so does a query of
//!   what is being captured, and a use of the null stream while a blocking stream captures. A stream
//!   that waits for a captured event joins the capture.
//! - A copy must stay within one allocation, or within adjacent VMM chunks that grant its own
//!   device access. A chunk may lie in host memory, where it has no device, and may have a fabric handle.
//! - Resetting a device destroys all that its primary context has, although that stays retained.
//! - `cuMemFree` (except of pool memory), `cuMemFreeHost`, loading a module and the end of a context
//!   wait for the context's work. Unmapping, unregistering and closing an IPC handle do not. Driver
//!   580 waits in the last two, and to unload a module, but NVIDIA does not promise that.
//! - Work that meets an address it cannot reach gives its context a sticky
//!   `CUDA_ERROR_ILLEGAL_ADDRESS`. Later work is skipped, host functions included; only the
//!   callbacks of `cuStreamAddCallback` still run.
//! - The IPC handle of freed memory still opens while its exporter lives, and shows other bytes.
//! - Calls fail before `cuInit`, in a child forked after it, and without a context they need.
//!
//! Three kernels are found by name in PTX text, and emulated. One is `gather(const Piece *pieces,
//! unsigned count)`, where a `Piece` is three 64-bit words: destination, source and length. The others
//! are `push`, of the example `peer_store`, and the tests' `spin`.
//!
//! Each `cuMemAlloc` and each exportable `cuMemCreate` holds one file descriptor. Legacy IPC opens
//! it through `/proc`, so both processes need the same user and pid namespace.
//!
//! # Environment
//!
//! Each variable is read once, at first need. A malformed value ends the process.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `SIM_CUDA_DEVICES` | number of devices; with 0, `cuInit` gives `CUDA_ERROR_NO_DEVICE` | 2 |
//! | `CUDA_VISIBLE_DEVICES` | indices or `GPU-` UUID prefixes, as for the real driver | all |
//! | `CUDA_DEVICE_MAX_CONNECTIONS` | hardware queues that a context's streams share; nothing passes a wait or a callback in one | one for each stream |
//! | `GPU_MAX_HW_QUEUES` | the same in HIP's way: for each priority, and nothing passes anything | one for each stream |
//! | `SIM_CUDA_NAME` | the devices' name, such as `Tesla T4` | `Simulated CUDA device` |
//! | `SIM_CUDA_MEMORY` | bytes of a device that one process can allocate | 8 GiB |
//! | `SIM_CUDA_DELAY_US` | least time from queueing an operation to running it | 100 |
//! | `SIM_CUDA_ALREADY_MAPPED` | if set, an IPC handle gives that error while the process maps an older allocation at the same address of its exporter, as in some drivers | unset |
//! | `SIM_CUDA_FAIL` | calls that always fail: `cuIpcOpenMemHandle_v2=201,cuInit=803` | none |
//!
//! # Functions for tests
//!
//! They act on the whole process, and work before `cuInit`. In a function's name, `_v2` is optional.
//!
//! ```c
//! // The next `times` calls return `status` and do nothing. Negative: all calls. Zero: none.
//! void simCudaFail(const char *name, int status, int times);
//! // How often a function was called, failures included.
//! uint64_t simCudaCalls(const char *name);
//! // While on, no stream starts an operation, so calls that wait for one block.
//! void simCudaHold(int on);
//! // How many objects of a kind exist.
//! uint64_t simCudaLive(const char *what);
//! // Makes a cuMemAlloc allocation ordinary pages too, so that a NIC can pin it as peer memory.
//! void simCudaOpenToPeers(void *pointer);
//! ```
//!
//! | `what` | Counts |
//! |---|---|
//! | `allocations` | device, managed, pool and pinned allocations, and memory from `cuMemCreate` |
//! | `imports` | open IPC mappings, and memory from `cuMemImportFromShareableHandle` |
//! | `pins` | ranges registered by `cuMemHostRegister` |
//! | `streams`, `events` | those created and not destroyed |
//! | `contexts` | created contexts, and primary ones that are retained |

mod context;
mod control;
mod device;
mod driver;
mod entry;
mod memory;
mod settings;
mod status;
mod work;
