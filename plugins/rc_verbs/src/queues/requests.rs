//! Turns a share into work requests.

use std::{mem, ptr};

use ibverbs_sys::{
    ibv_send_flags as Flags, ibv_send_wr, ibv_send_wr__bindgen_ty_2__bindgen_ty_1 as Rdma,
    ibv_send_wr__bindgen_ty_2__bindgen_ty_2 as Atomic, ibv_sge, ibv_wr_opcode::*,
};

use super::{Operation, Run, Share};
use crate::verbs::Limits;

/// The scatter-gather list of one request.
pub type Entries = [ibv_sge; Limits::MOST_ENTRIES];

/// How the NIC is told of a share's local bytes.
#[derive(Clone, Copy)]
pub enum Local {
    /// By their own addresses, from which the CPU copies them into the request.
    Inline,
    /// By their iovas, which lie at this distance from their addresses.
    Registered { shift: u64, key: u32 },
    /// As consecutive bytes of another buffer, of which this is the rest.
    Buffer { address: u64, key: u32 },
}

/// What is left to post of a share.
pub struct Cursor {
    pub rest: Share,
    pub local: Local,
    pub remote_key: u32,
}

impl Cursor {
    /// Fills in the next request, which takes as many bytes as are consecutive at the peer and fit.
    #[inline]
    pub fn next(
        &mut self,
        operation: Operation,
        runs: &[Run],
        limits: Limits,
        request: &mut ibv_send_wr,
        entries: &mut Entries,
    ) {
        let (remote_addr, rkey) = (self.rest.front(runs).remote, self.remote_key);
        request.num_sge = self.gather(runs, limits, entries) as i32;
        request.sg_list = entries.as_mut_ptr();
        request.send_flags =
            if let Local::Inline = self.local { Flags::IBV_SEND_INLINE.0 } else { 0 };
        request.wr.rdma = Rdma { remote_addr, rkey };
        request.opcode = match operation {
            Operation::Put => IBV_WR_RDMA_WRITE,
            Operation::Get | Operation::CheckKey => IBV_WR_RDMA_READ,
            Operation::Atomic(atomic) => {
                let (opcode, compare_add, swap) = match atomic.compare {
                    true => (IBV_WR_ATOMIC_CMP_AND_SWP, atomic.expected, atomic.operand),
                    false => (IBV_WR_ATOMIC_FETCH_AND_ADD, atomic.operand, 0),
                };
                request.wr.atomic = Atomic { remote_addr, compare_add, swap, rkey };
                opcode
            }
        };
    }

    /// Gives the number of entries that it has filled.
    #[inline]
    fn gather(&mut self, runs: &[Run], limits: Limits, entries: &mut Entries) -> usize {
        let (mut count, mut room, mut remote) =
            (0usize, u64::from(limits.length), self.rest.front(runs).remote);
        while self.rest.length > 0 && room > 0 {
            let part = self.rest.front(runs);
            let (addr, lkey) = match self.local {
                Local::Inline => (part.local, 0),
                Local::Registered { shift, key } => (part.local.wrapping_add(shift), key),
                Local::Buffer { address, key } => (address, key),
            };
            let length = part.length.min(room);
            match entries[..count].last_mut() {
                _ if part.remote != remote => break,
                Some(last) if last.addr + u64::from(last.length) == addr => {
                    last.length += length as u32
                }
                _ if count == limits.entries => break,
                _ => {
                    entries[count] = ibv_sge { addr, length: length as u32, lkey };
                    count += 1;
                }
            }
            if let Local::Buffer { address, .. } = &mut self.local {
                *address += length;
            }
            (room, remote) = (room - length, remote + length);
            self.rest.advance(runs, length);
        }
        count
    }
}

/// Fills in a request that moves the bytes of `entry` by `opcode`, to or from `remote`: an iova and its rkey.
#[inline]
pub fn single(
    opcode: Type,
    entry: ibv_sge,
    remote: (u64, u32),
    request: &mut ibv_send_wr,
    entries: &mut Entries,
) {
    entries[0] = entry;
    (request.sg_list, request.num_sge) = (entries.as_mut_ptr(), 1);
    (request.opcode, request.send_flags) = (opcode, 0);
    request.wr.rdma = Rdma { remote_addr: remote.0, rkey: remote.1 };
}

/// Copies the local bytes of `share` into `buffer` if it `is_put`, and else out of it.
///
/// # Safety
/// The caller of the access still lends those bytes, and `buffer` has as many.
#[inline]
pub unsafe fn copy(share: Share, runs: &[Run], mut buffer: *mut u8, is_put: bool) {
    for Run { local, length, .. } in share.parts(runs) {
        let (mut from, mut to) = (buffer, ptr::with_exposed_provenance_mut(local as usize));
        if is_put {
            mem::swap(&mut from, &mut to);
        }
        // SAFETY: by this function's contract.
        unsafe {
            ptr::copy_nonoverlapping(from, to, length as usize);
            buffer = buffer.add(length as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::queues::access::tests::{bytes, runs, shares};

    proptest! {
        #[test]
        fn requests_keep_their_limits_and_move_exactly_the_runs(
            runs in runs(40), most_entries in 1..5usize, longest in 1..100u32,
        ) {
            let local = Local::Registered { shift: 0, key: 1 };
            let mut cursor = Cursor { rest: shares(&runs, 1, 1)[0], local, remote_key: 2 };
            let (limits, mut moved) = (Limits { entries: most_entries, length: longest }, Vec::new());
            while cursor.rest.length > 0 {
                let (start, mut entries) = (cursor.rest.front(&runs).remote, Entries::default());
                let (count, mut remote) = (cursor.gather(&runs, limits, &mut entries), start);
                for entry in &entries[..count] {
                    moved.push(Run { local: entry.addr, remote, length: entry.length.into() });
                    remote += u64::from(entry.length);
                }
                prop_assert!(remote - start <= longest.into() && count <= most_entries);
            }
            prop_assert_eq!(bytes(moved), bytes(runs));
        }
    }
}
