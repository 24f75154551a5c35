//! The cache, against a domain that only keeps a record.

use std::cell::{Cell, RefCell};

use ucs::settings::Settings;
use uct::plugin::{self, NoInterface, Registered, Registrar, Services};
use uct::{Attributes, Device, Reach, Registry, Span};

use super::*;
use crate::memory::Builder;

const PAGE: usize = 4096;

thread_local! {
    /// The addresses that are registered now, the oldest first.
    static LIVE: RefCell<Vec<usize>> = RefCell::default();
    static REFUSAL: Cell<Option<uct::ErrorKind>> = Cell::default();
}

struct Recorder;

impl plugin::Domain for Recorder {
    const NAME: &str = "recorder";
    type Interface = NoInterface;

    fn open(_: &Services<'_>) -> uct::Result<Self> {
        Ok(Self)
    }

    fn attributes(&self) -> Attributes {
        Attributes::new(Capabilities::REGISTER | Capabilities::KEEP_REGISTRATIONS, Reach::WORKER)
    }

    fn devices(&self) -> uct::Result<Vec<Device>> {
        Ok(Vec::new())
    }

    fn registrar(&self) -> Option<&dyn Registrar> {
        Some(self)
    }
}

// SAFETY: nothing reaches the memory.
unsafe impl Registrar for Recorder {
    unsafe fn register(
        &self,
        request: &RegisterRequest<'_>,
        _: &mut Vec<u8>,
    ) -> uct::Result<Registered> {
        if let Some(kind) = REFUSAL.get() {
            return Err(uct::Error::new(kind, "refused"));
        }
        LIVE.with_borrow_mut(|live| live.push(request.span.address));
        Ok(Registered::new(request.span.address as u64, request.span))
    }

    unsafe fn deregister(&self, handle: u64) {
        LIVE.with_borrow_mut(|live| live.retain(|&address| address as u64 != handle));
    }
}

uct::module!(unsafe "recorder": Recorder);

/// A cache of `capacity`, as a function that registers a range for local use and lets go of it.
fn cache(capacity: usize) -> impl Fn(&Runs, Range<usize>) -> Result<()> {
    let register = cache_with_rights(capacity);
    move |runs, range| register(runs, range, Rights::empty()).map(drop)
}

fn cache_with_rights(
    capacity: usize,
) -> impl Fn(&Runs, Range<usize>, Rights) -> Result<Registrations> {
    let domains = Domains::open(&Registry::linked(), &Settings::empty()).unwrap();
    let cache = RegistrationCache::new(capacity);
    move |runs, range, rights| {
        let domain = domains.all().iter().find(|domain| domain.name() == "recorder").unwrap();
        cache.register(&domains, domain, runs, Extents::new(runs, range, rights))
    }
}

fn gpu_memory(address: usize, length: usize) -> Runs {
    let info = MemoryInfo::new(MemoryType::CUDA, address, length, 1);
    Runs::within(&Arc::new(Allocation::foreign(info)), info.range().into())
}

fn live() -> Vec<usize> {
    LIVE.with_borrow(Vec::clone)
}

#[test]
fn a_full_cache_releases_its_oldest_registrations_and_the_rest_go_with_their_memory() {
    let register = cache(4);
    let addresses: Vec<usize> = (1..=20).map(|page| page * PAGE).collect();
    let memory: Vec<Runs> = addresses.iter().map(|&address| gpu_memory(address, PAGE)).collect();
    for (count, runs) in (1..).zip(&memory) {
        register(runs, 0..PAGE).unwrap();
        register(runs, 0..PAGE).unwrap();
        let live = live();
        assert!((1..=4).contains(&live.len()) && addresses[..count].ends_with(&live), "{live:?}");
        assert!(count > 4 || live.len() == count, "{live:?}");
    }
    register(&memory[0], 0..PAGE).unwrap();
    assert_eq!(live().last(), Some(&PAGE));
    drop(memory);
    assert_eq!(live(), [0; 0]);
}

#[test]
fn a_refusal_is_remembered_but_hides_no_kept_registration() {
    let (register, memory) = (cache(4), gpu_memory(PAGE, 2 * PAGE));
    register(&memory, 0..PAGE).unwrap();
    for refusal in [Some(uct::ErrorKind::Unsupported), None] {
        REFUSAL.set(refusal);
        register(&memory, PAGE..2 * PAGE).unwrap_err();
        register(&memory, 0..PAGE).unwrap();
    }
}

#[test]
fn a_shortage_is_not_remembered() {
    let (register, memory) = (cache(4), gpu_memory(PAGE, PAGE));
    REFUSAL.set(Some(uct::ErrorKind::Exhausted));
    assert_eq!(register(&memory, 0..PAGE).unwrap_err().kind(), ErrorKind::Exhausted);
    REFUSAL.set(None);
    register(&memory, 0..PAGE).unwrap();
}

#[test]
fn keys_cover_exactly_their_runs_and_are_never_kept() {
    let (register, mut memory) = (cache_with_rights(4), gpu_memory(PAGE, PAGE));
    let mut list = Builder::with_capacity(5);
    for (offset, length) in [(300, 50), (100, 10), (90, 10), (320, 10), (111, 9)] {
        list.push(memory.allocations[0].serial(), Span { address: PAGE + offset, length });
    }
    memory.list = list.finish();
    for rights in [Rights::READ, Rights::WRITE] {
        let made = register(&memory, 0..memory.len(), rights).unwrap();
        let covered = |run| {
            let key = made.named(made.label([run].into_iter()).single_run().unwrap().owner);
            (key.span().address - PAGE, key.span().length)
        };
        let covered: Vec<_> = memory.list.iter().map(covered).collect();
        assert_eq!(covered, [(300, 50), (90, 20), (90, 20), (300, 50), (111, 9)]);
        assert_eq!(live().len(), 3);
        drop(made);
        assert_eq!(live(), [0; 0]);
    }
}
