//! Gives the library the loader-visible traits of the real runtime.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,-soname,libamdhip64.so.7");
    // The simulated CUDA driver may be in the same process, and must not get this library's calls.
    println!("cargo::rustc-link-arg=-Wl,-Bsymbolic");
    // Stream threads run this code, so `dlclose` must not unmap it.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
}
