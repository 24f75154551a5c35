//! The C header is what the Rust sources make, and a C compiler lays it out as Rust does.

use std::io::Write;
use std::mem::offset_of;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use ucs::memory::{MemoryInfo, PciAddress};
use uct::abi::*;
use uct::{Attributes, Cost, Link, Piece, RemoteAtomic, Span};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// The files that declare what crosses the tables.
const SOURCES: [&str; 6] = [
    "src/abi/mod.rs",
    "../ucs/src/attributes.rs",
    "../ucs/src/span.rs",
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

/// Modules that are built today rely on these numbers, which change only with the major version.
#[test]
#[cfg(target_pointer_width = "64")]
fn the_fields_of_version_1_stay_where_they_are() {
    macro_rules! frozen {
        ($($name:ident { $($field:ident $offset:literal),* })*) => {$($(
            let what = concat!(stringify!($name), "::", stringify!($field));
            assert_eq!(offset_of!($name, $field), $offset, "{what}");
        )*)*};
    }
    frozen! {
        Module { major_version 8, components 16, set_logger 32 }
        Component { name 8, settings 24, open 32, domain 40, interface 48 }
        DomainTable {
            close 8, attributes 16, devices 24, open_interface 32, allocation_id 40, describe 48,
            export_dmabuf 56, allocate 64, free 72, register_memory 80, deregister_memory 88,
            export_memory 96, import_memory 104, unmap 112, is_dormant 120
        }
        InterfaceTable {
            close 8, address 16, descriptor 24, progress 32, arm 40, connect 48, disconnect 56,
            send 64, send_descriptor 72, send_bulk 80, access 88, atomic 96, copy 104, follow 112,
            flush 120, address_at 128, follow_for 136, send_volatile 144, send_short 152,
            bytes_moved 160, describe_attempt 168, accept_socket 176, connect_with_socket 184
        }
        Events { connected 8, closed 16, message 24, descriptor 32, place 40, completed 48 }
        Services { context 8, setting 16, distance 24 }
        Logger { log 8 }
        Setting { name 8, fallbacks 24, default_value 40, help 56 }
        Device { name 8, details 24, pci 40 }
        Register { memory 8, span 16, dmabuf_offset 32, dmabuf 40, rights 44 }
        Registered { handle 8, span 16 }
        Access { pieces 8, registration 24, key 32, put 48 }
        Attributes {
            capabilities 8, memory_type 16, kinds 24, max_message 32, max_key 40, message 48,
            access 64, register 80, device_copy 96, host_copy 112, turn 128, reach 136
        }
        Link { peer_pid 8, peer_ip 12, peer_port 28 }
        MemoryInfo {
            memory_type 8, kind 16, flags 20, base 24, length 32, id 40, device 48, pci 52
        }
        Cost { overhead 0, bandwidth 8 }
        Piece { destination 0, source 8, length 16 }
        RemoteAtomic { address 0, operand 8, expected 16, compare 24 }
        Span { address 0, length 8 }
        PciAddress { domain 0, bus 4, slot 5, function 6 }
    }
    // These have no size field, so they cannot grow.
    let fixed = [size_of::<Cost>(), size_of::<Piece>(), size_of::<RemoteAtomic>()];
    assert_eq!((fixed, size_of::<Span>(), size_of::<Output>()), ([16, 24, 32], 16, 16));
}
