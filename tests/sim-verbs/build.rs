//! Gives the shared library the names of libibverbs.
//!
//! The code defines `sim_ibv_open_device` and so on, so that a program can link the `rlib` beside
//! the real library. Only the `cdylib` gets the aliases without the prefix.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=src/verbs.rs");
    let source = fs::read_to_string("src/verbs.rs").unwrap();
    let verbs: Vec<_> = (source.lines())
        .filter_map(|line| line.trim().strip_prefix("fn ")?.split_once('('))
        .map(|(name, _)| name)
        .filter(|name| name.starts_with("ibv_"))
        .collect();
    let script = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("exports.map");
    fs::write(&script, format!("{{ global: {}; }};\n", verbs.join("; "))).unwrap();

    let link = |argument: &str| println!("cargo::rustc-link-arg-cdylib=-Wl,{argument}");
    verbs.iter().for_each(|verb| link(&format!("--defsym={verb}=sim_{verb}")));
    // This adds to the script of rustc, which takes LLD: GNU ld accepts only one.
    link(&format!("--version-script={}", script.display()));
    link("-soname,libibverbs.so.1");
    // The threads of open devices run this code, so `dlclose` must not unmap it.
    link("-z,nodelete");
}
