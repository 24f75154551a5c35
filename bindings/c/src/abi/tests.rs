//! Has a C compiler compare every layout and constant with UCX's own headers.

use std::io::Write;
use std::process::{Command, Stdio};

use super::constants::CONSTANT_FACTS;
use super::structs::LAYOUT_FACTS;

#[test]
#[ignore = "needs UCXIDE_TEST_UCX, the prefix of UCX 1.22, which `cargo xtask test libucp` gives it"]
fn layouts_and_constants_are_those_of_the_installed_headers() {
    let prefix = std::env::var("UCXIDE_TEST_UCX").unwrap();
    let mut source = String::from("#include <ucp/api/ucp.h>\n");
    let status = [("sizeof(ucs_status_t)", size_of::<crate::status::Status>() as i128)];
    for (expression, value) in CONSTANT_FACTS.iter().chain(LAYOUT_FACTS).chain(&status) {
        source += &format!("_Static_assert(({expression}) == {value}, \"{expression}\");\n");
    }
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-x", "c", "-", "-I"]).arg(format!("{prefix}/include"));
    let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
