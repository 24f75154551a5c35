//! `ucxide check HOST` between two network namespaces, with the default port and addresses.

#[expect(dead_code, reason = "other suites use the rest")]
mod program;

use std::process::Command;

/// `$0` is the program. The listener's namespace lasts until the test's PID namespace ends.
const SCRIPT: &str = r#"
    mount -t tmpfs none /run; ip netns add there
    ip link add eth0 type veth peer name eth0 netns there
    ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up
    ip -n there address add 192.0.2.2/24 dev eth0; ip -n there link set eth0 up
    until ip link show eth0 | grep -q 'state UP' && ip -n there link show eth0 | grep -q 'state UP'
    do sleep 0.05; done
    ip netns exec there "$0" check --listen & listener=$!
    until ip netns exec there ss -ltn | grep -q :13338; do sleep 0.05; done
    "$0" check 192.0.2.2 --max-size 300k
    wait $listener"#;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_listener_with_no_address_serves_a_caller_from_another_network_namespace() {
    let mut command = Command::new("unshare");
    command.args([
        "--net",
        "--mount",
        "--pid",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-ec",
        SCRIPT,
    ]);
    command.arg(program::path()).envs([("UCX_MODULES", "^*"), ("UCX_TLS", "tcp")]);
    command.env_remove("UCX_NET_DEVICES");
    let printed = program::text(&mut command);
    assert!(printed.contains("Listening on 0.0.0.0:13338"), "{printed}");
    let passed = printed.lines().filter(|line| line.starts_with("passed"));
    assert_eq!(passed.filter(|line| line.contains("over tcp")).count(), 10, "{printed}");
}
