//! `rc_verbs` beside other transports: what the `particular` module of the `ucp` suite shows of those.

use ucxide::{
    Access, Atomic, Context, ErrorKind, Memory, Operation, Proximity, RemoteKey, Settings,
};
use ucxide_tests::Job;
use ucxide_tests::cuda::trial::{contents, zeros};

use crate::{MIB, pair};

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn clients_of_one_listener_on_three_transports_add_to_one_word() {
    const CARRIERS: [&str; 3] = ["shm", "rc_verbs", "tcp"];
    const COUNT: u64 = 50;
    let job = Job::new(4).over("mm,rc_verbs,tcp").set("UCX_NET_DEVICES", "rxe0,lo").unconnected();
    job.set_on(2, "UCX_TLS", "rc_verbs").set_on(3, "UCX_TLS", "tcp").sides(
        |rank| {
            let listener = rank.worker().listen("127.0.0.1:0").unwrap();
            let region =
                rank.context().register(zeros(rank, Memory::HOST, 8), Access::ReadWrite).unwrap();
            for client in 1..4 {
                rank.tell(client, listener.local_addr().to_string().as_bytes());
                rank.tell(client, &region.key().to_bytes());
            }
            rank.barrier();
            let mut tickets = rank.gather(&[]).concat();
            tickets.sort_unstable();
            assert!(tickets.into_iter().eq(0..3 * COUNT as u8));
            assert_eq!(contents(&region), (3 * COUNT).to_ne_bytes());
        },
        |rank| {
            let server =
                rank.worker().connect_to(String::from_utf8(rank.hear(0)).unwrap()).unwrap();
            let key = RemoteKey::from_bytes(&rank.hear(0)).unwrap();
            let explanation = server.explain(Operation::Send, Memory::HEAP, Memory::HEAP).unwrap();
            assert_eq!(explanation.choices[0].transports, [CARRIERS[rank.index() - 1]]);
            rank.barrier();
            let add = |_| server.fetch_atomic(Atomic::Add(1u64), &key).unwrap() as u8;
            rank.gather(&(0..COUNT).map(add).collect::<Vec<_>>());
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_peer_without_rdma_is_unreachable_and_each_transport_says_why() {
    pair().set_on(1, "UCX_TLS", "mm").unconnected().run(|rank| {
        let address = &rank.addresses(rank.worker())[rank.peer()];
        let error = rank.worker().connect(address).and_then(|to| to.flush()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
        let names = |word| error.to_string().contains(word);
        assert!(["rc_verbs: ", "shm: ", "UCX_TLS"].into_iter().all(names), "{error}");
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn each_scheme_picks_its_protocol() {
    pair().unconnected().run(|_| {
        for (scheme, expected) in [
            ("get_zcopy", "zero-copy get"),
            ("put_zcopy", "zero-copy put"),
            ("am", "copied stream"),
        ] {
            let mut settings = Settings::load().unwrap();
            settings.set("UCX_RNDV_SCHEME", scheme);
            let context = Context::with_settings(&settings).unwrap();
            for memory in [Memory::HEAP, Memory::HOST] {
                let table = context.explain(Operation::Send, memory, memory, Proximity::OtherHost);
                assert_eq!(table.unwrap().choice(MIB).unwrap().protocol, expected);
            }
        }
    });
}
