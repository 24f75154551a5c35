//! Gives the library the soname that UCX's clients ask for.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libucp.so.0");
    // MPI unloads its components, and a thread of the library may outlast that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
