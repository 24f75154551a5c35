//! Programs that run with more rights than whoever started them.
//!
//! Such a program's environment, its current directory and the path by which it was started are all
//! its caller's choice, so none of them may decide what it loads, writes, logs or connects to.

/// Whether this program is set-user-id or set-group-id, or gained capabilities from its file. It
/// stays true once those rights are dropped, since the program may still hold what they gave it.
pub fn is_privileged() -> bool {
    // SAFETY: the call has no requirements.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Call this before starting a vendor's library, with the variables that make it load code or write
/// to a file. It reads those itself, so a privileged program can only decline to start it.
///
/// # Errors
/// The reason, in words for the user, if the program is privileged and one of them is set.
pub fn check_driver_variables(names: &[&str]) -> Result<(), String> {
    match names.iter().find(|name| is_privileged() && std::env::var_os(name).is_some()) {
        Some(name) => Err(format!(
            "a program with raised privileges starts no driver that would open a file of its \
             caller's choosing: unset {name}"
        )),
        None => Ok(()),
    }
}
