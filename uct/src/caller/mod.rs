//! Calling a component through its tables. Each method's contract is that of its namesake in
//! [`crate::plugin`].

mod component;
mod domain;
mod handler;
mod interface;
mod resources;

pub use component::{Component, SettingInfo};
pub use domain::Domain;
pub use handler::Handler;
pub use interface::Interface;
pub use resources::{Allocation, Mapping, Registration};

use crate::{Error, Result};

/// A function of a table, or the error for one that the module left out.
#[inline]
fn entry<F>(function: Option<F>) -> Result<F> {
    function.ok_or_else(Error::unsupported)
}
