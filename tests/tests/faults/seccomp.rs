//! A seccomp profile refuses copies between processes, before or after connecting.

use libc::{SYS_process_vm_readv, SYS_process_vm_writev, c_long, sock_filter, sock_fprog};
use ucxide::Memory;
use ucxide_tests::cuda::trial::{contents, expose};
use ucxide_tests::{Job, Rank, pattern};

use crate::fixture::{LONG, zeros};

const BOTH: &[c_long] = &[SYS_process_vm_readv, SYS_process_vm_writev];
/// Between them, the receiver reads, the sender writes, and both do so at once.
const SCHEMES: [&str; 3] = ["get_zcopy", "put_zcopy", "auto"];

fn pair(scheme: &str) -> Job {
    Job::pair().over("sm").set("UCX_RNDV_SCHEME", scheme)
}

/// Makes `calls` fail with `errno` on every thread of this process.
fn refuse(calls: &[c_long], errno: i32) {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    }
    steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: the program outlives the call.
    assert_eq!(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) }, 0);
}

/// Moves heap memory both ways by every operation, and gives the protocol of a blocking receive.
fn move_heap(rank: &Rank, seed: u64) -> &'static str {
    let (endpoint, bytes) = (rank.endpoint(), pattern::bytes(seed, LONG));
    let sends = [(); 2].map(|()| endpoint.start_send(1, bytes.clone()));
    let mut sink = vec![0; LONG];
    let protocol = endpoint.recv(1, &mut sink).unwrap().protocol();
    pattern::check(seed, &sink);
    pattern::check(seed, &endpoint.start_recv(1, vec![0; LONG]).wait().unwrap().0);
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));

    let (region, key) = expose(rank, zeros(rank, Memory::HEAP, LONG));
    endpoint.put(&bytes, &key).unwrap();
    pattern::check(seed, &endpoint.start_get(vec![0; LONG], &key).wait().unwrap());
    rank.barrier();
    pattern::check(seed, &contents(&region));
    protocol
}

/// A refused call is not tried again. The first transfers find out about reads. A sender's first
/// write may come in any round, since the receiver of a split takes back a half that has not begun.
fn falls_back_for_good(rank: &Rank, protocol: &str) {
    assert_eq!(move_heap(rank, 2), protocol);
    let after_round = |seed| {
        move_heap(rank, seed);
        rank.endpoint().counters().fallbacks
    };
    let mut fallbacks: Vec<_> = (3..7).map(after_round).collect();
    fallbacks.dedup();
    assert!(fallbacks.len() <= 2, "the fallbacks go on: {fallbacks:?}");
    assert!(rank.gather(&[(fallbacks[0] > 0).into()]).contains(&vec![1]), "nothing was refused");
}

#[test]
fn a_refusal_before_connecting_leaves_copies_through_shared_memory() {
    for (scheme, errno) in SCHEMES.into_iter().zip([libc::EPERM, libc::ENOSYS, libc::EPERM]) {
        pair(scheme).unconnected().run(|rank| {
            refuse(BOTH, errno);
            rank.connect();
            falls_back_for_good(rank, "copied stream");
        });
    }
}

#[test]
fn a_refusal_after_connecting_on_either_side_or_of_either_call_falls_back() {
    let (reading, writing) = BOTH.split_at(1);
    let cases: [([&[c_long]; 2], i32); 4] = [
        ([BOTH, BOTH], libc::EPERM),
        ([BOTH, &[]], libc::ENOSYS),
        ([reading, writing], libc::EACCES),
        ([BOTH, BOTH], libc::EINVAL),
    ];
    for (scheme, (calls, errno)) in SCHEMES.into_iter().flat_map(|s| cases.map(|case| (s, case))) {
        pair(scheme).run(|rank| {
            let (before, calls) = (move_heap(rank, 1), calls[rank.index()]);
            refuse(calls, errno);
            let reads = !calls.contains(&SYS_process_vm_readv);
            falls_back_for_good(rank, if reads { before } else { "copied stream" });
        });
    }
}

#[test]
fn a_burst_of_short_copies_that_share_a_call_arrives_whole_before_and_after_a_refusal() {
    let length = |index: u64| 3000 + 1777 * index as usize;
    for scheme in ["get_zcopy", "put_zcopy", "split"] {
        pair(scheme).set("UCX_RNDV_THRESH", "1").run(|rank| {
            let endpoint = rank.endpoint();
            for is_refused in [false, true] {
                let receive = |index| endpoint.start_recv(index, vec![0; length(index)]);
                let receives: Vec<_> = (0..40).map(receive).collect();
                rank.barrier();
                if is_refused {
                    refuse(BOTH, libc::EPERM);
                }
                let send = |index| endpoint.start_send(index, pattern::bytes(index, length(index)));
                let sends: Vec<_> = (0..40).map(send).collect();
                for (index, receive) in (0..).zip(receives) {
                    pattern::check(index, &receive.wait().unwrap().0);
                }
                sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
                let fell_back = rank.gather(&[(endpoint.counters().fallbacks > 0).into()]);
                assert_eq!(fell_back.contains(&vec![1]), is_refused);
            }
        });
    }
}
