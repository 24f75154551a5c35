//! Creates a fabric in a folder, and prints the sysfs path of each of its hosts on a line.

use std::process::ExitCode;
use std::{env, fs};

use sim_verbs::{Fabric, Kind};

fn main() -> ExitCode {
    let Err(reason) = run() else { return ExitCode::SUCCESS };
    let kinds = Kind::ALL.map(|kind| kind.to_string()).join(", ");
    eprintln!("{reason}\nusage: made-up-hosts FOLDER KIND...\nkinds: {kinds}");
    ExitCode::FAILURE
}

fn run() -> Result<(), String> {
    let mut arguments = env::args().skip(1);
    let folder = arguments.next().ok_or("no folder is named")?;
    let kinds: Vec<Kind> = arguments.map(|name| name.parse()).collect::<Result<_, _>>()?;
    if kinds.is_empty() {
        return Err("no host is named".into());
    }
    fs::create_dir_all(&folder).map_err(|cause| format!("cannot create {folder}: {cause}"))?;
    let fabric = Fabric::create(folder.as_ref());
    for kind in kinds {
        println!("{}", fabric.add_host(kind).sysfs().display());
    }
    Ok(())
}
