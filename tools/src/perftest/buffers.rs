//! A side's memory, and the pattern that `-V` checks.

use anyhow::{Context as _, Result, bail};
use ucxide::{Access, Blocks, Context, Memory, Owned, Region, RemoteKey, Sink, Source};

use super::shape::{Shape, scramble};

/// Buffers that iterations use in turn. Without `-V` there is one, which all requests share.
pub struct Buffers {
    regions: Vec<Region>,
    shape: Shape,
    /// With `-V`, what makes this run's pattern differ from any other's.
    seed: Option<u64>,
}

impl Buffers {
    /// Allocates `count` buffers, all zero.
    pub fn new(
        context: &Context,
        (memory, shape): &(Memory, Shape),
        access: Access,
        count: usize,
        seed: Option<u64>,
    ) -> Result<Self> {
        let extent = shape.extent();
        let regions = (0..count)
            .map(|_| context.register(context.allocate(*memory, extent)?, access))
            .collect::<Result<_, _>>()
            .with_context(|| format!("cannot allocate {extent} bytes of {memory} memory"))?;
        Ok(Self { regions, shape: shape.clone(), seed })
    }

    /// Writes every page. Untouched ones all map the kernel's zero page, which is too fast to read.
    pub fn touch(&self) -> Result<()> {
        let ones = vec![1; self.shape.extent().min(4 << 20)];
        for region in &self.regions {
            for offset in (0..region.len()).step_by(ones.len().max(1)) {
                region.write(offset, &ones[..ones.len().min(region.len() - offset)])?;
            }
        }
        Ok(())
    }

    pub fn keys(&self) -> Vec<RemoteKey> {
        self.regions.iter().map(Region::key).collect()
    }

    pub fn count(&self) -> usize {
        self.regions.len()
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn region(&self, iteration: u64) -> &Region {
        in_turn(&self.regions, iteration)
    }

    /// What a request of `iteration` owns: the one that an earlier request handed `back`, if it can.
    #[inline(always)]
    pub fn payload<P: Payload>(&self, iteration: u64, back: Option<P>) -> Result<P> {
        match back {
            // Building and checking the lists is part of what a list test measures.
            Some(payload) if !(P::IS_LIST && matches!(self.shape, Shape::Pages { .. })) => {
                Ok(payload)
            }
            _ => P::over(self.region(iteration), &self.shape),
        }
    }

    /// With `-V`, writes the message of `iteration`.
    #[inline(always)]
    pub fn fill(&self, iteration: u64) -> Result<()> {
        self.seed.map_or(Ok(()), |seed| self.write_pattern(seed, iteration))
    }

    /// With `-V`, fails unless the message of `iteration` is there, byte for byte.
    #[inline(always)]
    pub fn check(&self, iteration: u64) -> Result<()> {
        self.seed.map_or(Ok(()), |seed| self.compare_pattern(seed, iteration))
    }

    #[inline(never)]
    fn write_pattern(&self, seed: u64, iteration: u64) -> Result<()> {
        Ok(self.region(iteration).write(0, &self.image(seed, iteration, 0))?)
    }

    #[inline(never)]
    fn compare_pattern(&self, seed: u64, iteration: u64) -> Result<()> {
        let (expected, mut found) = (self.image(seed, iteration, 1), vec![0; self.shape.extent()]);
        self.region(iteration).read(0, &mut found)?;
        if found != expected
            && let Some(at) = found.iter().zip(&expected).position(|(one, other)| one != other)
        {
            bail!(
                "mismatch in iteration {iteration}: byte {at} of the buffer is {:#04x}, not {:#04x}",
                found[at],
                expected[at]
            );
        }
        Ok(())
    }

    /// A buffer that holds the message of `iteration`, with `gap` between its parts. The two sides'
    /// gaps differ, so that a transfer which strays into them is caught.
    fn image(&self, seed: u64, iteration: u64, gap: u8) -> Vec<u8> {
        let (pieces, start) = (self.shape.pieces(), scramble(seed.wrapping_add(iteration)));
        let mut message = vec![0; pieces.iter().map(ExactSizeIterator::len).sum()];
        for (word, bytes) in (0..).zip(message.chunks_mut(8)) {
            bytes.copy_from_slice(&scramble(start.wrapping_add(word)).to_le_bytes()[..bytes.len()]);
        }
        if let Shape::Whole(_) = self.shape {
            return message;
        }
        let (mut image, mut taken) = (vec![gap; self.shape.extent()], 0);
        for piece in pieces {
            let length = piece.len();
            image[piece].copy_from_slice(&message[taken..taken + length]);
            taken += length;
        }
        image
    }
}

/// The item whose turn it is in `iteration`.
#[inline(always)]
pub fn in_turn<T>(items: &[T], iteration: u64) -> &T {
    match items {
        [only] => only,
        _ => &items[(iteration % items.len() as u64) as usize],
    }
}

/// A handle to a message's bytes, of which many requests can own one each.
pub trait Payload: Source + Sink + Owned + Sized {
    const IS_LIST: bool;

    fn over(region: &Region, shape: &Shape) -> Result<Self>;
}

impl Payload for Region {
    const IS_LIST: bool = false;

    fn over(region: &Region, _: &Shape) -> Result<Self> {
        Ok(region.clone())
    }
}

/// The list of the blocks of `$region`, a [`Region`] or a [`RemoteKey`], that `$shape` names.
macro_rules! blocks {
    ($region:expr, $shape:expr) => {{
        let mut blocks = Blocks::new();
        match $shape {
            Shape::Pages { size, order } => {
                blocks.push_pages($region, *size, order.iter().copied())?;
            }
            shape => {
                for piece in shape.pieces() {
                    blocks.push($region, piece.start, piece.len())?;
                }
            }
        }
        Ok(blocks)
    }};
}

impl Payload for Blocks {
    const IS_LIST: bool = true;

    fn over(region: &Region, shape: &Shape) -> Result<Self> {
        blocks!(region, shape)
    }
}

pub fn remote_blocks(key: &RemoteKey, shape: &Shape) -> Result<Blocks<RemoteKey>> {
    blocks!(key, shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_byte_anywhere_or_a_stale_message_is_a_mismatch() {
        let context = Context::with_settings(&ucxide::Settings::default()).unwrap();
        let side = (Memory::HEAP, Shape::Whole(21));
        let buffers = Buffers::new(&context, &side, Access::Local, 1, Some(7)).unwrap();
        for at in 0..21 {
            buffers.fill(3).unwrap();
            buffers.check(3).unwrap();
            assert!(buffers.check(4).is_err());
            let mut byte = [0];
            buffers.region(3).read(at, &mut byte).unwrap();
            buffers.region(3).write(at, &[byte[0] ^ 1]).unwrap();
            assert!(buffers.check(3).unwrap_err().to_string().contains(&format!("byte {at} ")));
        }
    }
}
