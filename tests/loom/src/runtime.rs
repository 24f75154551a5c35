//! Threads that share a worker.

#[path = "../../../ucp/src/runtime/bias.rs"]
mod bias;
#[path = "../../../ucp/src/runtime/duty.rs"]
mod duty;
#[path = "../../../ucp/src/runtime/lock.rs"]
mod lock;
#[path = "../../../ucp/src/runtime/parker.rs"]
mod parker;
#[path = "../../../ucp/src/runtime/shared.rs"]
mod shared;
#[path = "../../../ucp/src/runtime/spinning.rs"]
mod spinning;
#[path = "../../../ucp/src/runtime/takeover.rs"]
mod takeover;
#[path = "../../../ucp/src/runtime/traffic.rs"]
mod traffic;
#[path = "../../../ucp/src/runtime/wait.rs"]
mod wait;
#[path = "../../../ucp/src/runtime/waiters.rs"]
mod waiters;

pub mod locking;
mod reactor;
pub mod waking;

mod reference {
    #[derive(Default)]
    pub struct Requests(());
}
