//! The bytes to move, in chunks.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::pattern;

/// Enough to reach each path's full speed. Each process holds one chunk in each memory.
const LONGEST_CHUNK: usize = 128 << 20;

pub struct Input {
    file: Option<File>,
    pub length: usize,
}

impl Input {
    pub fn generated(length: usize) -> Self {
        Self { file: None, length }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // Asked first, since opening a pipe would block.
            let metadata = fs::metadata(path)?;
            ensure!(!metadata.is_dir(), "it is a directory");
            ensure!(metadata.is_file(), "it is not a regular file");
            let file = File::open(path)?;
            // The files of /proc claim to be empty.
            ensure!(
                file.read_at(&mut [0], metadata.len())? == 0,
                "it is longer than its size says"
            );
            Ok(Self { file: Some(file), length: metadata.len().try_into()? })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// How many chunks there are. Even empty input has one.
    pub fn chunks(&self) -> usize {
        self.length.div_ceil(LONGEST_CHUNK).max(1)
    }

    /// The length of every chunk.
    pub fn chunk_length(&self) -> usize {
        self.length.div_ceil(self.chunks())
    }

    /// Where a chunk starts. To have the same length, the last overlaps its neighbour a little.
    fn offset(&self, chunk: usize) -> usize {
        (chunk * self.chunk_length()).min(self.length - self.chunk_length())
    }

    pub fn read(&self, chunk: usize, bytes: &mut [u8]) -> Result<()> {
        match &self.file {
            Some(file) => file
                .read_exact_at(bytes, self.offset(chunk) as u64)
                .map_err(|cause| anyhow!("cannot read the file: {cause}"))?,
            None => pattern::fill(bytes, chunk as u64),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_every_byte_and_none_is_too_long() {
        for length in [0, 1, LONGEST_CHUNK, LONGEST_CHUNK + 1, 1 << 30, (1 << 30) + 7] {
            let (input, mut covered) = (Input::generated(length), 0);
            assert!(input.chunk_length() <= LONGEST_CHUNK);
            for chunk in 0..input.chunks() {
                assert!(input.offset(chunk) <= covered);
                covered = input.offset(chunk) + input.chunk_length();
            }
            assert_eq!(covered, length);
        }
    }
}
