//! The communicator that is MPI's.

use std::cell::Cell;
use std::ffi::c_int;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use mpi::environment::{self, Threading, Universe};
use mpi::ffi;
use mpi::topology::SimpleCommunicator;
use ucp::{Context, Error, ErrorKind, Result};
use ucs::settings::general::JOB_TIMEOUT;

use crate::{Communicator, invalid};

/// How long a call polls MPI before it starts to nap, and how long each nap is.
const NAP: Duration = Duration::from_micros(200);

/// An MPI communicator, which carries a group's addresses and none of its data.
///
/// A call that waits for `UCX_JOB_TIMEOUT` fails, and so does every later one.
pub struct Mpi<'a> {
    raw: ffi::MPI_Comm,
    rank: usize,
    size: usize,
    timeout: Duration,
    /// Whether a call that timed out is still running.
    stuck: Cell<bool>,
    /// Present if this value initialised MPI.
    universe: Option<Universe>,
    /// MPI must be finalised by the thread that initialised it.
    _borrow: PhantomData<(&'a (), *const ())>,
}

impl Mpi<'static> {
    /// `MPI_COMM_WORLD`. If the program has not initialised MPI, this does so for any threads, and
    /// finalises it when it is dropped.
    pub fn world(context: &Context) -> Result<Self> {
        check_not_finalised()?;
        let universe = environment::initialize_with_threading(Threading::Multiple);
        let mut world = Self::of(context, &SimpleCommunicator::world())?;
        world.universe = universe.map(|(universe, _)| universe);
        Ok(world)
    }
}

impl<'a> Mpi<'a> {
    /// One of the program's own communicators. Only collective calls are made on it, so its
    /// messages are left alone.
    pub fn new(
        context: &Context,
        communicator: &'a impl mpi::traits::Communicator,
    ) -> Result<Self> {
        check_not_finalised()?;
        if !environment::is_initialized() {
            return Err(invalid("MPI has not been initialised"));
        }
        Self::of(context, communicator)
    }

    fn of(context: &Context, communicator: &impl mpi::traits::Communicator) -> Result<Self> {
        if communicator.test_inter() {
            return Err(invalid("a job needs an intra-communicator"));
        }
        Ok(Self {
            raw: communicator.as_raw(),
            rank: communicator.rank() as usize,
            size: communicator.size() as usize,
            timeout: JOB_TIMEOUT.get(context.settings())?,
            stuck: Cell::new(false),
            universe: None,
            _borrow: PhantomData,
        })
    }

    /// Runs a non-blocking collective on `memory`. MPI cannot cancel one, so if it does not end,
    /// the memory is leaked.
    fn run<M>(
        &self,
        memory: M,
        start: impl FnOnce(&mut M, *mut ffi::MPI_Request) -> c_int,
    ) -> Result<M> {
        check_not_finalised()?;
        let late = || {
            let message =
                format!("not every rank arrived within {:?} (UCX_JOB_TIMEOUT)", self.timeout);
            Error::new(ErrorKind::TimedOut, message)
        };
        if self.stuck.replace(true) {
            return Err(late());
        }
        // SAFETY: the static is a constant of the C library.
        let (mut memory, mut request) =
            (ManuallyDrop::new(memory), unsafe { ffi::RSMPI_REQUEST_NULL });
        check(start(&mut memory, &mut request))?;
        let (began, mut done) = (Instant::now(), 0);
        loop {
            // SAFETY: the request is active, and its memory is alive.
            check(unsafe { ffi::MPI_Test(&mut request, &mut done, ffi::RSMPI_STATUS_IGNORE) })?;
            match began.elapsed() {
                _ if done != 0 => break,
                waited if waited >= self.timeout => return Err(late()),
                waited if waited >= NAP => std::thread::sleep(NAP),
                _ => {}
            }
        }
        self.stuck.set(false);
        Ok(ManuallyDrop::into_inner(memory))
    }
}

impl Communicator for Mpi<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn barrier(&self) -> Result<()> {
        // SAFETY: the communicator is borrowed, and MPI is running.
        self.run((), |(), request| unsafe { ffi::MPI_Ibarrier(self.raw, request) })
    }

    fn shares_loopback(&self, context: &Context) -> Result<bool> {
        crate::loopback::is_shared(self, context)
    }

    fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lengths = (vec![bytes.len() as u64], vec![0_u64; self.size]);
        // SAFETY: as above, and the vectors have one element, and one for each rank.
        let (_, lengths) = self.run(lengths, |(own, all), request| unsafe {
            let (own, all, word) =
                (own.as_ptr().cast(), all.as_mut_ptr().cast(), ffi::RSMPI_UINT64_T);
            ffi::MPI_Iallgather(own, 1, word, all, 1, word, self.raw, request)
        })?;

        let total = lengths
            .iter()
            .try_fold(0, |total: c_int, &length| total.checked_add(length.try_into().ok()?));
        let total = total.ok_or_else(|| invalid("MPI gathers less than 2 GiB"))?;
        let counts: Vec<c_int> = lengths.iter().map(|&length| length as c_int).collect();
        let offsets: Vec<c_int> = counts
            .iter()
            .scan(0, |end, count| Some(std::mem::replace(end, *end + count)))
            .collect();
        // An empty vector points to address 1, which Open MPI takes for `MPI_IN_PLACE`.
        let memory = (bytes.to_vec(), vec![0_u8; total.max(1) as usize], counts, offsets);
        // SAFETY: as above, and the counts and offsets divide `all` among the ranks.
        let (_, all, counts, offsets) =
            self.run(memory, |(own, all, counts, offsets), request| unsafe {
                ffi::MPI_Iallgatherv(
                    own.as_ptr().cast(),
                    own.len() as c_int,
                    ffi::RSMPI_UINT8_T,
                    all.as_mut_ptr().cast(),
                    counts.as_ptr(),
                    offsets.as_ptr(),
                    ffi::RSMPI_UINT8_T,
                    self.raw,
                    request,
                )
            })?;
        let part = |(offset, count)| all[offset as usize..][..count as usize].to_vec();
        Ok(offsets.into_iter().zip(counts).map(part).collect())
    }
}

impl Drop for Mpi<'_> {
    fn drop(&mut self) {
        // Finalising waits for every rank. Without it, mpirun ends the job when this process exits.
        if self.stuck.get() || std::thread::panicking() || environment::is_finalized() {
            std::mem::forget(self.universe.take());
        }
    }
}

impl fmt::Debug for Mpi<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Mpi(rank {} of {})", self.rank, self.size)
    }
}

fn check_not_finalised() -> Result<()> {
    if environment::is_finalized() {
        return Err(Error::new(
            ErrorKind::Closed,
            "MPI has been finalised, and cannot start again",
        ));
    }
    Ok(())
}

fn check(status: c_int) -> Result<()> {
    if status != 0 {
        return Err(Error::new(ErrorKind::Failed, format!("MPI failed with error {status}")));
    }
    Ok(())
}
