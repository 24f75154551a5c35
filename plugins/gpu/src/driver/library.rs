//! A vendor's shared library: its table of functions, and noticing that the application loaded it.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ucs::linker::objects_loaded;
use uct::Result;

/// Declares a struct with a method for each function of a vendor's library.
///
/// The `required` and `optional` functions return a `Status`, of which 0 is success, and their
/// methods fail with `Failure::new(self, name, status)`. Both types are the caller's, which also
/// depends on `libloading`. Functions that return anything else are `plain`, and become fields.
/// `through` names a function that makes each of the other calls, given it as a closure.
#[macro_export]
macro_rules! functions {
    (
        $(#[$doc:meta])* $api:ident $(through $through:ident)?
        required { $($required:ident $r:tt;)* }
        optional { $($optional:ident $o:tt;)* }
        $(plain { $($plain:ident: $signature:ty;)* })?
    ) => {
        $crate::functions!(@all $(#[$doc])* $api [$($through)?] [$($($plain: $signature;)*)?]
            $(true $required $r)* $(false $optional $o)*);
    };
    (
        @all $(#[$doc:meta])* $api:ident [$($through:ident)?] [$($plain:ident: $signature:ty;)*]
        $($required:literal $name:ident ($($argument:ident: $type:ty),*))*
    ) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $api {
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
            $(pub $plain: $signature,)*
            _library: libloading::os::unix::Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $api {
            /// # Safety
            /// `library` is the vendor's.
            pub unsafe fn bind(
                library: libloading::os::unix::Library,
            ) -> ::std::result::Result<Self, libloading::Error> {
                // SAFETY: the types are those of the vendor's header, and we keep the library.
                unsafe {
                    Ok(Self {
                        $($name: match library.get(concat!(stringify!($name), "\0").as_bytes()) {
                            Ok(symbol) => Some(*symbol),
                            Err(error) if $required => return Err(error),
                            Err(_) => None,
                        },)*
                        $($plain: *library.get(concat!(stringify!($plain), "\0").as_bytes())?,)*
                        _library: library,
                    })
                }
            }

            #[inline]
            fn invoke(call: impl FnOnce() -> Status) -> Status {
                $(let call = || $through(call);)?
                call()
            }

            $(
                /// # Safety
                /// As the vendor documents for the function of this name.
                #[inline]
                pub unsafe fn $name(
                    &self,
                    $($argument: $type),*
                ) -> ::std::result::Result<(), Failure<'_>> {
                    // SAFETY: by this function's contract.
                    match self.$name.map(|function| Self::invoke(|| unsafe { function($($argument),*) })) {
                        Some(0) => Ok(()),
                        status => Err(Failure::new(self, stringify!($name), status)),
                    }
                }
            )*
        }
    };
}

/// A library that is bound on first need, and kept for good.
pub struct LazyLibrary<T> {
    /// Binds it, with these further flags for `dlopen`.
    open: fn(c_int) -> Result<T>,
    bound: OnceLock<T>,
    /// What [`objects_loaded`] said before the latest search that found nothing.
    missed_at: AtomicU64,
}

impl<T> LazyLibrary<T> {
    /// A library that `open` binds, passing its argument to `dlopen` among the flags.
    pub const fn new(open: fn(c_int) -> Result<T>) -> Self {
        Self { open, bound: OnceLock::new(), missed_at: AtomicU64::new(0) }
    }

    /// The library, if the process has loaded it by now.
    pub fn loaded(&self) -> Option<&T> {
        if let Some(bound) = self.bound.get() {
            return Some(bound);
        }
        // A search that fails walks the file system, and would fail again until more is loaded.
        let objects = objects_loaded();
        if self.missed_at.load(Relaxed) == objects {
            return None;
        }
        self.bind(libc::RTLD_NOLOAD).inspect_err(|_| self.missed_at.store(objects, Relaxed)).ok()
    }

    /// The library. Where several versions are installed, one that is loaded already wins.
    pub fn load(&self) -> Result<&T> {
        self.loaded().map_or_else(|| self.bind(0), Ok)
    }

    fn bind(&self, flags: c_int) -> Result<&T> {
        (self.open)(libc::RTLD_NOW | flags).map(|bound| self.bound.get_or_init(|| bound))
    }
}
