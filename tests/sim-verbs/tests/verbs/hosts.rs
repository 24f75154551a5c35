//! The made-up hosts and their sysfs trees.

use crate::fixture::*;

#[test]
fn every_kind_can_be_made_and_found_again() {
    let (_folder, fabric) = fabric();
    assert_eq!(Kind::ALL.map(|kind| Host::at(fabric.add_host(kind).sysfs()).kind()), Kind::ALL);
}

#[test]
fn gpus_share_a_switch_with_their_nics() {
    let (_folder, fabric) = fabric();
    for (kind, nic, gpu) in [(Kind::Plain, 1, "1a"), (Kind::Dgx, 0, "1a"), (Kind::Dgx, 7, "21")] {
        let host = fabric.add_host(kind);
        let switch = |path: String| host.sysfs().join(path).join("..").canonicalize().unwrap();
        assert_eq!(
            switch(format!("class/infiniband/mlx5_{nic}/device")),
            switch(format!("bus/pci/devices/0000:{gpu}:00.0"))
        );
    }
}

#[test]
fn changes_of_a_port_show_in_sysfs_and_as_events() {
    let Pair { near, .. } = &Pair::of(Kind::Bond, ["mlx5_bond_0"; 2]);
    for (up, event, state) in
        [(false, IBV_EVENT_PORT_ERR, "1: DOWN"), (true, IBV_EVENT_PORT_ACTIVE, "4: ACTIVE")]
    {
        near.host.set_link("mlx5_bond_0", up);
        assert_eq!((near.async_event(), &*near.sysfs("state")), (event, state));
    }
    let gid = near.sysfs("gids/3");
    near.host.renumber("mlx5_bond_0");
    assert_eq!(near.async_event(), IBV_EVENT_GID_CHANGE);
    assert_eq!([near.sysfs("gids/11"), near.sysfs("gid_attrs/ndevs/11")], [&gid, "bond0"]);
    assert_ne!(near.sysfs("gids/3"), gid);
    assert_eq!(near.host.counts().async_events_read, 3);
}
