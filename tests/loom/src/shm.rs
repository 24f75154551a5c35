//! A writer and a reader, who sleep and wake each other as the two ends of a channel do.

#[path = "../../../plugins/host/src/shm/doorbell.rs"]
mod doorbell;

use std::event::{Doorbell as Socket, PollFd, PollFlags, poll};
use std::model::{explore, prepare, reads};
use std::sync::Arc;
use std::thread;

use crate::ring::{Entry, MAX_MESSAGE, Reader, Ring, Writer};

fn zeroed<T>() -> Arc<T> {
    // SAFETY: this is used for what the product maps as zeros.
    unsafe { Arc::new_zeroed().assume_init() }
}

fn sleep_on(socket: &Socket) {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], None).unwrap();
    socket.clear();
}

/// The first byte of the next message.
fn read(reader: &mut Reader, ring: &Ring) -> Option<u8> {
    let Entry::Message(message) = reader.read(ring).unwrap()? else { unreachable!() };
    reads(message.as_ptr());
    Some(message.to_vec()[0])
}

/// A short and a long message reach a reader that sleeps whenever it can.
pub fn messages_wake_the_reader() {
    explore(4, || {
        let shared =
            Arc::new((zeroed::<Ring>(), zeroed::<doorbell::Doorbell>(), Socket::new().unwrap()));
        let theirs = Arc::clone(&shared);
        let writing = thread::spawn(move || {
            let ((ring, doorbell, socket), mut writer) = (&*theirs, Writer::default());
            for (number, payload) in [(1, &[0; 8][..]), (2, &[0; 200])] {
                assert_eq!(writer.write(ring, &[number], payload), Ok(true));
                if writer.must_call_reader(ring) {
                    doorbell.ring(0);
                    if doorbell.is_asleep() {
                        socket.ring();
                    }
                }
            }
        });

        let ((ring, doorbell, socket), mut reader) = (&*shared, Reader::default());
        let (mut received, mut parked) = (Vec::new(), false);
        loop {
            if doorbell.is_rung() && doorbell.answer().count() > 0 && reader.was_called(ring) {
                parked = false;
            }
            while let Some(number) = (!parked).then(|| read(&mut reader, ring)).flatten() {
                received.push(number);
            }
            if received.len() == 2 {
                break;
            }
            doorbell.sleep();
            parked = parked || reader.leave(ring);
            if parked && !doorbell.is_rung() {
                sleep_on(socket);
            }
            doorbell.wake();
        }
        writing.join().unwrap();
        assert_eq!(received, [1, 2]);
    });
}

/// A writer that finds the ring full sleeps until there is room, and overwrites nothing unread.
pub fn credit_wakes_the_writer() {
    static MESSAGE: [u8; MAX_MESSAGE] = [1; MAX_MESSAGE];
    explore(6, || {
        let shared = Arc::new((zeroed::<Ring>(), Socket::new().unwrap()));
        let (theirs, mut writer) = (Arc::clone(&shared), Writer::default());
        let (ring, socket) = &*shared;
        let write = |writer: &mut Writer| writer.write(ring, &MESSAGE[..64], &MESSAGE[64..]);
        prepare(|| while write(&mut writer).unwrap() {});
        let reading = thread::spawn(move || {
            let ((ring, socket), mut reader) = (&*theirs, Reader::default());
            assert_eq!(read(&mut reader, ring), Some(1));
            if reader.return_credit(ring) {
                socket.ring();
            }
        });
        // `await_room` allows for the most padding, so it is asked for less than is written.
        while !write(&mut writer).unwrap() {
            if writer.await_room(ring, MAX_MESSAGE / 2).unwrap() {
                sleep_on(socket);
            }
        }
        reading.join().unwrap();
    });
}
