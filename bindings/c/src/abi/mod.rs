//! The layouts and constants of UCP 1.22, under their C names. A test compares each with UCX's headers.
//!
//! Parameter structs grow with each release, and callers fill in only what their mask names. So no
//! reference to one is ever made: [`field!`] and [`fill!`] touch single fields.
#![allow(non_camel_case_types)]

/// Declares constants, and lists them for the test.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) const CONSTANT_FACTS: &[(&str, i128)] = &[$($((stringify!($name), $name as i128),)*)*];
    };
}

/// Declares C structs, and lists their sizes and those of their fields, with offsets, for the test.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(#[repr(C)] #[derive(Clone, Copy)] pub struct $name { $(pub $field: $type,)* })*

        #[cfg(test)]
        pub(super) const LAYOUT_FACTS: &[(&str, i128)] = &[$(
            (concat!("sizeof(", stringify!($name), ")"), size_of::<$name>() as i128),
            $(
                (
                    concat!("offsetof(", stringify!($name), ", ", stringify!($field), ")"),
                    std::mem::offset_of!($name, $field) as i128,
                ),
                (
                    concat!("sizeof(((", stringify!($name), " *)0)->", stringify!($field), ")"),
                    size_of::<$type>() as i128,
                ),
            )*
        )*];
    };
}

/// A field of the struct behind a pointer, if the struct's mask has its bit.
macro_rules! field {
    ($struct:ident.$field:ident, $bit:expr) => {
        if (*$struct).field_mask & $bit != 0 { Some((*$struct).$field) } else { None }
    };
}

/// Sets a field of the struct behind a pointer, if the struct's mask asks for it.
macro_rules! fill {
    ($struct:ident.$field:ident, $bit:expr, $value:expr) => {
        if (*$struct).field_mask & $bit != 0 {
            (*$struct).$field = $value;
        }
    };
}

mod constants;
mod structs;
#[cfg(test)]
mod tests;

pub use constants::*;
pub use structs::*;
