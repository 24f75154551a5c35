//! The functions by which a test steers and observes the driver.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::entry::Text;
use crate::memory::space::Kind;
use crate::status::*;
use crate::work::queue;
use crate::{driver, settings};

#[derive(Default)]
struct Function {
    calls: u64,
    failure: Status,
    /// Negative means for ever.
    failures_left: c_int,
}

#[derive(Default)]
struct Functions(BTreeMap<String, Function>);

impl Functions {
    fn lock() -> MutexGuard<'static, Self> {
        static ALL: LazyLock<Mutex<Functions>> = LazyLock::new(|| Functions::initial().into());
        ALL.lock().unwrap()
    }

    fn initial() -> Self {
        let mut functions = Self::default();
        let list: String = settings::variable("SIM_CUDA_FAIL").unwrap_or_default();
        for entry in list.split_terminator(',') {
            let (name, failure) = entry
                .split_once('=')
                .and_then(|(name, status)| Some((name.trim(), status.trim().parse().ok()?)))
                .unwrap_or_else(|| panic!("SIM_CUDA_FAIL wants NAME=STATUS, not {entry:?}"));
            *functions.named(name) = Function { calls: 0, failure, failures_left: -1 };
        }
        functions
    }

    fn named(&mut self, name: &str) -> &mut Function {
        let name = name.strip_suffix("_v2").unwrap_or(name);
        // Allocating only once for each name keeps the driver out of tests that count allocations.
        if !self.0.contains_key(name) {
            self.0.insert(name.into(), Function::default());
        }
        self.0.get_mut(name).expect("the entry exists")
    }
}

/// Counts a call, and gives the failure that a test ordered for it.
pub(crate) fn intercept(name: &str) -> Result {
    let mut functions = Functions::lock();
    let function = functions.named(name);
    function.calls += 1;
    let passes = function.failures_left == 0 || function.failure == SUCCESS;
    if function.failures_left > 0 {
        function.failures_left -= 1;
    }
    require(passes, function.failure)
}

#[unsafe(no_mangle)]
extern "C" fn simCudaFail(name: Text, status: Status, times: c_int) {
    let mut functions = Functions::lock();
    let function = functions.named(name.get().expect("simCudaFail wants a name"));
    (function.failure, function.failures_left) = (status, times);
}

#[unsafe(no_mangle)]
extern "C" fn simCudaCalls(name: Text) -> u64 {
    Functions::lock().named(name.get().expect("simCudaCalls wants a name")).calls
}

#[unsafe(no_mangle)]
extern "C" fn simCudaHold(on: c_int) {
    queue::hold(on != 0);
}

#[unsafe(no_mangle)]
extern "C" fn simCudaLive(what: Text) -> u64 {
    let driver = driver::lock();
    let regions = |wanted: fn(&Kind) -> bool| {
        driver.space.regions().filter(|region| wanted(&region.kind)).count()
    };
    let handles =
        |imported| driver.physicals.values().filter(|memory| memory.imported == imported).count();
    let allocated =
        |kind: &Kind| matches!(kind, Kind::Device | Kind::Managed | Kind::Pool | Kind::Pinned);
    let count = match what.get().expect("simCudaLive wants a name") {
        "allocations" => regions(allocated) + handles(false),
        "imports" => regions(|kind| matches!(kind, Kind::Import { .. })) + handles(true),
        "pins" => regions(|kind| matches!(kind, Kind::Registered)),
        "streams" => driver.streams.len(),
        "events" => driver.events.len(),
        "contexts" => driver.contexts.len(),
        other => panic!("simCudaLive does not count {other:?}"),
    };
    count as u64
}
