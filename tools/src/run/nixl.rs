//! Turns off what would keep NIXL on the UCX that it carries.

use super::environment::Environment;
use crate::terminal::complain;

/// Has NIXL load its plugin with `RTLD_DEEPBIND`, which passes over preloaded libraries.
const DEEPBIND: &str = "NIXL_UCX_DEEPBIND";
const OFF: &[&str] = &["0", "false", "no", "off", "disable", "disabled"];
/// Has NIXL refuse a libucp whose path lacks this text.
const EXPECTED_SONAME: &str = "NIXL_UCX_EXPECTED_SONAME";

/// These two are overruled though the user has set them, since they ask for the opposite of
/// `ucxide run`.
pub fn configure(environment: &mut Environment) {
    let deepbind = environment.get(DEEPBIND).map(|value| value.to_string_lossy().to_lowercase());
    if deepbind.is_some_and(|value| !OFF.contains(&value.trim())) {
        complain(format_args!("{DEEPBIND} is turned off, since it keeps NIXL on its own UCX"));
        environment.set(DEEPBIND, "0");
    }
    if environment.remove(EXPECTED_SONAME).is_some() {
        complain(format_args!("{EXPECTED_SONAME} is unset, since it has NIXL refuse Ucxide"));
    }
}
