//! The remote side of a put, a get or an atomic.

use smallvec::SmallVec;
use uct::Span;

use super::{Access, Blocks, Class, RemoteKey, RunList, bounded};
use crate::{Error, Result};

/// Where in a peer's memory a put, get or atomic goes: `&key` for the start of a region,
/// [`key.at(offset)`](RemoteKey::at), or `&blocks`.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    place: Place<'a>,
    notification: Option<(u32, &'a [u8])>,
}

#[derive(Clone, Copy, Debug)]
enum Place<'a> {
    At(&'a RemoteKey, usize),
    Blocks(&'a Blocks<RemoteKey>),
}

/// The remote side of an access, checked against its keys and owned by its operation.
#[derive(Debug)]
pub(crate) enum Targets {
    /// The key is kept only if it holds a NIC's, and the access could not start at once without it.
    One(RunList, Class, Option<Box<RemoteKey>>),
    Many(Blocks<RemoteKey>),
}

impl RemoteKey {
    /// The place at `offset` in the region.
    pub fn at(&self, offset: usize) -> Target<'_> {
        Target { place: Place::At(self, offset), notification: None }
    }
}

impl<'a> Target<'a> {
    /// Also sends the active message `id` with `payload`, which the peer sees only after the access
    /// has succeeded. The access is then complete when the message is. The peer gets it from
    /// [`recv_active`](crate::Endpoint::recv_active), with an empty header.
    #[must_use]
    pub fn notify(self, id: u32, payload: &'a [u8]) -> Self {
        Self { notification: Some((id, payload)), ..self }
    }

    pub(crate) fn notification(&self) -> Option<(u32, &'a [u8])> {
        self.notification
    }

    /// Has `targets`, which came from this, keep the key if it holds a NIC's and `is_wanted`.
    #[inline]
    pub(crate) fn pass_key(&self, targets: &mut Targets, is_wanted: impl FnOnce(u64) -> bool) {
        if let (Place::At(key, _), Targets::One(.., kept)) = (self.place, targets)
            && !key.nic.bytes().is_empty()
            && is_wanted(key.id)
        {
            *kept = Some(Box::new(*key));
        }
    }

    /// Checks an access to `length` bytes that needs the right `needed`.
    #[inline]
    pub(crate) fn check(&self, length: usize, needed: Access) -> Result<Targets> {
        match self.place {
            Place::At(key, offset) => {
                key.access.check(needed)?;
                let span = Span::from(bounded(offset, length, key.length, "region")?);
                Ok(Targets::One(RunList::single(key.id, span), key.class, None))
            }
            Place::Blocks(blocks) => {
                blocks.regions().try_for_each(|key| key.access.check(needed))?;
                if blocks.len() != length {
                    return Err(Error::invalid(format!(
                        "the local side has {length} bytes and the remote list has {}",
                        blocks.len()
                    )));
                }
                Ok(Targets::Many(blocks.clone()))
            }
        }
    }
}

impl<'a> From<&'a RemoteKey> for Target<'a> {
    fn from(key: &'a RemoteKey) -> Self {
        key.at(0)
    }
}

impl<'a> From<&'a Blocks<RemoteKey>> for Target<'a> {
    fn from(blocks: &'a Blocks<RemoteKey>) -> Self {
        Self { place: Place::Blocks(blocks), notification: None }
    }
}

impl Targets {
    /// Offsets, whose owners are region ids.
    #[inline]
    pub fn list(&self) -> &RunList {
        match self {
            Self::One(list, ..) => list,
            Self::Many(blocks) => blocks.list(),
        }
    }

    /// The region and the offsets, if they are one run.
    #[inline]
    pub fn single(&self) -> Option<(u64, Span)> {
        self.list().single_run().map(|run| (run.owner, run.span))
    }

    pub fn regions(&self) -> SmallVec<[u64; 1]> {
        match self {
            Self::One(list, ..) => list.iter().map(|run| run.owner).collect(),
            Self::Many(blocks) => blocks.regions().map(|key| key.id).collect(),
        }
    }

    /// The keys that it has kept.
    pub fn keys(&self) -> impl Iterator<Item = &RemoteKey> {
        let (one, many) = match self {
            Self::One(.., key) => (key.as_deref(), None),
            Self::Many(blocks) => (None, Some(blocks.regions())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub fn class(&self) -> Class {
        match self {
            Self::One(_, class, _) => *class,
            Self::Many(blocks) => {
                blocks.regions().map(|key| key.class).reduce(Class::and).unwrap_or(Class::HEAP)
            }
        }
    }
}
