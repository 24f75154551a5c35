//! Settings, as a real context reads them.

use ucxide::{Context, ErrorKind, Memory, Operation, Proximity};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;

pub fn first_rendezvous(context: &Context, peer: Proximity) -> usize {
    let explanation = context.explain(Operation::Send, Memory::HEAP, Memory::HEAP, peer).unwrap();
    *explanation.choices.iter().find(|choice| choice.protocol != "eager").unwrap().lengths.start()
}

#[test]
fn the_rendezvous_threshold_is_where_transfers_change_protocol() {
    for (value, threshold) in [("intra:32kb,inter:128kb", 32 << 10), ("1.5M", 3 << 19), ("0", 1)] {
        Job::pair().once().set("UCX_RNDV_THRESH", value).run(|rank| {
            assert_eq!(first_rendezvous(rank.context(), Proximity::SameHost), threshold);
            crate::protocols::transfer_at_thresholds(rank);
        });
    }
}

#[test]
fn an_infinite_rendezvous_threshold_still_keeps_within_the_window() {
    Job::pair().set("UCX_RNDV_THRESH", "inf").run(|rank| {
        assert_eq!(first_rendezvous(rank.context(), Proximity::SameHost), (2 << 20) + 1);
        crate::protocols::transfer_at_thresholds(rank);
    });
}

#[test]
fn a_bad_value_is_an_error_that_quotes_it() {
    Job::new(1).once().unconnected().run(|_| {
        for (name, value, hint) in [
            ("UCX_RNDV_THRESH", "99999999999999999999", "too large"),
            ("UCX_RNDV_THRESH", "near:1k", "intra"),
            ("UCX_RNDV_SCHEME", "fast", "get_zcopy"),
            ("UCX_RNDV_FRAG_SIZE", "host:big", "size"),
            ("UCX_KEEPALIVE_INTERVAL", "often", "expected"),
            ("UCX_MEMTYPE_CACHE", "perhaps", "expected"),
            ("UCX_PROTO_INFO", "all", "used"),
            ("UCX_TLS", "tcp,^tcp", "no transport is left"),
            ("UCX_TLS", "tpc", "tcp"),
        ] {
            let text = fails(context_with(&[(name, value)]), ErrorKind::Setting);
            assert_mentions(&text, &[name, value, hint]);
        }
    });
}

#[test]
fn values_that_people_write_are_accepted_in_silence() {
    for cache in ["false", "try"] {
        let job = Job::pair().once().set("UCX_MEMTYPE_CACHE", cache);
        let job = job.set("UCX_RNDV_FRAG_SIZE", "host:4M,rocm:4m");
        job.set("UCX_KEEPALIVE_INTERVAL", "inf").run(|rank| {
            let send = rank.endpoint().start_send(1, pattern::bytes(1, LONG));
            pattern::check(1, &rank.worker().start_recv(1, vec![0; LONG]).wait().unwrap().0);
            send.wait().unwrap();
            assert!(!rank.log().contains("ucxide"), "{}", rank.log());
        });
    }
}

#[test]
fn a_misspelt_name_gets_one_warning_with_a_suggestion() {
    Job::new(1).once().set("UCX_MEM_TYPE_CACHE", "n").run(|rank| {
        Context::new().unwrap();
        assert_eq!(rank.log().matches("UCX_MEMTYPE_CACHE").count(), 1, "{}", rank.log());
    });
}

#[test]
fn each_selection_table_is_logged_when_it_is_first_used() {
    Job::pair().once().set("UCX_PROTO_INFO", "used").run(|rank| {
        let tables = || rank.log().matches("estimated cost").count();
        let exchange = || {
            let send = rank.endpoint().start_send(1, vec![1; LONG]);
            rank.worker().start_recv(1, zeros(rank, Memory::HOST, LONG)).wait().unwrap();
            send.wait().unwrap();
            tables()
        };
        let (before, first, second) = (tables(), exchange(), exchange());
        assert!(before < first && first == second, "{}", rank.log());
    });
}
