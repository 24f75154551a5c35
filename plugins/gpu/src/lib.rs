//! Ucxide.
