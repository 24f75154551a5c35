//! The GPU driver as an application calls it, with no help from the code under test.
//!
//! That is CUDA's, or the simulated HIP runtime if `UCXIDE_TEST_GPU` is `hip`.

mod outcomes;
pub mod simulator;

use std::sync::LazyLock;

use libloading::Library;

pub use outcomes::Outcomes;

/// Whether the GPU under test is AMD's.
pub fn is_hip() -> bool {
    std::env::var_os("UCXIDE_TEST_GPU").is_some_and(|name| name == "hip")
}

/// Calls a function whose arguments are all integers or pointers, which the caller keeps valid.
/// Those that are left out are 0.
fn raw(name: &str, arguments: &[usize]) -> usize {
    static DRIVER: LazyLock<Library> = LazyLock::new(|| {
        let name = if is_hip() { "libamdhip64.so.7" } else { "libcuda.so.1" };
        // SAFETY: loading the driver is harmless.
        unsafe { Library::new(name) }.expect("the driver is on the library path")
    });
    type Word = usize;
    type Function = unsafe extern "C" fn(
        Word,
        Word,
        Word,
        Word,
        Word,
        Word,
        Word,
        Word,
        Word,
        Word,
        Word,
    ) -> Word;
    let [a, b, c, d, e, f, g, h, i, j, k] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: each such argument takes a register or a word of the caller's stack, and a function
    // ignores those that it does not take.
    unsafe { DRIVER.get::<Function>(name.as_bytes()).unwrap()(a, b, c, d, e, f, g, h, i, j, k) }
}

/// Returns once no gather kernel is being loaded. Ucxide stops waiting for that after a while, so a
/// test that counts launches needs this on a slow machine.
pub fn await_gather_kernel() {
    let is_loader = |task: std::fs::DirEntry| {
        std::fs::read(task.path().join("comm")).is_ok_and(|name| name == b"ucxide-gpu-load\n")
    };
    while std::fs::read_dir("/proc/self/task").unwrap().flatten().any(is_loader) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Makes a call that may fail.
pub fn status(name: &str, arguments: &[usize]) -> u32 {
    raw(name, arguments) as u32
}

/// Makes a call that must succeed.
pub fn call(name: &str, arguments: &[usize]) {
    assert_eq!(status(name, arguments), 0, "{name}");
}

/// Makes a call whose first argument is an output, and gives that.
pub fn get(name: &str, arguments: &[usize]) -> usize {
    let mut output = 0_usize;
    call(name, &[&[&raw mut output as usize], arguments].concat());
    output
}
