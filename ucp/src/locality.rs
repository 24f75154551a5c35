//! How a process shows that it runs on this host, as this user, whatever connection it came by.
//!
//! It holds a memfd whose name is a token of the handshake, and says under which pid and descriptor.
//! The other side looks there in `/proc`. That works across network and mount namespaces and under
//! any `kernel.yama.ptrace_scope`, and leaves nothing behind.

use std::fs::read_link;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{MemfdFlags, Mode, OFlags, fstat, memfd_create, open};

use ucp_proto::wire::{Evidence, Witness};

/// One handshake's part in that. It keeps this side's memfd until it is dropped.
#[derive(Default)]
pub(crate) struct Procfs(Option<OwnedFd>);

fn name(token: &blake3::Hash) -> String {
    format!("ucxide-{token}")
}

impl Witness for Procfs {
    fn show(&mut self, token: &blake3::Hash) -> Option<Evidence> {
        let memfd = self.0.insert(memfd_create(name(token), MemfdFlags::CLOEXEC).ok()?);
        Some(Evidence { pid: std::process::id(), descriptor: memfd.as_raw_fd() as u32 })
    }

    fn check(&self, token: &blake3::Hash, Evidence { pid, descriptor }: Evidence) -> bool {
        // The peer could swap its descriptor between two looks, so both go through one of ours.
        // With `O_PATH`, opening has no effect on whatever the peer has named.
        let theirs = format!("/proc/{pid}/fd/{descriptor}");
        let Ok(file) = open(theirs, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else {
            return false;
        };
        // A file of any owner can be given any path in somebody's own mount namespace. So it must
        // also lie where memfds do, which nobody can mount.
        let is_users_memfd = || {
            let (its, ours) = (fstat(&file)?, fstat(memfd_create("ucxide", MemfdFlags::CLOEXEC)?)?);
            rustix::io::Result::Ok((its.st_dev, its.st_uid) == (ours.st_dev, ours.st_uid))
        };
        let expected = format!("/memfd:{} (deleted)", name(token));
        read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
            .is_ok_and(|path| path.as_os_str() == &*expected)
            && is_users_memfd() == Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evidence_holds_for_its_own_token_and_process_while_it_is_kept() {
        let [token, other] = [b"one", b"two"].map(|seed| blake3::hash(seed));
        let (mut prover, checker) = (Procfs::default(), Procfs::default());
        let evidence = prover.show(&token).unwrap();
        assert!(checker.check(&token, evidence));
        assert!(!checker.check(&other, evidence));
        let parent = std::os::unix::process::parent_id();
        assert!(!checker.check(&token, Evidence { pid: parent, ..evidence }));
        drop(prover);
        assert!(!checker.check(&token, evidence));
    }
}
