use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::mapping::Mapped;

#[derive(Clone, Debug)]
enum Step {
    Write { header: usize, payload: usize, times: usize },
    Read { times: usize },
}

fn honest_step() -> impl Strategy<Value = Step> {
    let payload = prop_oneof![1..64usize, 1..2048usize, 1..=32768usize, Just(32768)];
    prop_oneof![
        (0..=64usize, payload, 1..150usize).prop_map(|(header, payload, times)| Step::Write {
            header,
            payload,
            times
        }),
        (1..200usize).prop_map(|times| Step::Read { times }),
    ]
}

fn parts() -> (Mapped<Ring>, Writer, Reader) {
    (Mapped::zeroed().unwrap(), Writer::default(), Reader::default())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_ring_is_a_queue_that_refuses_nothing_when_empty(
        steps in prop::collection::vec(honest_step(), 1..40),
    ) {
        let (ring, mut writer, mut reader) = parts();
        let source: Vec<u8> = (0..2 * MAX_MESSAGE).map(|index| (index % 251) as u8).collect();
        let (mut queued, mut count) = (VecDeque::new(), 0);
        for step in steps {
            match step {
                Step::Write { header, payload, times } => for _ in 0..times {
                    count += 1;
                    let message = &source[count % 251..][..header + payload];
                    if (count % 3 > 0 && write_short(&mut writer, &ring, message))
                        || writer.write(&ring, &message[..header], &message[header..]).unwrap()
                    {
                        queued.push_back(message);
                    } else {
                        prop_assert!(!queued.is_empty());
                        prop_assert_eq!(writer.await_room(&ring, message.len()), Ok(true));
                    }
                },
                Step::Read { times } => for _ in 0..times {
                    prop_assert!(next_message(&mut reader, &ring).as_deref() == queued.pop_front());
                    reader.return_credit(&ring);
                },
            }
        }
    }
}

fn write_short(writer: &mut Writer, ring: &Ring, message: &[u8]) -> bool {
    let Some((header, payload)) = message.split_first_chunk::<16>() else { return false };
    let words = header.as_chunks().0;
    writer.write_short(ring, [words[0], words[1]].map(u64::from_ne_bytes), payload.into())
}

fn next_message(reader: &mut Reader, ring: &Ring) -> Option<Vec<u8>> {
    match reader.poll(ring) {
        Polled::Nothing => return None,
        Polled::Message(message) => return Some(message.to_vec()),
        Polled::Other => {}
    }
    let Entry::Message(message) = reader.read(ring).unwrap()? else { panic!("a marker") };
    Some(message.to_vec())
}

#[test]
fn a_faulty_writer_can_change_a_message_that_is_being_read_but_not_what_was_copied_of_it() {
    let (ring, mut writer, mut reader) = parts();
    assert_eq!(writer.write(&ring, &[1; 16], &[2; 8]), Ok(true));
    let Ok(Some(Entry::Message(message))) = reader.read(&ring) else { panic!("no message") };
    let (header, payload) = message.split_first_chunk::<16>().unwrap();
    // SAFETY: the bytes lie in the slot, and nothing refers to them.
    unsafe { ring.slot(0).bytes.get().cast::<u8>().write_bytes(9, 24) };
    assert_eq!((header, payload.to_vec()), ([1; 16], vec![9; 8]));
}

#[test]
fn credit_for_what_was_never_written_is_corruption() {
    let (ring, mut writer, _) = parts();
    ring.credit.0.store(1, Relaxed);
    assert_eq!(writer.write(&ring, &[], &[0; MAX_MESSAGE]), Err(Corrupt));
}

#[test]
fn order_holds_when_the_position_in_the_stamp_wraps() {
    let (ring, mut writer, mut reader) = parts();
    // Three entries a round, so that each kind falls on the wrap.
    for number in 0..1u32 << 17 {
        let bytes = number.to_le_bytes();
        assert_eq!(writer.has_slot(&ring), Ok(true));
        writer.mark(&ring);
        assert!(matches!(reader.read(&ring), Ok(Some(Entry::Marker))));
        assert_eq!(writer.write(&ring, &bytes, &[0; 200]), Ok(true));
        assert_eq!(next_message(&mut reader, &ring).unwrap()[..4], bytes);
        assert!(reader.is_empty(&ring));
        assert_eq!(writer.write(&ring, &bytes, &[]), Ok(true));
        assert_eq!(next_message(&mut reader, &ring).unwrap(), bytes);
        reader.return_credit(&ring);
    }
}

#[test]
fn messages_sent_one_at_a_time_stay_at_the_front_of_the_data_area() {
    let (ring, mut writer, mut reader) = parts();
    for _ in 0..1000 {
        assert_eq!(writer.write(&ring, &[1; 16], &[2; 1000]), Ok(true));
        let Ok(Some(Entry::Message(message))) = reader.read(&ring) else { panic!("no message") };
        assert!(message.as_ptr().addr() + message.len() - ring.data.get().addr() <= 16 << 10);
        assert!((message.as_ptr().addr() + 16).is_multiple_of(LINE));
        reader.return_credit(&ring);
    }
}

#[test]
fn a_reader_that_has_left_is_called_once() {
    let (ring, mut writer, reader) = parts();
    assert!(!writer.must_call_reader(&ring));
    assert!(reader.leave(&ring) && !reader.was_called(&ring));
    assert_eq!(writer.write(&ring, b"a", b""), Ok(true));
    assert!(writer.must_call_reader(&ring) && reader.was_called(&ring));
    assert!(!reader.leave(&ring) && !writer.must_call_reader(&ring));
}

#[test]
fn a_reader_that_keeps_polling_waives_the_fence_until_it_revokes_that() {
    let (ring, mut writer, mut reader) = parts();
    for (messages, is_waived) in [(1, false), (200, true), (20, false), (20, false), (200, true)] {
        for _ in 0..messages {
            assert_eq!(writer.write(&ring, b"a", b""), Ok(true));
            assert!(next_message(&mut reader, &ring).is_some());
            reader.return_credit(&ring);
        }
        assert_eq!(ring.fence_waived.0.load(Relaxed) != 0, is_waived);
        assert_eq!(reader.revoke_waiver(&ring), is_waived);
        assert!(reader.leave(&ring) && writer.must_call_reader(&ring));
    }
}
