//! The communicator that needs only a launcher's environment variables.

mod environment;
mod meeting;
mod nesting;
mod plan;
mod unknown;
mod variables;

use ucp::{Context, Result};
use ucs::settings::general::JOB_TIMEOUT;

use self::environment::Environment;
use self::plan::Plan;
use crate::tree::{Seat, Tree, note};
use crate::{Communicator, about};

/// The ranks that torchrun, srun or mpirun started, or a job of one if there is no launcher.
pub(crate) struct Launcher(Tree);

impl Launcher {
    pub fn join(context: &Context) -> Result<Self> {
        let settings = context.settings();
        let timeout = JOB_TIMEOUT.get(settings)?;
        let Some(plan) = Plan::new(settings, &Environment::current())? else {
            return Tree::new(Seat { rank: 0, size: 1 }, timeout, |_| Err(note::garbled()))
                .map(Self);
        };
        let worker = if plan.is_local() {
            // Shared memory connects only the processes of one user.
            let transports = if plan.same_user { "mm" } else { "mm,tcp" };
            let mut local = settings.clone();
            local.set("UCX_TLS", transports).set("UCX_NET_DEVICES", "lo");
            Context::with_settings(&local)?.worker()?
        } else {
            context.worker()?
        };
        let addresses = meeting::meet(&worker, &plan, timeout)?;
        let connect = |rank| {
            let address = addresses.get(&rank).ok_or_else(note::garbled)?;
            worker.connect(address).map_err(|error| about(rank, error))
        };
        Tree::new(plan.seat, timeout, connect).map(Self)
    }
}

impl Communicator for Launcher {
    fn rank(&self) -> usize {
        self.0.seat.rank
    }

    fn size(&self) -> usize {
        self.0.seat.size
    }

    fn shares_loopback(&self, context: &Context) -> Result<bool> {
        crate::loopback::is_shared(self, context)
    }

    fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.0.gather("gather", Ok(bytes))
    }
}
