//! The context: settings, modules and memory.

use std::fmt;
use std::sync::Arc;

use ucp_proto::select::{Lanes, ProtocolSet, message_lanes};
use ucs::fork::Birth;
use ucs::settings::Settings;
use uct::Registry;

use crate::config::Config;
use crate::domains::Domains;
use crate::memory::MemoryManager;
use crate::raw::RawContext;
use crate::resources::Resources;
use crate::runtime::{Handle, Service};

use crate::{
    Access, Buffer, Error, ErrorKind, Explanation, Foreign, Memory, Operation, Proximity, Region,
    Result, Worker, WorkerOptions,
};

/// Ucxide, set up: it makes [`Worker`]s and [`Buffer`]s. Most programs need one.
///
/// Clones share it, and whatever is made from it keeps it alive, so all can be dropped in any order.
/// It starts no GPU driver until GPU memory is used. A forked child makes a context of its own.
#[derive(Clone)]
pub struct Context {
    resources: Arc<Resources>,
    service: Arc<Service>,
    settings: Arc<Settings>,
    birth: Birth,
}

impl Context {
    /// A context with the settings of `ucx.conf` and the environment.
    ///
    /// # Errors
    /// [`Setting`](ErrorKind::Setting), if a value or a file cannot be used. A module that does not
    /// load is no error until something needs it.
    pub fn new() -> Result<Self> {
        Self::with_settings(&Settings::load()?)
    }

    /// A context with these settings alone. Start from [`Settings::load`] to keep the user's.
    ///
    /// # Errors
    /// As for [`Context::new`].
    pub fn with_settings(settings: &Settings) -> Result<Self> {
        ucs::logging::init(settings)?;
        let (config, registry) = (Config::read(settings)?, Registry::discover(settings)?);

        let of_modules: Vec<uct::SettingInfo> =
            registry.components().iter().flat_map(uct::Component::settings).collect();
        let names = of_modules
            .iter()
            .flat_map(|setting| setting.fallbacks.iter().chain([&setting.name]))
            .map(String::as_str);
        let known: Vec<&str> =
            names.chain(Config::DECLARATIONS.iter().map(|setting| setting.name)).collect();
        settings.audit(&known).iter().for_each(|note| note.log_once());
        ucs::settings::audit_devices(settings).inspect(|note| note.log_once());

        let memory = Arc::new(MemoryManager::new(Domains::open(&registry, settings)?, &config));
        let resources = Resources {
            policy: Arc::new(config.policy()),
            config,
            regions: Arc::default(),
            memory,
        };
        Ok(Self {
            resources: Arc::new(resources),
            service: Arc::new(Service::new()?),
            settings: Arc::new(settings.clone()),
            birth: Birth::now(),
        })
    }

    /// The settings that it was made with, for a layer above that has some of its own.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    fn resources(&self) -> Result<&Arc<Resources>> {
        if self.birth.inherited() { Err(Error::forked()) } else { Ok(&self.resources) }
    }

    /// The context as another front end than this API uses it.
    #[doc(hidden)]
    pub fn raw(&self) -> RawContext {
        RawContext(Arc::clone(&self.resources))
    }

    /// A new worker.
    pub fn worker(&self) -> Result<Worker> {
        self.worker_with(WorkerOptions::default())
    }

    /// A new worker, with options.
    pub fn worker_with(&self, options: WorkerOptions) -> Result<Worker> {
        Handle::new(self.resources()?, &self.service, options).map(Worker::new)
    }

    /// Allocates `length` bytes, all zero. These buffers take the fastest paths, since peers on the
    /// same host can map them and GPUs can copy them directly.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported), if there is no such memory here.
    pub fn allocate(&self, memory: Memory, length: usize) -> Result<Buffer> {
        self.resources()?.memory.allocate(memory, length)
    }

    /// Makes a buffer of memory that something else allocated, and finds out what memory it is.
    ///
    /// Once the buffer has gone, the memory can be freed and its address reused with no further call.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported), if the pointer is neither readable by the CPU nor known
    /// to a GPU module. [`InvalidInput`](ErrorKind::InvalidInput), if the length runs past the end of
    /// a GPU allocation.
    ///
    /// # Safety
    /// The bytes are initialised, and stay allocated for as long as the buffer, its views, and the
    /// requests and regions that own them exist. A request that is dropped or fails may keep the
    /// buffer for a while, so prefer to give the memory an [owner](Foreign::owner). Nothing else
    /// writes the bytes while the buffer or a transfer reads them, or touches them while either
    /// writes them. VMM chunks may be remapped between transfers, but not under a region,
    /// [`Parts`](crate::Parts) or [`Strided`](crate::Strided). Host
    /// memory is all writable or all [read-only](Foreign::read_only), and stays so. GPU memory that is
    /// mapped read-only is declared to be.
    pub unsafe fn adopt(&self, foreign: Foreign) -> Result<Buffer> {
        // SAFETY: the caller vouches for the memory.
        unsafe { foreign.into_buffer(&self.resources()?.memory) }
    }

    /// Has peers unmap the foreign GPU allocations in this range now, if no transfer or region uses
    /// them. Otherwise they do so within a second of the memory being freed.
    pub fn release(&self, pointer: *const u8, length: usize) {
        if let Ok(resources) = self.resources() {
            resources
                .memory
                .release(&(pointer as usize..(pointer as usize).saturating_add(length)));
        }
    }

    /// Makes `buffer` a region that peers with its key can reach as `access` says.
    /// [`Region::deregister`] gives the buffer back.
    ///
    /// Where there is RDMA, this call registers the memory with the NIC, so that no transfer has to. If
    /// peers may read the region, then a peer that is sent a long message from it may read all of it too.
    pub fn register(&self, buffer: Buffer, access: Access) -> Result<Region> {
        let resources = self.resources()?;
        Region::new(&resources.memory, &resources.regions, buffer, access)
    }

    /// The sorts of memory that can be allocated and moved here. This starts the GPU drivers.
    pub fn memories(&self) -> Result<Vec<Memory>> {
        Ok(self.resources()?.memory.memories())
    }

    /// The path that `operation` would take from `source` to `sink` memory, with a peer that has
    /// this context's settings and modules.
    ///
    /// # Errors
    /// [`Unreachable`](ErrorKind::Unreachable), if no transport leads to such a peer.
    /// [`Unsupported`](ErrorKind::Unsupported), if there is no such memory here.
    pub fn explain(
        &self,
        operation: Operation,
        source: Memory,
        sink: Memory,
        peer: Proximity,
    ) -> Result<Explanation> {
        let domains = &self.resources()?.memory.domains;
        let message =
            message_lanes(domains.transports(), peer).into_iter().next().ok_or_else(|| {
                Error::new(
                    ErrorKind::Unreachable,
                    format!(
                        "no transport that UCX_TLS allows leads to such a peer{}",
                        domains.absences()
                    ),
                )
            })?;
        let lanes = Lanes::new(domains.transports(), message, peer, |_| true);
        self.resources.explain(&lanes, ProtocolSet::NONE, operation, [source, sink])
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = self.resources.memory.domains.transports().iter().filter(|it| it.is_allowed);
        let transports: Vec<&str> = allowed.map(|transport| &*transport.name).collect();
        write!(formatter, "Context({})", transports.join(", "))
    }
}
