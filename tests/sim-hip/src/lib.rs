//! A simulated `libamdhip64`, for testing GPU code on machines without an AMD GPU.
//!
//! Copy `libsim_hip.so` into a folder as `libamdhip64.so.7`, and put that folder on
//! `LD_LIBRARY_PATH`. Under that name it hides every real runtime, whichever release it plays.
//!
//! It is HIP's interface over a private copy of the simulated CUDA driver, so it catches what that
//! catches, and it obeys that one's variables and exports its `simCuda*` functions. Constants and
//! layouts come from bindings generated from AMD's headers: `hip-sys` for ROCm 5, and
//! `cubecl-hip-sys`, against which every signature is checked, for later releases.
//!
//! # What it adds
//!
//! - The numbers of `hipMemoryType`, the layout of the device's properties and the flag of
//!   `hipIpcOpenMemHandle` are those of the chosen release. dma-buf export needs ROCm 7.
//! - An unknown pointer is an error in ROCm 5, and unregistered memory later. Asking for its
//!   `HIP_POINTER_ATTRIBUTE_MEMORY_TYPE`, which can crash the real runtime, ends the process.
//! - Buffer ids and `HIP_POINTER_ATTRIBUTE_RANGE_SIZE` have 32 bits.
//! - No attribute tells pool memory from plain, or says whether memory can be exported.
//! - `hipMemGetAddressRange` gives registered memory no base.
//! - A dma-buf holds the whole allocation, whichever part was asked for.
//! - `hipStreamDestroy` waits for the stream's work. Querying or waiting for an event that was last
//!   recorded in a destroyed stream, which makes the real runtime read freed memory, ends the process.
//! - `hipMemcpy` between devices' memories, and `hipMemset` of one, return before they have run. No
//!   flag changes that.
//! - During a graph capture, ROCm 5 refuses `hipStreamQuery` and `hipStreamSynchronize` in every
//!   thread. ROCm 7, which is played as 7.0, refuses `hipEventQuery` and `hipEventSynchronize`
//!   whatever the thread's capture mode, and invalidates the capture.
//! - GPU memory that was allocated through ROCr lies in an arena: device memory of `SIZE_MAX` bytes.
//! - It has hiprtc's functions too, and loads only code that was compiled for its architecture.
//! - Every device reports the same UUID, as cards without a serial number do.
//! - Before ROCm 7 every status becomes the thread's last error, success and `hipErrorNotReady`
//!   included. From then on only a failure does, and it stays until `hipGetLastError`.
//!
//! # Environment
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `SIM_HIP_ROCM` | the major version of ROCm | 7 |
//! | `SIM_HIP_NAME` | the devices' name, in any bytes | `Simulated HIP device` |
//! | `SIM_HIP_ARENA` | if set, an unknown pointer lies in the arena too, as it can with XNACK | unset |
//! | `SIM_HIP_COMPILER` | with `error` nothing compiles, and with `wrong` the gather kernel leaves out its last piece | unset |
//! | `SIM_HIP_TEARDOWN` | if set, a call during or after the runtime's destructor at exit ends the process | unset |
//! | `HSA_ENABLE_IPC_MODE_LEGACY` | with 0, an IPC handle from another network namespace fails after 10 s | 1 |

#![allow(non_snake_case)]

mod backend;
mod capture;
mod device;
mod entry;
mod exit;
mod hsa;
mod kernel;
mod memory;
mod pointer;
mod work;

use sim_cuda as _;
