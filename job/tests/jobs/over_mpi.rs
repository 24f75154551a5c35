//! The MPI communicator. A process can start MPI once, so each test is a job of its own.

use std::process::Command;
use std::{env, thread};

use ucxide::job::mpi::environment::{self, Threading};
use ucxide::job::mpi::topology::Color;
use ucxide::job::mpi::traits::{Communicator as _, CommunicatorCollectives};
use ucxide::job::{Communicator, Group, Mpi, mpi};
use ucxide::{Context, ErrorKind, Settings};

use crate::fixture::{LAUNCHED, fails};

fn under_mpirun(body: impl FnOnce()) {
    if env::var_os(LAUNCHED).is_some() {
        return body();
    }
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/under-mpirun"));
    command.arg("4").arg(env::current_exe().unwrap()).env(LAUNCHED, "mpi");
    let output = command.args([thread::current().name().unwrap(), "--exact"]).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

#[test]
fn mpi_is_started_for_any_threads_and_finalised_if_the_program_has_not() {
    under_mpirun(|| {
        let context = Context::new().unwrap();
        let world = Mpi::world(&context).unwrap();
        assert_eq!(environment::threading_support(), Threading::Multiple);
        world.barrier().unwrap();
        assert_eq!(world.allgather(&[]).unwrap(), [[0_u8; 0]; 4]);
        let parts = world.allgather(&vec![7; world.rank()]).unwrap();
        assert_eq!(parts, [0, 1, 2, 3].map(|rank| vec![7; rank]));
        drop(world);
        assert!(environment::is_finalized());
        fails(Mpi::world(&context), ErrorKind::Closed, "finalised");
    });
}

#[test]
fn the_programs_own_communicator_makes_a_group_and_is_left_running() {
    under_mpirun(|| {
        let (context, universe) = (Context::new().unwrap(), mpi::initialize().unwrap());
        let rank = universe.world().rank();
        let half = universe.world().split_by_color(Color::with_value(rank % 2)).unwrap();
        let group = Group::new(&context, &Mpi::new(&context, &half).unwrap()).unwrap();
        let members = group.allgather(&[rank as u8]).unwrap().concat();
        assert_eq!(members, [rank as u8 % 2, rank as u8 % 2 + 2]);
        drop(Mpi::world(&context).unwrap());
        assert!(!environment::is_finalized());
        half.barrier();
    });
}

#[test]
fn a_rank_that_never_makes_the_group_fails_the_others() {
    under_mpirun(|| {
        let context =
            Context::with_settings(Settings::load().unwrap().set("JOB_TIMEOUT", "200ms")).unwrap();
        let universe = mpi::initialize().unwrap();
        let copy = universe.world().duplicate();
        if copy.rank() != 2 {
            let group = Group::new(&context, &Mpi::new(&context, &copy).unwrap());
            fails(group, ErrorKind::TimedOut, "UCX_JOB_TIMEOUT");
        }
        // Its collective call is still running.
        std::mem::forget(copy);
        universe.world().barrier();
    });
}
