//! The module on the simulated runtime, which `SIM_HIP_ROCM` makes one release or another.

mod devices;
mod fixture;
mod memory;
mod work;
