//! What takes minutes or gibibytes, and so runs only under `cargo xtask test --long`. These tests
//! hold the library to its promised times, so they want a machine that is otherwise quiet.

mod sizes;
mod soft_roce;
mod times;
mod volumes;
