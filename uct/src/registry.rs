//! Finding components: those linked into the program, then those of modules on the search path.

use std::path::PathBuf;

use ucs::settings::{Lookup, SettingError};

use crate::Component;
use crate::abi::{self, Array, Linked, read_versioned};

/// The components that this process can use, and the modules that it cannot.
#[derive(Debug, Default)]
pub struct Registry {
    components: Vec<Component>,
    failures: Vec<ModuleFailure>,
}

/// A module that was passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModuleFailure {
    /// The module's name.
    pub name: String,
    /// Its file, unless it is linked.
    pub path: Option<PathBuf>,
    /// Why it is not used.
    pub reason: String,
}

impl Registry {
    /// The components that are linked into the program.
    pub fn linked() -> Self {
        let mut modules: Vec<&Linked> = inventory::iter::<Linked>().collect();
        modules.sort_by_key(|module| module.0);
        let mut registry = Self::default();
        for &Linked(name, module) in modules {
            // SAFETY: whoever made the `Linked` vouched for the module.
            if let Err(reason) = unsafe { registry.add(name, module) } {
                registry.failures.push(ModuleFailure { name: name.into(), path: None, reason });
            }
        }
        registry
    }

    /// The linked components and those of the modules that `settings` lead to. A module that is
    /// present more than once is used once.
    pub fn discover(settings: &dyn Lookup) -> Result<Self, SettingError> {
        let mut registry = Self::linked();
        for candidate in ucs::module::discover(settings)? {
            if registry.components.iter().any(|component| component.module() == candidate.name) {
                continue;
            }
            // SAFETY: a file on the search path is code that the user chose to run, and one that
            // exports this symbol follows the ABI.
            let added = unsafe {
                candidate.load().map_err(|error| error.to_string()).and_then(|symbol| {
                    if let Some(set_logger) =
                        registry.add(&candidate.name, symbol.as_ptr().cast())?.set_logger
                    {
                        set_logger(&LOGGER, log::max_level() as u32);
                    }
                    Ok(())
                })
            };
            if let Err(reason) = added {
                log::debug!("module {} is not used: {reason}", candidate.path.display());
                registry.failures.push(ModuleFailure {
                    name: candidate.name,
                    path: Some(candidate.path),
                    reason,
                });
            }
        }
        Ok(registry)
    }

    /// Adds all of a module's components or none, and returns its table.
    ///
    /// # Safety
    /// `module` starts as every version of the ABI does, and follows the version that it names.
    unsafe fn add(
        &mut self,
        name: &str,
        module: *const abi::Module,
    ) -> Result<abi::Module, String> {
        let empty = abi::Module {
            size: size_of::<abi::Module>(),
            major_version: 0,
            components: Array::new(&[]),
            set_logger: None,
        };
        // SAFETY: the table starts with its size. Its pointers are followed only if the version is ours.
        let module = unsafe { read_versioned(module, empty) };
        if module.major_version != abi::MAJOR_VERSION {
            let (theirs, ours) = (module.major_version, abi::MAJOR_VERSION);
            return Err(format!(
                "it was built for plugin ABI {theirs}, and this Ucxide has ABI {ours}"
            ));
        }
        // SAFETY: the module follows this ABI.
        let components: Vec<Component> = unsafe {
            module.components.get().iter().map(|&table| Component::new(table, name)).collect()
        };
        if let Some(taken) =
            components.iter().find_map(|component| self.component(component.name()))
        {
            return Err(format!(
                "module {} already provides a transport named {}",
                taken.module(),
                taken.name()
            ));
        }
        self.components.extend(components);
        Ok(module)
    }

    /// Every component.
    #[doc(hidden)]
    pub fn components(&self) -> &[Component] {
        &self.components
    }

    /// The component called `name`.
    #[doc(hidden)]
    pub fn component(&self, name: &str) -> Option<&Component> {
        self.components.iter().find(|component| component.name() == name)
    }

    /// The modules that were found and passed over.
    pub fn failures(&self) -> &[ModuleFailure] {
        &self.failures
    }
}

static LOGGER: abi::Logger = abi::Logger { size: size_of::<abi::Logger>(), log: log_for_module };

unsafe extern "C" fn log_for_module(level: u32, target: Array, message: Array) {
    let level =
        log::Level::iter().nth(level.saturating_sub(1) as usize).unwrap_or(log::Level::Trace);
    // SAFETY: the module lends both texts for the call.
    let (target, message) = unsafe { (target.text(), message.text()) };
    log::log!(target: &target, level, "{message}");
}
