//! The body of the settings' fuzz target, which the tests run on seeded cases.

use super::{
    DeviceList, HostDevices, Machine, ModuleList, SettingError, Settings, conf_file, general, parse,
};

const FILE: &str = "\u{feff}# A comment\r\n\
    export UCX_TLS = \"^sm, rc_x:aux\" ; why\n\
    UCX_NET_DEVICES='eth0,mlx5_[0-3]:1'\n\
    [Genoa]\n\
    CPU model=Gen*\n\
    UCX_RNDV_THRESH: 1.5M,intra:64 KiB\n\
    UCX_KEEPALIVE_INTERVAL=2.5e3ms\n\
    UCX_TCP_PORT_RANGE=40000-40009\n\
    UCX_MODULES=^cu[a-d]*\n";

/// A `ucx.conf`, each of whose values goes to every parser.
pub fn settings(spoil: &mut dyn FnMut(&[u8]) -> Vec<u8>) {
    let machine = Machine { cpu_model: "Genoa".into(), ..Machine::default() };
    let bytes = spoil(FILE.as_bytes());
    let text = conf_file::decode(&bytes);
    let entries = match conf_file::parse(&text, "ucx.conf", &|| &machine) {
        Ok(entries) => entries,
        Err(SettingError::File { origin, .. }) => {
            let line: usize = origin.strip_prefix("ucx.conf:").unwrap().parse().unwrap();
            return assert!((1..=text.split(['\n', '\r']).count()).contains(&line));
        }
        Err(error) => panic!("an error with no line: {error}"),
    };
    let host = HostDevices { interfaces: vec!["eth0".into()], ports: vec![("mlx5_0".into(), 1)] };
    let mut settings = Settings::empty();
    for (name, entry) in entries {
        let value = entry.value.as_str();
        let _ = (parse::size(value), parse::time(value), parse::count(value));
        let _ = (parse::switch(value), parse::paths(value), parse::choice(value, &[("auto", ())]));
        let _ = parse::keyed_size(value).and_then(|sizes| sizes.only(&["intra", "inter"]));
        assert!(parse::ratio(value).ok().is_none_or(|ratio| (0.0..=1.0).contains(&ratio)));
        assert!(parse::port_range(value).ok().flatten().is_none_or(|ports| !ports.is_empty()));
        let _ = DeviceList::parse(value).map(|list| list.allows("mlx5_2", Some(1)));
        let _ = DeviceList::parse(value).map(|list| host.audit(&list));
        let _ = ModuleList::parse(value).map(|list| list.allows("cuda"));

        settings.set(name, value).set("TLS", value).set("LOG_LEVEL", value);
        let _ = general::TLS.get(&settings).and_then(|list| list.select(&["shm", "tcp"]));
        let _ = general::LOG_LEVEL.get(&settings);
    }
    settings.audit(&["UCX_RNDV_THRESH", "UCX_TCP_PORT_RANGE"]);
}

#[test]
fn a_spoilt_file_is_read_or_refused_with_its_line() {
    ucxide_fuzzing::Target::Parser(settings).check(3000);
}
