//! Finds and opens transport modules: `libuct_NAME.so`, which exports `uct_module_NAME`.

use std::ffi::c_void;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use elf::ElfStream;
use elf::endian::AnyEndian;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::program;
use crate::settings::{Lookup, SettingError, general};

/// A file that is named like a module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The `NAME` of `libuct_NAME.so`.
    pub name: String,
    /// Where the file is.
    pub path: PathBuf,
    excluded: bool,
}

/// Why a [`Candidate`] was not loaded, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The user turned the module off.
    #[error("left out by UCX_MODULES")]
    Excluded,
    /// The file is a library, but not one of ours.
    #[error("not a module of Ucxide (UCX's own, perhaps): it does not export {symbol}")]
    Foreign {
        /// The symbol that it lacks.
        symbol: String,
    },
    /// The file cannot be opened, is not a library, or is damaged.
    #[error("not a readable shared library: {0}")]
    Unreadable(String),
    /// The system's loader refused it, as when a library that it needs is missing.
    #[error("the dynamic loader refused it: {0}")]
    Refused(String),
}

/// The directories that [`discover`] searches, in order: `UCX_PLUGIN_PATH`, the program's own,
/// `../lib/ucxide` from there, and `UCX_MODULE_DIR`. A [privileged](crate::privilege) program looks
/// beside itself only if root alone can write there.
pub fn search_path(settings: &dyn Lookup) -> Result<Vec<PathBuf>, SettingError> {
    let mut directories = general::PLUGIN_PATH.get(settings)?;
    directories.extend(program::directory());
    directories.extend(program::prefix().map(|prefix| prefix.join("lib/ucxide")));
    directories.extend(general::MODULE_DIR.get(settings)?);

    let mut seen = std::collections::HashSet::new();
    directories.retain(|directory| seen.insert(directory.clone()));
    Ok(directories)
}

/// Lists the candidates along the [`search_path`], without opening any.
///
/// A name can occur more than once: the first that loads should win. Those that `UCX_MODULES`
/// leaves out are listed too, and give that as their reason for not loading.
pub fn discover(settings: &dyn Lookup) -> Result<Vec<Candidate>, SettingError> {
    let wanted = general::MODULES.get(settings)?;
    let mut candidates = Vec::new();
    for directory in search_path(settings)? {
        let first = candidates.len();
        let files = fs::read_dir(&directory)
            .inspect_err(|error| log::debug!("no modules in {}: {error}", directory.display()));
        candidates.extend(files.into_iter().flatten().flatten().filter_map(|file| {
            let file_name = file.file_name();
            let name = file_name.to_str()?.strip_prefix("libuct_")?.strip_suffix(".so")?;
            Some(Candidate { name: name.into(), path: file.path(), excluded: !wanted.allows(name) })
        }));
        candidates[first..].sort_by(|first, second| first.name.cmp(&second.name));
    }
    Ok(candidates)
}

impl Candidate {
    /// Loads the module for good, and returns the address of its `uct_module_NAME`.
    ///
    /// A file that does not export that symbol is passed over without running any of its code.
    ///
    /// # Safety
    ///
    /// The initialisers of a file that does export it run in this process, so whoever can write
    /// to the search path must be trusted.
    pub unsafe fn load(&self) -> Result<NonNull<c_void>, LoadError> {
        if self.excluded {
            return Err(LoadError::Excluded);
        }
        let symbol = format!("uct_module_{}", self.name);
        if !exports(&self.path, &symbol)
            .map_err(|error| LoadError::Unreadable(error.to_string()))?
        {
            return Err(LoadError::Foreign { symbol });
        }
        let refused = |error: libloading::Error| LoadError::Refused(error.to_string());
        // Binding now turns a missing function into an error here, not a crash at its first call.
        // SAFETY: the caller vouches for the initialisers, and finalisers run only at exit.
        let library = unsafe { Library::open(Some(&self.path), RTLD_NOW | RTLD_LOCAL) };
        // The module's code may be behind any thread or table, so it is never unloaded.
        let library = std::mem::ManuallyDrop::new(library.map_err(refused)?);
        // SAFETY: only the symbol's address is taken, which suits a symbol of any type.
        let address = unsafe { library.get::<*mut c_void>(symbol.as_bytes()) }.map_err(refused)?;
        NonNull::new(address.into_raw()).ok_or(LoadError::Foreign { symbol })
    }
}

/// Whether the library defines `wanted`. Reads only the headers and the dynamic symbols.
fn exports(path: &Path, wanted: &str) -> Result<bool, Box<dyn std::error::Error>> {
    // Opening a pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err("not a regular file".into());
    }
    let mut library = ElfStream::<AnyEndian, _>::open_stream(File::open(path)?)?;
    let Some((symbols, names)) = library.dynamic_symbol_table()? else { return Ok(false) };
    Ok(symbols.iter().any(|symbol| {
        !symbol.is_undefined()
            && names.get_raw(symbol.st_name as usize).is_ok_and(|name| name == wanted.as_bytes())
    }))
}
