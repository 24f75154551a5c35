//! The module on the simulated runtime, which `SIM_HIP_ROCM` makes one release or another.

mod containers;
mod devices;
mod exit;
mod fixture;
mod memory;
mod work;
