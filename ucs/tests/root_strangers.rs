//! A `ucx.conf` that another user has left in a folder which everybody can write to.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use ucs::settings::{Lookup, Settings, World};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_home_like_tmp_gives_only_the_users_own_file() {
    const STRANGER: u32 = 65_533;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ucx.conf");
    fs::write(&file, "UCX_PLUGIN_PATH=/modules").unwrap();
    for (mode, owner, is_read) in [
        (0o1777, STRANGER, false),
        (0o1770, STRANGER, false),
        (0o1777, 0, true),
        (0o755, STRANGER, true),
    ] {
        fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
        chown(&file, Some(owner), None).unwrap();
        for variable in ["HOME", "UCX_CONFIG_DIR"] {
            let environment = vec![(variable.into(), folder.path().display().to_string())];
            let settings = Settings::load_from(&World { environment, ..World::default() }).unwrap();
            assert_eq!(settings.lookup("UCX_PLUGIN_PATH").is_some(), is_read, "{mode:o}, {owner}");
            let warned =
                settings.audit(&[]).iter().any(|it| it.to_string().contains("another user"));
            assert_eq!(warned, !is_read);
        }
    }
}
