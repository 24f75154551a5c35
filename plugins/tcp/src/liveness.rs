//! Telling from a connection's sending side whether the peer's process runs.
//!
//! The kernel of a frozen process goes on acknowledging bytes until its buffer is full, which small
//! messages would take years to do. So acknowledgements count only while data queues up on our side.
//! That is when a keepalive cannot get through, and when a frozen peer's buffer fills as fast as the
//! link allows.

/// A connection's outgoing bytes, counted from its start.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Those that the caller has handed over, whether or not the socket has taken them.
    pub queued: u64,
    /// Those that the peer's kernel has acknowledged.
    pub acknowledged: u64,
}

/// Counts the bytes that were acknowledged while others had to wait.
#[derive(Default)]
pub struct Liveness {
    last: Sample,
    /// Whether the socket has been full since the last sample.
    was_full: bool,
    count: u64,
}

impl Liveness {
    /// Notes that the socket did not take all that it was given.
    pub fn note_full(&mut self) {
        self.was_full = true;
    }

    /// Takes a sample, and gives the count.
    pub fn sample(&mut self, now: Sample) -> u64 {
        // A socket's buffer can hold many seconds of a slow link's data without being full.
        let waited_a_round = now.acknowledged < self.last.queued;
        if std::mem::take(&mut self.was_full) || waited_a_round {
            self.count += now.acknowledged.saturating_sub(self.last.acknowledged);
        }
        self.last = now;
        self.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the count changes with each sample of (queued, acknowledged).
    fn changes<const N: usize>(liveness: &mut Liveness, samples: [(u64, u64); N]) -> [bool; N] {
        samples.map(|(queued, acknowledged)| {
            liveness.count != liveness.sample(Sample { queued, acknowledged })
        })
    }

    #[test]
    fn keepalives_that_a_kernel_acknowledges_do_not_count() {
        let samples = [(16, 0), (32, 16), (48, 32), (64, 64)];
        assert_eq!(changes(&mut Liveness::default(), samples), [false; 4]);
    }

    #[test]
    fn a_queue_counts_while_it_drains_and_not_once_it_stands() {
        let samples = [(9000, 0), (9000, 1000), (9016, 2000), (9032, 2000), (9048, 2000)];
        assert_eq!(changes(&mut Liveness::default(), samples), [false, true, true, false, false]);
    }

    #[test]
    fn a_full_socket_counts_for_one_round() {
        let mut liveness = Liveness::default();
        liveness.note_full();
        assert_eq!(changes(&mut liveness, [(9000, 9000), (9016, 9016)]), [true, false]);
    }
}
