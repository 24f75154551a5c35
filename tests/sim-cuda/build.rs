//! Gives the library the loader-visible traits of the real driver.

fn main() {
    // The `cdylib` form of these lines would also apply to the simulated HIP runtime.
    println!("cargo::rustc-link-arg=-Wl,-soname,libcuda.so.1");
    // Stream threads run this code, so `dlclose` must not unmap it.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
}
