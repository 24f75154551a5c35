//! The C header is what the Rust sources make, and a C compiler lays it out as Rust does.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use ucs::memory::{MemoryInfo, PciAddress};
use uct::abi::*;
use uct::{Attributes, Cost, Link, Piece, RemoteAtomic, Span};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// The files that declare what crosses the tables.
const SOURCES: [&str; 5] = [
    "src/abi/mod.rs",
    "src/attributes.rs",
    "src/error.rs",
    "src/operation.rs",
    "../ucs/src/memory.rs",
];

fn generate() -> String {
    let package = Path::new(PACKAGE);
    let config = cbindgen::Config::from_file(package.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let builder =
        SOURCES.iter().fold(builder, |builder, file| builder.with_src(package.join(file)));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_is_up_to_date() {
    let (path, header) = (Path::new(PACKAGE).join("include/uct.h"), generate());
    if env::var_os("UCXIDE_WRITE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == header,
        "include/uct.h is stale: run UCXIDE_WRITE_HEADER=1 cargo test --package ucxide-uct --test header"
    );
}

#[test]
fn every_struct_has_the_same_size_and_alignment_in_c() {
    macro_rules! assertions {
        ($($name:ident),*) => {
            [$((stringify!($name), size_of::<$name>(), align_of::<$name>())),*]
        };
    }
    let layouts = assertions!(
        Module,
        Component,
        DomainTable,
        InterfaceTable,
        Events,
        Services,
        Logger,
        Output,
        Setting,
        Device,
        Register,
        Registered,
        Access,
        Attributes,
        Cost,
        Link,
        Piece,
        RemoteAtomic,
        Span,
        MemoryInfo,
        PciAddress
    );
    let mut source = generate();
    for (name, size, alignment) in layouts {
        let same = format!("sizeof(Uct{name}) == {size} && _Alignof(Uct{name}) == {alignment}");
        source += &format!("_Static_assert({same}, \"{name}\");\n");
    }
    let arguments = "-std=c11 -Wall -Wextra -pedantic -Werror -fsyntax-only -x c -".split(' ');
    let mut compiler = Command::new("cc").args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
