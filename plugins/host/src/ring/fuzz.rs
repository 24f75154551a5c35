//! The body of the ring's fuzz target, which the tests run on seeded cases.

use std::sync::atomic::Ordering::Relaxed;

use arbitrary::{Result, Unstructured};

use super::{DATA, Entry, MAX_MESSAGE, Polled, Reader, Ring, SLOTS, Stamp, Writer};
use crate::mapping::Mapped;

static SOURCE: [u8; MAX_MESSAGE] = [7; MAX_MESSAGE];

struct Sides {
    /// The second ring stands right behind the first, and must stay untouched.
    rings: Mapped<[Ring; 2]>,
    writer: Writer,
    reader: Reader,
    read: u64,
}

impl Sides {
    fn step(&mut self, script: &mut Unstructured<'_>) -> Result<()> {
        let (ring, times) = (&self.rings[0], 1 << script.int_in_range(0..=8)?);
        let length = script.int_in_range(0..=MAX_MESSAGE - 65)? >> script.int_in_range(0..=12)?;
        match script.int_in_range(0..=15)? {
            0 => {
                let payload = SOURCE[..length % 128].into();
                (0..times).all(|_| self.writer.write_short(ring, [7; 2], payload));
            }
            1..=4 => {
                let header = &SOURCE[..script.int_in_range(1..=65)?];
                let written = || self.writer.write(ring, header, &SOURCE[..length]) == Ok(true);
                std::iter::repeat_with(written).take(times).all(|written| written);
            }
            5..=9 => {
                for _ in 0..times {
                    let entry = match self.reader.poll(ring) {
                        Polled::Message(message) => Ok(Some(Entry::Message(message))),
                        Polled::Nothing => break,
                        Polled::Other => self.reader.read(ring),
                    };
                    let Ok(Some(entry)) = entry else { break };
                    if let Entry::Message(message) = entry {
                        let (bounds, run) = (
                            self.rings[..1].as_ptr_range(),
                            message.as_ptr()..message.as_ptr().wrapping_add(message.len()),
                        );
                        assert!(bounds.start.cast() <= run.start && run.end <= bounds.end.cast());
                        assert!(message.len() <= MAX_MESSAGE);
                    }
                    self.read += 1;
                    self.reader.return_credit(ring);
                }
            }
            10 if self.writer.has_slot(ring) == Ok(true) => self.writer.mark(ring),
            10 | 11 => _ = (self.writer.await_room(ring, length), self.reader.leave(ring)),
            12 | 13 => {
                let position = self.read + script.int_in_range(0..=3)?;
                let plausible =
                    Stamp::new(position, script.int_in_range(0..=2 * length)?, DATA + 64 - length);
                let stamp = if script.ratio(3, 4)? { plausible.0 } else { script.arbitrary()? };
                ring.slot(position).stamp.store(stamp, Relaxed);
            }
            14 => {
                ring.credit.0.store(self.read + script.int_in_range(0..=2 * SLOTS as u64)?, Relaxed)
            }
            _ => ring.credit.0.store(script.arbitrary()?, Relaxed),
        }
        Ok(())
    }
}

/// A ring whose peer writes what it likes to the stamps and the credit.
pub fn ring(script: &[u8]) {
    let script = &mut Unstructured::new(script);
    let (writer, reader) = (Writer::default(), Reader::default());
    let mut sides = Sides { rings: Mapped::zeroed().unwrap(), writer, reader, read: 0 };
    while !script.is_empty() {
        sides.step(script).unwrap();
    }
    assert_eq!(sides.rings[1].slot(0).stamp.load(Relaxed), 0, "the writer has left the ring");
}

#[test]
fn corruption_never_leads_outside_the_ring() {
    ucxide_fuzzing::Target::Script(ring).check(1000);
}
