//! Ucxide.
fn main() {}
