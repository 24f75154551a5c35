//! Loom models of the shm ring, of a worker's lock and of their wake-ups.
//!
//! The product's own files are compiled here once more, with `world` in the place of `std`. So they
//! need no switches for loom, and nothing else is rebuilt for it.

// Those files bring their unit tests, which have no place here.
#![cfg(not(test))]
#![allow(dead_code, unused_imports, reason = "the models use a part of those files")]

extern crate std as parking_lot;
extern crate std as rustix;
extern crate std as ucs;
extern crate std as uct;

macro_rules! thread_local {
    ($(static $name:ident: $type:ty = const $value:block;)*) => {$(
        static $name: std::Local<$type> = {
            std::loom::thread_local!(static KEY: $type = $value);
            std::Local { key: &KEY, initial: || $value }
        };
    )*};
}

mod raw;
#[path = "../../../plugins/host/src/ring/mod.rs"]
mod ring;
pub mod runtime;
pub mod shm;

use uct::{Error, Result};

mod mapping {
    /// # Safety
    /// Nothing is shared here.
    pub unsafe trait Shareable {}
}
