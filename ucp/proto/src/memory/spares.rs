//! The memory of long lists, kept for the next ones.
//!
//! An allocator hands megabytes back to the kernel as soon as they are freed. Faulting them in again
//! takes several times as long as all else that is done with a list.

use std::sync::Mutex;

use super::scattered::Entry;

/// Allocators keep the memory of shorter lists than this by themselves.
const SHORTEST: usize = 8 << 10;
/// The most entries that are kept, which is 16 MiB.
const MOST: usize = 1 << 20;

/// Empty vectors, the oldest first. Nobody waits for the lock, which a fork may leave taken.
static SPARES: Mutex<Vec<Vec<Entry>>> = Mutex::new(Vec::new());

/// Makes room for `more` entries.
#[inline]
pub(super) fn reserve(entries: &mut Vec<Entry>, more: usize) {
    let needed = entries.len() + more;
    if needed > entries.capacity()
        && needed >= SHORTEST
        && let Some(mut spare) = take(needed)
    {
        spare.extend_from_slice(entries);
        keep(std::mem::replace(entries, spare));
    }
    entries.reserve(more);
}

/// The latest spare that has room for `needed` entries, and not far more: the list may be kept for long.
#[cold]
fn take(needed: usize) -> Option<Vec<Entry>> {
    let mut spares = SPARES.try_lock().ok()?;
    let index =
        spares.iter().rposition(|spare| (needed..=4 * needed).contains(&spare.capacity()))?;
    Some(spares.remove(index))
}

pub(super) fn keep(mut entries: Vec<Entry>) {
    if (SHORTEST..=MOST).contains(&entries.capacity())
        && let Ok(mut spares) = SPARES.try_lock()
    {
        entries.clear();
        spares.push(entries);
        while spares.iter().map(Vec::capacity).sum::<usize>() > MOST {
            spares.remove(0);
        }
    }
}
