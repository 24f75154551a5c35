//! The types that hold the local side of an operation.

use ucxide::{Blocks, Buffer, Context, Memory};

use super::dice::Dice;
use super::place::{Place, Shape};
use crate::pattern::assert_same;

const GUARD: u8 = 0xa5;
const TRAIL: usize = 64;

pub(super) enum Holder {
    List(Blocks),
    Vector(Vec<u8>),
    Buffer(Buffer, Guards),
}

/// The views on each side of a buffer, which no transfer may touch.
#[derive(Default)]
pub(super) struct Guards(Vec<Buffer>);

impl Holder {
    pub fn buffer(
        context: &Context,
        memory: Memory,
        lead: usize,
        seed: u64,
        length: usize,
    ) -> Self {
        let bytes = [vec![GUARD; lead], Dice(seed).bytes(length), vec![GUARD; TRAIL]].concat();
        let mut before = context.allocate(memory, bytes.len()).unwrap();
        before.write(0, &bytes).unwrap();
        let mut view = before.split_off(lead).unwrap();
        let after = view.split_off(length).unwrap();
        Self::Buffer(view, Guards(vec![before, after]))
    }
}

impl Guards {
    pub fn check(&self) {
        for guard in &self.0 {
            assert_same(&guard.to_vec().unwrap(), &vec![GUARD; guard.len()]);
        }
    }
}

/// Evaluates `$body` for whichever type the holder has.
macro_rules! with_holder {
    ($holder:expr, |$held:pat_param, $guards:pat_param| $body:expr) => {
        match $holder {
            Holder::List(held) => {
                let ($held, $guards) = (held, Guards::default());
                $body
            }
            Holder::Vector(held) => {
                let ($held, $guards) = (held, Guards::default());
                $body
            }
            Holder::Buffer($held, $guards) => $body,
        }
    };
}
pub(super) use with_holder;

pub(super) trait Contents {
    /// Its bytes, unless they lie in regions, which are compared as wholes.
    fn contents(&self) -> Option<Vec<u8>>;
}

impl Contents for Blocks {
    fn contents(&self) -> Option<Vec<u8>> {
        None
    }
}

impl Contents for Vec<u8> {
    fn contents(&self) -> Option<Vec<u8>> {
        Some(self.clone())
    }
}

impl Contents for Buffer {
    fn contents(&self) -> Option<Vec<u8>> {
        Some(self.to_vec().unwrap())
    }
}

/// Defines a function that builds a place's list from regions or from keys.
macro_rules! list_of {
    ($name:ident, $type:ty) => {
        pub(super) fn $name(regions: &[$type], place: &Place) -> Blocks<$type> {
            let mut list = Blocks::new();
            for (region, shape) in &place.0 {
                let region = &regions[*region];
                match *shape {
                    Shape::Run { offset, length } => list.push(region, offset, length),
                    Shape::Strided { offset, length, stride, count } => {
                        list.push_strided(region, offset, length, stride, count)
                    }
                    Shape::Pages { size, ref pages } => {
                        list.push_pages(region, size, pages.iter().copied())
                    }
                }
                .unwrap();
            }
            list
        }
    };
}

list_of!(local_list, ucxide::Region);
list_of!(remote_list, ucxide::RemoteKey);
