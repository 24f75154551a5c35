//! Several buffers as one.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use super::data::sealed::{Readable, Stable, Writable};
use super::unmoved::Unmoved;
use super::{Builder, Gate, Layout, MAX_BLOCKS, Runs};
use crate::{Error, ErrorKind, Result};

/// Buffers that one transfer moves as if they lay end to end, with no packing copy. They
/// are a tuple of up to eight sorts, an array or a `Vec`. The two sides need not be cut alike.
///
/// ```
/// # use ucp as ucxide;
/// # fn transfer(peer: &ucxide::Endpoint, ids: Vec<u64>, prices: Vec<f64>) -> ucxide::Result<()> {
/// use ucxide::{Parts, Plain};
///
/// let columns = Parts::new((Plain::new(ids), Plain::new(prices)));
/// let (ids, prices) = peer.start_send(1, columns).wait()?.into_inner();
/// # Ok(()) }
/// ```
///
/// All lie in host memory, or all on one GPU, where one kernel moves them and none need be registered.
/// [`After`](crate::After) goes around the whole.
pub struct Parts<L> {
    list: Unmoved<L>,
    /// Where the bytes to read are. It is forgotten whenever the parts could be changed.
    joined: OnceLock<Arc<Runs>>,
    /// Where those of the latest write go. They are lent for that one operation, and may be other bytes.
    written: Option<Arc<Runs>>,
}

/// What [`Parts`] holds: a tuple, an array or a `Vec`. It is sealed.
pub trait PartList: sealed::List {}

impl<L: sealed::List> PartList for L {}

mod sealed {
    use super::{Gate, Layout, Result};

    pub trait List {}

    pub trait ReadableList {
        fn layouts(&self) -> Result<Vec<(Layout, Gate)>>;
    }

    pub trait WritableList {
        fn layouts_mut(&mut self) -> Result<Vec<(Layout, Gate)>>;
    }
}

use sealed::{List, ReadableList, WritableList};

impl<L: PartList> Parts<L> {
    /// The buffers of `list`, in its order.
    pub fn new(list: L) -> Self {
        Self { list: Unmoved::new(list), joined: OnceLock::new(), written: None }
    }

    /// The buffers.
    pub fn into_inner(self) -> L {
        self.list.into_inner()
    }
}

impl<L> Deref for Parts<L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.list
    }
}

impl<L> DerefMut for Parts<L> {
    fn deref_mut(&mut self) -> &mut L {
        self.joined.take();
        &mut self.list
    }
}

impl<L: ReadableList> Readable for Parts<L> {
    fn readable(&self) -> Result<(Layout, Gate)> {
        // Each part checks that it can be used now, even if its place is known.
        let layouts = self.list.layouts()?;
        let joined = self.joined.get().cloned().map_or_else(|| join(&layouts), Ok)?;
        Ok((Layout::list(self.joined.get_or_init(|| joined)), None))
    }
}

impl<L: WritableList> Writable for Parts<L> {
    fn writable(&mut self) -> Result<(Layout, Gate)> {
        let written = join(&L::layouts_mut(self)?)?;
        Ok((Layout::list(self.written.insert(written)), None))
    }
}

impl<L> Stable for Parts<L> {}

fn join(layouts: &[(Layout, Gate)]) -> Result<Arc<Runs>> {
    if layouts.iter().any(|(_, gate)| gate.is_some()) {
        return Err(Error::invalid("a part cannot follow a stream: put After around the whole"));
    }
    let filled = layouts.iter().filter(|(layout, _)| !layout.is_empty());
    let parts = filled.map(|(layout, _)| layout.resolve()).collect::<Result<Vec<_>>>()?;
    let place = |part: &Runs| (part.class.memory_type, part.device());
    if parts.iter().any(|part| place(part) != place(&parts[0])) {
        return Err(Error::invalid("parts must all lie in host memory, or all on one GPU"));
    }
    let mut list = Builder::with_capacity(parts.len());
    for run in parts.iter().flat_map(|part| part.list.iter()) {
        list.push(run.owner, run.span);
        if list.count() > MAX_BLOCKS {
            let limit = format!("a list holds at most {MAX_BLOCKS} blocks");
            return Err(Error::new(ErrorKind::Exhausted, limit));
        }
    }
    let mut runs = Runs::across(list.finish(), parts.iter().map(|part| &**part));
    runs.allocations.sort_unstable_by_key(|allocation| allocation.serial());
    runs.allocations.dedup_by_key(|allocation| allocation.serial());
    Ok(Arc::new(runs))
}

macro_rules! sequences {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<B, $($generics)*> List for $type {}

        impl<B: Readable, $($generics)*> ReadableList for $type {
            fn layouts(&self) -> Result<Vec<(Layout, Gate)>> {
                self.iter().map(B::readable).collect()
            }
        }

        impl<B: Writable, $($generics)*> WritableList for $type {
            fn layouts_mut(&mut self) -> Result<Vec<(Layout, Gate)>> {
                self.iter_mut().map(B::writable).collect()
            }
        }
    )*};
}

sequences! {
    [] Vec<B>;
    [const N: usize] [B; N];
}

macro_rules! tuples {
    ($($($part:ident $index:tt),*;)*) => {$(
        impl<$($part),*> List for ($($part,)*) {}

        impl<$($part: Readable),*> ReadableList for ($($part,)*) {
            fn layouts(&self) -> Result<Vec<(Layout, Gate)>> {
                Ok(vec![$(self.$index.readable()?),*])
            }
        }

        impl<$($part: Writable),*> WritableList for ($($part,)*) {
            fn layouts_mut(&mut self) -> Result<Vec<(Layout, Gate)>> {
                Ok(vec![$(self.$index.writable()?),*])
            }
        }
    )*};
}

tuples! {
    A 0, B 1;
    A 0, B 1, C 2;
    A 0, B 1, C 2, D 3;
    A 0, B 1, C 2, D 3, E 4;
    A 0, B 1, C 2, D 3, E 4, F 5;
    A 0, B 1, C 2, D 3, E 4, F 5, G 6;
    A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7;
}

impl<L> fmt::Debug for Parts<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Parts({})", std::any::type_name::<L>())
    }
}
