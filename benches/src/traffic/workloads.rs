//! The traffic that is timed. The client gives microseconds; the server's figure means nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{hint, slice};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};
use ucxide_benches::Spread;

use super::contents::{read, write};
use super::control::Control;
use super::library::Library;

const DATA: u64 = 1;
const ACK: u64 = 2;
const LONG: u64 = 3;
/// The messages that are sent before each ack, as by OSU's bandwidth test.
const WINDOW: usize = 64;
/// How long a sender computes. It is longer than any library takes to send by itself.
const COMPUTING: Duration = Duration::from_millis(50);

/// One side of a run.
pub struct Side<'a, L> {
    pub library: &'a L,
    pub control: &'a Control,
    pub is_client: bool,
    pub size: usize,
    /// The messages or rounds that are timed, and those that go before them.
    pub count: usize,
    pub warm_up: usize,
}

fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// The time on a clock that both processes share.
fn shared_clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("the clock is not negative")
}

impl<L: Library> Side<'_, L> {
    /// How many messages a stream has outstanding. It is fewer where their buffers would be huge.
    fn outstanding(&self) -> usize {
        match self.size {
            ..=4096 => 32,
            size => ((256 << 20) / size).clamp(2, 8),
        }
    }

    fn buffers(&self, count: usize) -> Result<Vec<L::Buffer>> {
        // Writing them now keeps their page faults out of the time.
        let touched = |mut buffer| {
            L::bytes(&mut buffer).fill(1);
            buffer
        };
        (0..count).map(|_| self.library.allocate(self.size).map(touched)).collect()
    }

    /// Runs `round` on `state` for the warm-up, and then gives the mean time of the rest.
    #[inline(always)]
    fn mean<S>(&self, mut state: S, mut round: impl FnMut(S, usize) -> Result<S>) -> Result<f64> {
        let mut start = Instant::now();
        for number in 0..self.warm_up + self.count {
            if number == self.warm_up {
                start = Instant::now();
            }
            state = round(state, number)?;
        }
        Ok(microseconds(start.elapsed()) / self.count as f64)
    }

    #[inline(always)]
    fn send(&self, tag: u64, mut buffer: L::Buffer, number: usize) -> Result<L::Buffer> {
        write(L::bytes(&mut buffer), number);
        self.library.send(tag, buffer)
    }

    #[inline(always)]
    fn receive(&self, tag: u64, buffer: L::Buffer, number: usize) -> Result<L::Buffer> {
        let mut buffer = self.library.receive(tag, buffer)?;
        read(L::bytes(&mut buffer), number).map(|()| buffer)
    }

    /// A request and its reply, each with other bytes than the buffer held.
    #[inline(always)]
    fn round_trip(&self, buffer: L::Buffer, number: usize) -> Result<L::Buffer> {
        let (request, reply) = (2 * number, 2 * number + 1);
        match self.is_client {
            true => self.receive(DATA, self.send(DATA, buffer, request)?, reply),
            false => self.send(DATA, self.receive(DATA, buffer, request)?, reply),
        }
    }

    /// The server tells the client that it has read all.
    fn acknowledge(&self, ack: L::Buffer, number: usize) -> Result<L::Buffer> {
        if self.is_client { self.receive(ACK, ack, number) } else { self.send(ACK, ack, number) }
    }

    /// Half a round trip.
    pub fn latency(&self) -> Result<f64> {
        let buffer = self.library.allocate(self.size)?;
        Ok(self.mean(buffer, |buffer, number| self.round_trip(buffer, number))? / 2.0)
    }

    /// The round trip that 99 in 100 beat.
    pub fn tail_latency(&self) -> Result<f64> {
        let mut times = Vec::with_capacity(self.warm_up + self.count);
        self.mean(self.library.allocate(self.size)?, |buffer, number| {
            let start = Instant::now();
            self.round_trip(buffer, number).inspect(|_| times.push(microseconds(start.elapsed())))
        })?;
        Ok(Spread::of(times.drain(self.warm_up..)).percentile(99))
    }

    /// Half a round trip of active messages.
    pub fn active_latency(&self) -> Result<f64> {
        let round = |mut bytes: Vec<u8>, number: usize| {
            for (turn, sends) in [self.is_client, !self.is_client].into_iter().enumerate() {
                if sends {
                    write(&mut bytes, 2 * number + turn);
                    self.library.send_active(&bytes)?;
                } else {
                    self.library.receive_active(&mut bytes)?;
                    read(&bytes, 2 * number + turn)?;
                }
            }
            Ok(bytes)
        };
        Ok(self.mean(vec![0; self.size], round)? / 2.0)
    }

    /// Moves `count` messages one way, each as soon as one of `buffers` is free.
    #[inline(always)]
    fn one_way(
        &self,
        buffers: &mut Vec<L::Buffer>,
        first: usize,
        count: usize,
        flight: &mut Flight<L>,
    ) -> Result<()> {
        let (library, Flight(sends, receives)) = (self.library, flight);
        if self.is_client {
            for number in first..first + count {
                let mut buffer = match buffers.pop() {
                    Some(buffer) => buffer,
                    None => library.finish_send(sends.pop_front().expect("a buffer is in use"))?,
                };
                write(L::bytes(&mut buffer), number);
                sends.push_back(library.start_send(DATA, buffer)?);
            }
            while let Some(send) = sends.pop_front() {
                buffers.push(library.finish_send(send)?);
            }
            return Ok(());
        }
        let mut unposted = count;
        for number in first..first + count {
            while let Some(buffer) = buffers.pop_if(|_| unposted > 0) {
                receives.push_back(library.start_receive(DATA, buffer)?);
                unposted -= 1;
            }
            let mut buffer =
                library.finish_receive(receives.pop_front().expect("one is posted"))?;
            read(L::bytes(&mut buffer), number)?;
            buffers.push(buffer);
        }
        Ok(())
    }

    /// The time for each message of a long run.
    pub fn stream(&self) -> Result<f64> {
        let (mut buffers, mut flight) = (self.buffers(self.outstanding())?, Flight::default());
        let (mut ack, mut start) = (self.library.allocate(8)?, Instant::now());
        let warm_up = self.warm_up.max(buffers.len());
        for (first, count) in [(0, warm_up), (warm_up, self.count)] {
            start = Instant::now();
            self.one_way(&mut buffers, first, count, &mut flight)?;
            ack = self.acknowledge(ack, first)?;
        }
        Ok(microseconds(start.elapsed()) / self.count as f64)
    }

    /// The time for a window of messages and its ack.
    pub fn window(&self) -> Result<f64> {
        let (mut buffers, mut flight) = (self.buffers(WINDOW)?, Flight::default());
        self.mean(self.library.allocate(8)?, |ack, number| {
            // One more than a window, so that no buffer is given the bytes that it had before.
            self.one_way(&mut buffers, number * (WINDOW + 1), WINDOW, &mut flight)?;
            self.acknowledge(ack, number)
        })
    }

    /// The median time until `messages` have been read, whose sender computes once it has started them.
    pub fn overlap(&self, messages: usize) -> Result<f64> {
        let (library, mut buffers, mut times) = (self.library, self.buffers(messages)?, Vec::new());
        self.mean(library.allocate(8)?, |ack, number| {
            let ack = self.acknowledge(ack, number)?;
            if !self.is_client {
                self.one_way(&mut buffers, number, messages, &mut Flight::default())?;
                self.control.tell(&shared_clock().as_nanos().to_le_bytes())?;
                return Ok(ack);
            }
            (number..).zip(&mut buffers).for_each(|(number, it)| write(L::bytes(it), number));
            let start = shared_clock();
            let sends: Result<Vec<_>> =
                buffers.drain(..).map(|it| library.start_send(DATA, it)).collect();
            // A length that varies keeps this out of step with a library's timers.
            while shared_clock() - start < COMPUTING + Duration::from_millis(number as u64) {
                hint::spin_loop();
            }
            for send in sends? {
                buffers.push(library.finish_send(send)?);
            }
            let end = u128::from_le_bytes(self.control.hear(library)?[..].try_into()?);
            times.push((end - start.as_nanos()) as f64 / 1e3);
            Ok(ack)
        })?;
        Ok(if self.is_client { Spread::of(times.drain(self.warm_up..)).median() } else { 0.0 })
    }

    /// The longest round trip of 8 bytes while a long message moves, as the median of the rounds.
    pub fn beside(&self) -> Result<f64> {
        const LAST: usize = 1;
        let (library, mut longest) = (self.library, Vec::new());
        let buffers = (self.buffers(1)?.remove(0), library.allocate(8)?);
        self.mean(buffers, |(mut long, mut short), number| {
            if !self.is_client {
                let receive = library.start_receive(LONG, long)?;
                short = self.acknowledge(short, number)?;
                loop {
                    short = library.send(DATA, library.receive(DATA, short)?)?;
                    if read(L::bytes(&mut short), LAST).is_ok() {
                        break;
                    }
                }
                long = library.finish_receive(receive)?;
                return read(L::bytes(&mut long), number).map(|()| (long, short));
            }
            write(L::bytes(&mut long), number);
            short = self.acknowledge(short, number)?;
            let (mut send, mut most) = (library.start_send(LONG, long)?, Duration::ZERO);
            loop {
                // A test that does the copying holds the next request up too, so it is in the time.
                let start = Instant::now();
                let mark = usize::from(library.test_send(&mut send));
                short = self.receive(DATA, self.send(DATA, short, mark)?, mark)?;
                most = most.max(start.elapsed());
                if mark == LAST {
                    break;
                }
            }
            longest.push(microseconds(most));
            Ok((library.finish_send(send)?, short))
        })?;
        Ok(if self.is_client { Spread::of(longest.drain(self.warm_up..)).median() } else { 0.0 })
    }

    /// The time for each put or get. The server's region has two halves, so that the server reads or
    /// writes one while the client reaches the other. Messages hand the halves over.
    pub fn one_sided(&self, puts: bool) -> Result<f64> {
        let (library, size, batch) = (self.library, self.size, self.outstanding() / 2);
        let offset = |number: usize| number % (2 * batch) * size;
        let rounds = Self {
            count: self.count.div_ceil(batch),
            warm_up: self.warm_up.div_ceil(batch),
            ..*self
        };
        let (total, note) = (rounds.warm_up + rounds.count, library.allocate(8)?);
        // The side that writes waits for a half to have been read, and the other for it to be written.
        let is_writer = self.is_client == puts;
        let take = |note, round: usize| match is_writer {
            true if round < 2 => Ok(note),
            true => self.receive(ACK, note, round - 2),
            false => self.receive(DATA, note, round),
        };
        let hand_over = |note, round: usize| match is_writer {
            true => self.send(DATA, note, round),
            false if round + 2 >= total => Ok(note),
            false => self.send(ACK, note, round),
        };

        if !self.is_client {
            let (_region, start, key) = library.expose(library.allocate(2 * batch * size)?)?;
            self.control.tell(&key)?;
            rounds.mean(note, |note, round| {
                let note = take(note, round)?;
                for number in round * batch..(round + 1) * batch {
                    // SAFETY: the slot lies in the region, and is this side's until it is handed over.
                    let slot =
                        unsafe { slice::from_raw_parts_mut(start.add(offset(number)), size) };
                    if puts { read(slot, number)? } else { write(slot, number) }
                }
                hand_over(note, round)
            })?;
            return self.control.meet(library).map(|()| 0.0);
        }
        let (key, mut buffers) =
            (library.unpack(&self.control.hear(library)?)?, self.buffers(batch)?);
        let mut accesses = Vec::new();
        let time = rounds.mean(note, |note, round| {
            let note = take(note, round)?;
            for (number, mut buffer) in (round * batch..).zip(buffers.drain(..)) {
                accesses.push(if puts {
                    write(L::bytes(&mut buffer), number);
                    library.start_put(buffer, &key, offset(number))?
                } else {
                    library.start_get(buffer, &key, offset(number))?
                });
            }
            for (number, access) in (round * batch..).zip(accesses.drain(..)) {
                let buffer = buffers.push_mut(library.finish_send(access)?);
                if !puts {
                    read(L::bytes(buffer), number)?;
                }
            }
            library.flush()?;
            hand_over(note, round)
        })?;
        self.control.meet(library).map(|()| time / batch as f64)
    }
}

/// The queues of requests in flight, which are kept for their capacity.
struct Flight<L: Library>(VecDeque<L::Send>, VecDeque<L::Receive>);

impl<L: Library> Default for Flight<L> {
    fn default() -> Self {
        Self(VecDeque::new(), VecDeque::new())
    }
}
