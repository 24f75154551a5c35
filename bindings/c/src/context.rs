//! `ucp_context_h`.

use std::ffi::{CStr, CString};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use parking_lot::Mutex;
use ucp::raw::RawContext;
use ucp::{Memory, MemoryKind, MemoryType, Settings};

use crate::abi::*;
use crate::detection::Detection;
use crate::request::UserPart;
use crate::status::{Result, Status};

pub struct Context {
    pub safe: ucp::Context,
    pub raw: RawContext,
    pub name: Name,
    pub user_part: UserPart,
    /// Its workers' cores, any of which may be serving a region that is to be unmapped.
    pub cores: Mutex<Vec<ucp::Worker>>,
    pub detection: Detection,
    transport_names: Vec<CString>,
}

impl Context {
    pub fn new(settings: &Settings, name: Name, user_part: UserPart) -> Result<Self> {
        leave_mark();
        let safe = ucp::Context::with_settings(settings)?;
        let raw = safe.raw();
        log::info!("libucp: Ucxide {} stands in for UCX, as {safe:?}", env!("CARGO_PKG_VERSION"));
        Ok(Self {
            detection: Detection::new(raw.detectors().cloned().collect()),
            transport_names: raw.transports().flat_map(|it| CString::new(it.name())).collect(),

            cores: Mutex::default(),
            safe,
            raw,
            name,
            user_part,
        })
    }

    /// The bits of the memory types that transfers can move. This starts no driver.
    pub fn memory_types(&self) -> u64 {
        let movable =
            MEMORY_TYPES.iter().filter(|(_, memory)| self.raw.can_move(memory.memory_type()));
        movable.fold(0, |bits, (code, _)| bits | 1 << code)
    }

    /// The name of a transport as C text that lives as long as the context.
    pub fn transport_name(&self, name: &str) -> &CStr {
        let known = self.transport_names.iter().find(|known| known.as_bytes() == name.as_bytes());
        known.map_or(c"", CString::as_c_str)
    }

    /// Its transports and devices. Open MPI reads the lines of resources, which have UCX's form.
    pub fn describe(&self) -> String {
        let mut text = format!("#\n# UCP context, by Ucxide {}\n#\n", env!("CARGO_PKG_VERSION"));
        let mut count = 0;
        // Listing a GPU's devices would start its driver.
        let on_host =
            self.raw.transports().filter(|it| it.attributes().memory_type == MemoryType::HOST);
        for (index, transport) in on_host.enumerate() {
            for device in transport.devices().unwrap_or_default() {
                let (transport, device) = (transport.name(), device.name);
                text += &format!(
                    "#      resource {count:<2} :  md {index:<2} dev {count:<2} flags -- {transport}/{device}\n"
                );
                count += 1;
            }
        }
        text + "#\n"
    }
}

const MEMORY_TYPES: [(Enum, Memory); 5] = [
    (UCS_MEMORY_TYPE_HOST, Memory::HOST),
    (UCS_MEMORY_TYPE_CUDA, Memory::CUDA),
    (UCS_MEMORY_TYPE_CUDA_MANAGED, Memory::CUDA.with_kind(MemoryKind::MANAGED)),
    (UCS_MEMORY_TYPE_ROCM, Memory::HIP),
    (UCS_MEMORY_TYPE_ROCM_MANAGED, Memory::HIP.with_kind(MemoryKind::MANAGED)),
];

/// The memory to allocate for a `ucs_memory_type_t`.
pub fn memory_of(code: Enum) -> Result<Memory> {
    let known = MEMORY_TYPES.iter().find(|(known, _)| *known == code);
    known.map(|&(_, memory)| memory).ok_or_else(|| {
        Status::UNSUPPORTED.because(format_args!("there is no memory of type {code} here"))
    })
}

/// The `ucs_memory_type_t` of some memory. To UCX, pinned memory is the host's.
pub fn code_of(memory: Memory) -> Enum {
    let kind = if matches!(memory.kind(), MemoryKind::MANAGED | MemoryKind::PINNED) {
        memory.kind()
    } else {
        MemoryKind::PLAIN
    };
    let plain = Memory::new(memory.memory_type()).with_kind(kind);
    MEMORY_TYPES
        .iter()
        .find(|(_, known)| *known == plain)
        .map_or(UCS_MEMORY_TYPE_HOST, |&(code, _)| code)
}

/// Tells `ucxide run` that a process has used the library. On other hosts its file is not there.
fn leave_mark() {
    let path = std::env::var_os("UCXIDE_RUN_MARK").filter(|_| !ucs::privilege::is_privileged());
    let mut options = std::fs::OpenOptions::new();
    options.append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    if let Some(mut file) = path.and_then(|path| options.open(path).ok()) {
        let _ = file.write_all(b".");
    }
}
