//! Where values come from: the chain of `ucx.conf` files, and the audit of their names.

use std::fs;

use log::Level;
use ucs::settings::{Lookup, Machine, SettingError, Settings, World};

fn load(conf: impl AsRef<[u8]>) -> Result<Settings, SettingError> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("ucx.conf"), conf).unwrap();
    let machine =
        Machine { cpu_vendor: "AMD".into(), cpu_model: "Milan".into(), ..Machine::default() };
    Settings::load_from(&World {
        directories: vec![directory.path().to_owned()],
        machine: Some(machine),
        ..World::default()
    })
}

fn value(settings: &Settings, name: &str) -> Option<String> {
    settings.lookup(name).map(|entry| entry.value)
}

#[test]
fn each_source_wins_over_those_before_it() {
    let root = tempfile::tempdir().unwrap();
    // Each source sets its own name and those of all the sources after it.
    let names = ["UCX_0", "UCX_1", "UCX_2", "UCX_3", "UCX_4", "UCX_5", "UCX_6"];
    let conf = |from: usize| names[from..].iter().map(|name| format!("{name}={from}\n")).collect();
    let directory = |from: usize| {
        let directory = root.path().join(from.to_string());
        fs::create_dir(&directory).unwrap();
        fs::write::<_, String>(directory.join("ucx.conf"), conf(from)).unwrap();
        directory
    };
    let world = World {
        site_defaults: conf(0),
        directories: vec![directory(1), root.path().join("missing"), directory(2)],
        environment: vec![
            ("UCX_CONFIG_DIR".into(), directory(4).display().to_string()),
            ("HOME".into(), directory(3).display().to_string()),
            ("UCX_5".into(), "5".into()),
            ("UCX_6".into(), "5".into()),
        ],
        ..World::default()
    };
    let mut settings = Settings::load_from(&world).unwrap();
    settings.set("6", "6");
    for (index, name) in names.iter().enumerate() {
        assert_eq!(value(&settings, name), Some(index.to_string()));
    }
    assert!(settings.lookup("UCX_3").unwrap().origin.ends_with("/3/ucx.conf:1"));
    assert_eq!(settings.lookup("UCX_5").unwrap().origin, "the environment");
}

#[test]
fn the_current_directory_is_never_read() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("ucx.conf"), "UCX_PLUGIN_PATH=.").unwrap();
    std::env::set_current_dir(&directory).unwrap();
    let environment = vec![("HOME".into(), String::new()), ("UCX_CONFIG_DIR".into(), "''".into())];
    let settings = Settings::load_from(&World { environment, ..World::current() }).unwrap();
    assert_ne!(value(&settings, "UCX_PLUGIN_PATH").as_deref(), Some("."));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let utf16 = "\u{feff}UCX_TLS=sm,tcp\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "UCX_TLS=sm,tcp",
        "\u{feff}UCX_TLS=sm,tcp\r\n",
        "# old line ends\rUCX_TLS=sm,tcp\r",
        "\n  ; comment\n\tUCX_TLS = sm,tcp \t\n",
        "export UCX_TLS=\"sm,tcp\"  # quoted",
        "UCX_TLS='sm,tcp';",
        "UCX_TLS=\u{201c}sm,tcp\u{201d}",
        "UCX_TLS=sm,tcp ; why",
        "ucx_tls: sm,tcp",
        "UCX_TLS=rc\n[Cluster] # ours\nUCX_TLS=sm,tcp",
    ];
    let latin1 = b"# caf\xe9\nUCX_TLS=sm,tcp".to_vec();
    for conf in texts.map(Vec::from).into_iter().chain([utf16, latin1]) {
        let found = value(&load(&conf).unwrap(), "UCX_TLS");
        assert_eq!(found.as_deref(), Some("sm,tcp"), "{}", conf.escape_ascii());
    }
}

#[test]
fn a_comment_mark_inside_a_value_is_kept() {
    let settings = load("UCX_A=/logs/run#1\nUCX_B=\"a # b\"\nUCX_C= # none").unwrap();
    let values = ["UCX_A", "UCX_B", "UCX_C"].map(|name| value(&settings, name).unwrap());
    assert_eq!(values, ["/logs/run#1", "a # b", ""]);
}

#[test]
fn a_line_that_is_not_understood_is_an_error_with_its_place() {
    let lines: [&[u8]; 7] = [
        b"UCX_TLS tcp",
        b"[open",
        b"UCX_TLS=\"tcp",
        b"UCX_TLS='a' b",
        b"=1",
        b"CPU kind=x",
        b"A=\xe9",
    ];
    for line in lines {
        let error = load([b"# first\r\n", line].concat()).unwrap_err().to_string();
        assert!(error.contains("/ucx.conf:2: "), "{error}");
    }
}

#[test]
fn a_device_typed_as_prose_is_an_error_with_its_place() {
    let devices = |value| {
        let settings = load(format!("\nUCX_NET_DEVICES={value}")).unwrap();
        ucs::settings::general::NET_DEVICES.get(&settings)
    };
    assert!(devices("eth0.100").unwrap().allows("eth0.100", None));
    for value in ["lo.", "^docker0.", "\u{ff4c}\u{ff4f}", "eth0\u{ff0c}eth1", "eth0\u{200b}"] {
        let error = devices(value).unwrap_err().to_string();
        assert!(error.contains("/ucx.conf:2)"), "{error}");
    }
}

#[test]
fn a_conditional_section_applies_only_on_a_match() {
    let settings = load(
        "[a]\nCPU vendor=AMD\nCPU model=mil*\nUCX_A=1\n\
         [b]\nUCX_B=1\nCPU model=Grace\nCPU vendor=AMD\nUCX_C=1\n\
         [c]\nUCX_D=1\n",
    )
    .unwrap();
    let set = ["UCX_A", "UCX_B", "UCX_C", "UCX_D"].map(|name| settings.lookup(name).is_some());
    assert_eq!(set, [true, false, false, true]);
}

const KNOWN: &[&str] = &["UCX_MEMTYPE_CACHE", "UCX_RNDV_THRESH"];

#[test]
fn the_audit_tells_typos_from_settings_of_ucx_and_from_install_paths() {
    let no_effect = Some((Level::Info, "no effect here"));
    for (name, expected) in [
        ("UCX_MEMTYPE_CACHE", None),
        ("UCX_TLS", None),
        ("UCX_HOME", None),
        ("UCX_DIR", None),
        ("UCX_LIB", None),
        ("UCX_CONFIG_DIR", None),
        ("UCX_INSTALL_PREFIX", None),
        ("UCX_MEM_MMAP_HOOK_MODE", no_effect),
        ("UCX_RC_RETRY_COUNT", no_effect),
        ("UCX_IB_SL", no_effect),
        ("UCX_ROCM_COPY_DMABUF", no_effect),
        ("UCX_POSIX_DIR", no_effect),
        ("UCX_MEM_TYPE_CACHE", Some((Level::Warn, "did you mean UCX_MEMTYPE_CACHE?"))),
        ("UCX_RNDV_THRESHOLD", Some((Level::Warn, "did you mean UCX_RNDV_THRESH?"))),
        ("UCX_PLUGINS_PATH", Some((Level::Warn, "did you mean UCX_PLUGIN_PATH?"))),
        ("UCX_IB_GID_IDX", Some((Level::Warn, "did you mean UCX_IB_GID_INDEX?"))),
        ("TLS", Some((Level::Warn, "did you mean UCX_TLS?"))),
        ("UCX_MAKE_IT_FAST", Some((Level::Warn, "is not a setting"))),
    ] {
        let notes = load(format!("{name}=n")).unwrap().audit(KNOWN);
        match (&notes[..], expected) {
            ([], None) => {}
            ([note], Some((level, ending))) => {
                assert!(note.level == level && note.to_string().ends_with(ending), "{note:?}");
            }
            _ => panic!("{name} gave {notes:?}"),
        }
    }
}

#[test]
fn warnings_of_unused_names_can_be_turned_off() {
    let notes = load("UCX_TSL=tcp\nUCX_WARN_UNUSED_ENV_VARS=n").unwrap().audit(KNOWN);
    assert_eq!(notes.iter().map(|note| note.level).collect::<Vec<_>>(), [Level::Info]);
}
