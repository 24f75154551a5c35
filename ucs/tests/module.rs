//! The module loader, on libraries compiled here.

use std::fs;
use std::path::Path;
use std::process::Command;

use ucs::module::{LoadError, discover, search_path};
use ucs::settings::Settings;

/// Compiles `libuct_NAME.so`, whose initialiser leaves a file called `ran` beside it.
fn compile(directory: &Path, name: &str, code: &str) {
    let source = directory.join("module.c");
    let initialiser = format!(
        "#include <stdio.h>\n__attribute__((constructor)) static void start(void) \
         {{ fclose(fopen({:?}, \"w\")); }}\n",
        directory.join("ran")
    );
    fs::write(&source, initialiser + code).unwrap();
    let library = directory.join(format!("libuct_{name}.so"));
    let status =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([library, source]).status();
    assert!(status.unwrap().success());
}

/// For each candidate called `demo`, the number that it exports or its reason for not loading.
fn load_demo(settings: &Settings) -> Vec<Result<u32, LoadError>> {
    let candidates = discover(settings).unwrap().into_iter().filter(|found| found.name == "demo");
    // SAFETY: the libraries are those of `compile`, and each exports an `unsigned` or nothing.
    candidates.map(|demo| unsafe { demo.load().map(|symbol| symbol.cast().read()) }).collect()
}

fn searching(directory: &Path) -> Settings {
    Settings::empty().set("PLUGIN_PATH", directory.to_str().unwrap()).clone()
}

#[test]
fn the_search_goes_from_the_plugin_path_past_the_program_to_the_module_directory() {
    let mut settings = Settings::empty();
    settings.set("PLUGIN_PATH", "/one::/two:/one").set("MODULE_DIR", "/last");
    let beside = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let installed = beside.parent().unwrap().join("lib/ucxide");
    let expected = ["/one".into(), "/two".into(), beside, installed, "/last".into()];
    assert_eq!(search_path(&settings).unwrap(), expected);
}

#[test]
fn a_library_of_another_project_is_passed_over_without_running() {
    let (theirs, ours) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    compile(theirs.path(), "demo", "extern int uct_module_demo; int *uses = &uct_module_demo;");
    compile(ours.path(), "demo", "const unsigned uct_module_demo = 42;");
    let mut settings = searching(theirs.path());
    settings.set("MODULE_DIR", ours.path().to_str().unwrap());

    let foreign = LoadError::Foreign { symbol: "uct_module_demo".into() };
    assert_eq!(load_demo(&settings), [Err(foreign), Ok(42)]);
    assert!(!theirs.path().join("ran").exists() && ours.path().join("ran").exists());
}

#[test]
fn a_module_that_is_left_out_is_listed_but_does_not_run() {
    let directory = tempfile::tempdir().unwrap();
    compile(directory.path(), "demo", "const unsigned uct_module_demo = 42;");
    let with = |modules| load_demo(searching(directory.path()).set("MODULES", modules));
    assert_eq!(with("^de*"), [Err(LoadError::Excluded)]);
    assert_eq!(with("cuda,ib"), [Err(LoadError::Excluded)]);
    assert!(!directory.path().join("ran").exists());
    assert_eq!(with("cuda,d?mo"), [Ok(42)]);
}

#[test]
fn a_broken_module_gives_its_reason() {
    let directory = tempfile::tempdir().unwrap();
    let reason = || load_demo(&searching(directory.path())).remove(0).unwrap_err().to_string();
    compile(
        directory.path(),
        "demo",
        "int absent(void); int uct_module_demo() { return absent(); }",
    );
    assert!(reason().contains("undefined symbol: absent"), "{}", reason());

    let library = directory.path().join("libuct_demo.so");
    let bytes = fs::read(&library).unwrap();
    for damaged in [&bytes[..bytes.len() / 2], b"not a library", b""] {
        fs::write(&library, damaged).unwrap();
        assert!(reason().starts_with("not a readable shared library"), "{}", reason());
    }
}
