//! Signs of a launcher that has no dialect here, in a process that would be a job of one.

use ucp::{Error, ErrorKind, Result};

use super::environment::Environment;

/// How launchers end the names of their variables for a rank, and for a number of ranks.
const RANK_ENDINGS: [&str; 3] = ["RANK", "RANKID", "RANK_ID"];
const SIZE_ENDINGS: [&str; 4] = ["SIZE", "WORLD_SIZE", "NPROCS", "NRANKS"];
/// Launchers that were found to enclose this process's own, and settings that the program left out.
const KNOWN_PREFIXES: [&str; 5] = ["PMI_", "PMIX_", "PALS_", "OMPI_", "UCX_"];

/// Fails if two variables look like a rank and the size of a larger job. One that looks like a rank
/// above 0 gets only a warning, since `LORA_RANK=16` is no launcher's.
pub fn check(environment: &Environment) -> Result<()> {
    const REMEDY: &str = "set UCX_JOB_RANK and UCX_JOB_SIZE";
    if environment.has("TORCHELASTIC_RUN_ID") {
        // torchrun itself said that this is a job of one.
        return Ok(());
    }
    for name in environment.names() {
        let Some((stem, rank)) = stem_of_rank(name).zip(environment.number(name)) else { continue };
        let size = SIZE_ENDINGS.iter().find_map(|ending| {
            let name = format!("{stem}{ending}");
            environment.number(&name).filter(|&size| size > rank.max(1)).map(|size| (name, size))
        });
        // A bare `SIZE` could be anything.
        if let Some((size_name, size)) = size.filter(|_| !stem.is_empty()) {
            let message = format!(
                "{name}={rank} and {size_name}={size} seem to come from a launcher that Ucxide \
                 does not know: {REMEDY} to those, or to 0 and 1 for a job of one"
            );
            return Err(Error::new(ErrorKind::Setting, message));
        } else if rank > 0 {
            log::warn!("this process is a job of one, although {name}={rank}; if not, {REMEDY}");
        }
    }
    if let Some(size @ 2..) = environment.number("WORLD_SIZE") {
        log::warn!("this process is a job of one, although WORLD_SIZE={size}; if not, {REMEDY}");
    }
    Ok(())
}

/// What comes before the ending of a name such as `HOROVOD_RANK`.
fn stem_of_rank(name: &str) -> Option<&str> {
    let stem = RANK_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending))?;
    let known = KNOWN_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    (!known && (stem.is_empty() || stem.ends_with('_'))).then_some(stem)
}
