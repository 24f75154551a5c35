//! Transfers that only a HIP runtime can show. Those that suit any vendor are in `gpu_transfers`.

mod allocated;
mod default_stream;
mod foreign;
mod gather;
mod losses;
mod mixed;
mod offload;
