//! Values as UCX's users write them, and what each must mean.

use std::time::Duration;

use log::LevelFilter;
use ucs::settings::Limit::{Auto, Infinite, Value};
use ucs::settings::{
    DeviceList, HostDevices, Setting, SettingError, Settings, Ternary, ValueError, general, parse,
};

fn with(name: &str, value: &str) -> Settings {
    Settings::empty().set(name, value).clone()
}

#[test]
fn sizes_take_every_unit_in_any_case() {
    for (text, size) in [
        ("0", Value(0)),
        ("512b", Value(512)),
        ("32kb", Value(32 << 10)),
        ("1.5M", Value(1_572_864)),
        (".5k", Value(512)),
        ("4 KiB", Value(4096)),
        ("2G", Value(2 << 30)),
        ("1tB", Value(1 << 40)),
        ("18446744073709551615", Value(usize::MAX)),
        ("INF", Infinite),
        ("Auto", Auto),
    ] {
        assert_eq!(parse::size(text), Ok(size), "{text}");
    }
    for text in ["", "k", ".", "-1", "1q", "1.2.3k", "64.000", "1,5M", "1e3", "6 4k"] {
        assert!(
            parse::size(text).unwrap_err().to_string().starts_with("expected a size"),
            "{text}"
        );
    }
    for text in ["99999999999999999999", "16777216T"] {
        assert!(parse::size(text).unwrap_err().to_string().starts_with("too large"), "{text}");
    }
}

#[test]
fn times_are_seconds_unless_they_have_a_unit() {
    for (text, time) in [
        ("35000000.00us", Value(Duration::from_secs(35))),
        ("20", Value(Duration::from_secs(20))),
        ("2m", Value(Duration::from_secs(120))),
        ("1.5 MS", Value(Duration::from_micros(1500))),
        ("30ns", Value(Duration::from_nanos(30))),
        ("1.65e-6", Value(Duration::from_nanos(1650))),
        ("inf", Infinite),
        ("auto", Auto),
    ] {
        assert_eq!(parse::time(text), Ok(time), "{text}");
    }
    for text in ["s", "-1s", "nan", "3 days", "1e99s", "1,5s"] {
        assert!(parse::time(text).is_err(), "{text}");
    }
}

#[test]
fn switches_take_the_usual_words() {
    for (words, ternary, switch) in [
        (&["y", "YES", "on", "1", "True"][..], Ternary::Yes, true),
        (&["n", "no", "OFF", "0", "false"], Ternary::No, false),
        (&["try", "maybe", "AUTO"], Ternary::Try, true),
    ] {
        for word in words {
            assert_eq!((parse::ternary(word), parse::switch(word)), (Ok(ternary), Ok(switch)));
        }
    }
    assert!(parse::switch("2").is_err());
}

#[test]
fn numbers_keep_to_their_ranges() {
    assert_eq!(parse::count("12"), Ok(Value(12)));
    assert_eq!(["4k", "2 M"].map(parse::count), [Ok(Value(4096)), Ok(Value(2 << 20))]);
    assert_eq!(parse::clamped("UCX_RC_RX_QUEUE_LEN", "4K", 8..=16384), Ok(4096));
    for bad in ["k", "4kb", "1.5k", "99999999999999999999g"] {
        assert!(parse::count(bad).is_err(), "{bad}");
    }
    assert_eq!(parse::count("inf"), Ok(Infinite));
    assert!(parse::count("-1").is_err() && parse::count("1.5").is_err());
    assert_eq!(parse::ratio("0.100"), Ok(0.1));
    assert!(parse::ratio("1.1").is_err() && parse::ratio("nan").is_err());
    assert_eq!(parse::port_range("40000-40009"), Ok(Some(40000..=40009)));
    assert_eq!(parse::port_range("80"), Ok(Some(80..=80)));
    assert_eq!(parse::port_range("0"), Ok(None));
    assert!(parse::port_range("9-1").is_err() && parse::port_range("1-65536").is_err());
}

#[test]
fn keyed_sizes_fall_back_on_the_bare_value() {
    for (text, key, size) in [
        ("intra:32kb,inter:128kb", "intra", Some(Value(32768))),
        ("intra:32kb,inter:128kb", "inter", Some(Value(131_072))),
        ("intra:64k", "intra", Some(Value(65536))),
        ("intra:64k", "inter", None),
        ("auto, INTRA: 64k,", "inter", Some(Auto)),
        ("auto, INTRA: 64k,", "intra", Some(Value(65536))),
        ("1.5M", "inter", Some(Value(1_572_864))),
        ("0", "intra", Some(Value(0))),
        ("inf", "intra", Some(Infinite)),
        ("host:4M,rocm:4m", "host", Some(Value(4 << 20))),
        ("host:4M,rocm:4m", "hip", Some(Value(4 << 20))),
        ("host:4M,rocm:4m", "cuda", None),
    ] {
        assert_eq!(parse::keyed_size(text).unwrap().get(key).copied(), size, "{key} of {text}");
    }
    assert!(parse::keyed_size("65,536").is_err());
    let typo = parse::keyed_size("intar:64k").unwrap().only(&["intra", "inter"]).unwrap_err();
    assert!(typo.to_string().ends_with("did you mean intra?"), "{typo}");
}

#[test]
fn an_empty_item_of_a_path_is_not_the_current_directory() {
    assert_eq!(parse::paths(":/a::/b c:"), Ok(vec!["/a".into(), "/b c".into()]));
}

#[test]
fn the_most_specific_name_that_is_set_wins() {
    static LEVEL: Setting<String> =
        Setting::new("UCX_RC_VERBS_SL", "auto", parse::text, "").or(&["UCX_RC_SL", "UCX_IB_SL"]);
    let mut settings = Settings::empty();
    for (name, value, wins) in [
        ("IB_SL", "''", "auto"),
        ("ib_sl", " \"1\"\r", "1"),
        ("UCX_RC_VERBS_SL", "3", "3"),
        ("RC_SL", "2", "3"),
        ("RC_VERBS_SL", "", "2"),
    ] {
        assert_eq!(LEVEL.get(settings.set(name, value)).unwrap(), wins, "after {name}={value}");
    }
}

#[test]
fn an_error_names_the_variable_its_value_its_origin_and_what_is_expected() {
    static SWITCH: Setting<bool> = Setting::new("UCX_A_B", "y", parse::switch, "").or(&["UCX_B"]);
    let error = SWITCH.get(&with("B", "'perhaps'")).unwrap_err();
    assert_eq!(error.to_string(), "UCX_B=perhaps (from the program): expected yes or no");
}

#[test]
fn every_log_level_of_ucx_maps_to_one_of_ours() {
    for (words, level) in [
        ("fatal ERROR", LevelFilter::Error),
        ("warn", LevelFilter::Warn),
        ("diag info", LevelFilter::Info),
        ("debug", LevelFilter::Debug),
        ("trace TRACE_DATA req data async func poll", LevelFilter::Trace),
    ] {
        for word in words.split(' ') {
            assert_eq!(general::LOG_LEVEL.get(&with("LOG_LEVEL", word)), Ok(level), "{word}");
        }
    }
    let typo = general::LOG_LEVEL.get(&with("LOG_LEVEL", "debgu")).unwrap_err();
    assert!(typo.to_string().ends_with("did you mean debug?"), "{typo}");
}

const PRESENT: &str = "self shm cma tcp rc_verbs cuda_copy cuda_ipc hip_copy hip_ipc acme";

fn select(list: &str, present: &str) -> Result<(String, Option<String>), SettingError> {
    let mut present: Vec<&str> = present.split(' ').collect();
    let selection = general::TLS.get(&with("TLS", list))?.select(&present)?;
    present.retain(|name| selection.allows(name));
    Ok((present.join(" "), selection.note()))
}

#[test]
fn transport_lists_select_what_they_do_in_ucx() {
    for (list, selected) in [
        ("", PRESENT),
        ("ALL", PRESENT),
        ("tcp, sm", "shm cma tcp"),
        ("rc,", "rc_verbs"),
        ("TCP", "tcp"),
        ("posix,sysv", "shm"),
        ("shm", "shm cma"),
        ("\\shm", "shm"),
        ("cuda,Acme", "cuda_copy cuda_ipc acme"),
        ("tcp,sm:aux", "tcp"),
        ("^gdr_copy", PRESENT),
        ("^tcp:aux", PRESENT),
        ("^ib,ud:aux", "self shm cma tcp cuda_copy cuda_ipc hip_copy hip_ipc acme"),
        ("^tcp,^cma", "self shm rc_verbs cuda_copy cuda_ipc hip_copy hip_ipc acme"),
        ("sm,^tcp", "shm cma"),
        ("sm,^cma,tcp", "shm tcp"),
        ("all,^sm,^cuda,^rocm", "self tcp rc_verbs acme"),
        (" sm , ,tcp,", "shm cma tcp"),
        ("mm", "shm"),
        ("hip", "hip_copy hip_ipc"),
        ("rc_x,sm", "shm cma rc_verbs"),
        ("tcp,ud:aux", "tcp"),
        ("^vendor", PRESENT),
        ("sm,self,rocm_copy,rocm_ipc", "self shm cma hip_copy hip_ipc"),
    ] {
        assert_eq!(select(list, PRESENT), Ok((selected.to_owned(), None)), "{list}");
    }
}

#[test]
fn every_name_for_rdma_asks_for_rc_verbs_and_only_its_own_avoid_it() {
    let own = "ib rc rc_v rc_verbs";
    let others = "rc_x rc_mlx5 \\rc_mlx5 dc dc_x dc_mlx5 ud UD_V ud_x ud_verbs ud_mlx5";
    for (names, left) in [(own, "tcp"), (others, "tcp rc_verbs")] {
        for name in names.split(' ') {
            assert_eq!(select(name, "tcp rc_verbs"), Ok(("rc_verbs".into(), None)), "{name}");
            assert_eq!(select(&format!("^{name}"), "tcp rc_verbs"), Ok((left.into(), None)));
        }
    }
}

#[test]
fn an_unknown_name_gets_one_note_and_the_rest_of_the_list_applies() {
    for (list, selected, note) in [
        ("tcp,acme", "tcp", "not present here: acme"),
        ("sm,tpc,dc", "shm", "not present here: tpc (did you mean tcp?), dc"),
        ("^tpc", "shm tcp", "no transport is called tpc (did you mean tcp?)"),
    ] {
        let expected = (selected.to_owned(), Some(format!("UCX_TLS={list}: {note}")));
        assert_eq!(select(list, "shm tcp"), Ok(expected));
    }
}

#[test]
fn transports_that_are_absent_get_one_note() {
    let (selected, note) = select("rc,tcp,sockcm,cuda_copy", "self shm tcp").unwrap();
    assert_eq!(selected, "tcp");
    assert!(note.unwrap().ends_with("not present here: rc, sockcm, cuda_copy"));
}

#[test]
fn a_transport_list_that_cannot_work_says_why() {
    for (list, reason) in [
        ("tcp,^tcp", "no transport is left to use (present: shm, tcp)"),
        ("tpc", "did you mean tcp?"),
        ("dc", "no RDMA device is available"),
        ("rc,", "no RDMA device is available (present: shm, tcp)"),
        ("^sm,tcp", "no transport is left to use (present: shm, tcp)"),
        ("^all", "no transport is left"),
    ] {
        let error = select(list, "shm tcp").unwrap_err().to_string();
        assert!(error.starts_with(&format!("UCX_TLS={list}")) && error.contains(reason), "{error}");
    }
}

#[test]
fn device_lists_take_ports_and_ranges() {
    let devices = [("eth0", None), ("mlx5_0", Some(1)), ("mlx5_0", Some(2)), ("mlx5_10", Some(1))];
    for (list, allowed) in [
        ("\"\"", [true, true, true, true]),
        ("mlx5_0,mlx5_10", [false, true, true, true]),
        ("mlx5_1, eth0", [true, false, false, false]),
        ("^mlx5_0:1", [true, false, true, true]),
        ("mlx5_0,^mlx5_0:1", [false, false, true, false]),
        ("mlx5_[0-3]:1", [false, true, false, false]),
        ("mlx5_[2-11]:[1-2]", [false, false, false, true]),
    ] {
        let parsed = general::NET_DEVICES.get(&with("NET_DEVICES", list)).unwrap();
        assert_eq!(devices.map(|(name, port)| parsed.allows(name, port)), allowed, "{list}");
        assert_eq!(parsed.is_all(), allowed == [true; 4], "{list}");
    }
    for list in ["mlx5_[3-0]", "mlx5_[0", "mlx5_[0,1]", "eth0 eth1"] {
        assert!(general::NET_DEVICES.get(&with("NET_DEVICES", list)).is_err(), "{list}");
    }
}

#[test]
fn devices_that_the_host_lacks_get_one_note_with_those_that_it_has() {
    let ports = vec![("mlx5_0".into(), 1), ("mlx5_1".into(), 1)];
    let host = HostDevices { interfaces: vec!["eth0".into(), "eth0:1".into()], ports };
    let note = |list| host.audit(&DeviceList::parse(list).unwrap()).map(|note| note.to_string());
    for list in ["all", "^ib0", "eth0,^ib0", "eth0:1", "mlx5_0,mlx5_1:1", "mlx5_[0-7]:1"] {
        assert_eq!(note(list), None, "{list}");
    }
    for (list, absent, hint) in [
        ("mlx5_0:2", "mlx5_0:2", "; did you mean mlx5_0:1?"),
        ("mlx5_0,mlx5_2", "mlx5_2", "; did you mean mlx5_1?"),
        ("bond7,eth0:1,eht0", "bond7, eht0", "; did you mean eth0?"),
        ("mlx5_[2-3]:1", "mlx5_[2-3]:1", ""),
    ] {
        let present = "(present: mlx5_0:1, mlx5_1:1, eth0, eth0:1)";
        let expected = format!("names {absent}, which this host does not have {present}{hint}");
        assert_eq!(note(list), Some(format!("UCX_NET_DEVICES {expected}")));
    }
}

#[test]
fn a_choice_lists_its_words() {
    let choose = |text| parse::choice(text, &[("get_zcopy", 1), ("put_zcopy", 2)]);
    assert_eq!(choose("PUT_ZCOPY"), Ok(2));
    assert_eq!(choose("am"), Err(ValueError::expected("one of get_zcopy, put_zcopy")));
}
