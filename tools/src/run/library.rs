//! Finds the library that stands in for UCX's libucp, and has the command load it.

use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ucs::module::search_path;
use ucs::settings::Settings;

use super::environment::{Environment, join};

pub const PRELOAD: &str = "LD_PRELOAD";
/// The loader splits `LD_PRELOAD` at these, and has no way to quote them.
const SEPARATORS: &[u8] = b" :";

/// The absolute path of a library that `LD_PRELOAD` can name.
pub struct Library(PathBuf);

impl Library {
    /// The file that the user `named`, or else the one that belongs to this program.
    pub fn find(named: Option<&Path>) -> Result<Self> {
        // Links stay unresolved, since one is the way round a path that the loader cannot take.
        let path = named.map_or_else(installed, |path| Ok(path::absolute(path)?))?;
        let file = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(file.is_file(), "{} is not a file", path.display());
        // A dollar sign starts one of the loader's substitutions, such as $LIB.
        if path.as_os_str().as_bytes().iter().any(|byte| SEPARATORS.contains(byte) || *byte == b'$')
        {
            bail!(
                "cannot preload {}: {PRELOAD} cannot hold a space, a colon or a dollar sign. Move \
                 the installation, or link to its folder from a plain path and name the library \
                 there with --library",
                path.display()
            );
        }
        Ok(Self(path))
    }

    pub fn preload(&self, environment: &mut Environment) -> Result<()> {
        let (ours, theirs) = (self.0.as_os_str(), environment.get(PRELOAD).unwrap_or_default());
        let mut listed = theirs.as_bytes().split(|byte| SEPARATORS.contains(byte));
        if !listed.any(|library| library == ours.as_bytes()) {
            // The user's come first, as sanitizers and tracers that wrap libucp must.
            environment.set(PRELOAD, join([theirs, ours], ":"));
        }

        // The library looks beside the program that it is loaded into, which is not this one. The
        // variable hides a value in ucx.conf, so the search path that replaces it includes that.
        let mut folders = search_path(&Settings::load()?)?;
        let own = self.0.parent().filter(|own| !folders.iter().any(|folder| folder == own));
        folders.extend(own.map(Path::to_owned));
        folders.retain(|folder| !folder.as_os_str().as_bytes().contains(&b':'));
        environment.set("UCX_PLUGIN_PATH", join(folders, ":"));
        Ok(())
    }
}

/// Looks only in this program's own folders, where `libucp.so.0` cannot be UCX's.
fn installed() -> Result<PathBuf> {
    let place = |folder: PathBuf| {
        let is_installation = folder.ends_with("lib/ucxide");
        folder.join(if is_installation { "libucp.so.0" } else { "libucxide_libucp.so" })
    };
    let places: Vec<PathBuf> = search_path(&Settings::empty())?.into_iter().map(place).collect();
    places.iter().find(|place| place.exists()).cloned().with_context(|| {
        let tried: String = places.iter().map(|place| format!("\n  {}", place.display())).collect();
        format!(
            "cannot find the library to preload. `cargo xtask install` installs it, and --library \
             names one elsewhere. It is not at:{tried}"
        )
    })
}
