//! The model itself: what every region of both sides should hold.

use super::dice::Dice;
use super::place::Place;
use super::plan::{AtomicKind, AtomicStep, Data, Form};

pub(super) struct Ledger(pub [Vec<Vec<u8>>; 2]);

impl Ledger {
    pub fn new(seed: u64, regions: usize, size: usize) -> Self {
        let mut dice = Dice(!seed);
        Self([0, 1].map(|_| (0..regions).map(|_| dice.bytes(size)).collect()))
    }

    pub fn gather(&self, side: usize, place: &Place) -> Vec<u8> {
        let blocks = place.blocks().map(|(region, range)| &self.0[side][region][range]);
        blocks.collect::<Vec<_>>().concat()
    }

    /// Writes `bytes` to the start of a place.
    pub fn scatter(&mut self, side: usize, place: &Place, mut bytes: &[u8]) {
        for (region, range) in place.blocks() {
            let now = bytes.split_off(..range.len().min(bytes.len())).unwrap();
            self.0[side][region][range][..now.len()].copy_from_slice(now);
        }
    }

    pub fn read(&self, side: usize, data: &Data) -> Vec<u8> {
        match &data.form {
            Form::List(place) => self.gather(side, place),
            Form::Vector | Form::Buffer { .. } => Dice(data.seed).bytes(data.length),
        }
    }

    /// Writes `bytes` to the start of `data`, and gives all that it then holds.
    pub fn write(&mut self, side: usize, data: &Data, bytes: &[u8]) -> Vec<u8> {
        if let Form::List(place) = &data.form {
            self.scatter(side, place, bytes);
        }
        let mut all = self.read(side, data);
        all[..bytes.len()].copy_from_slice(bytes);
        all
    }
}

/// Carries out `step` on `word`, and gives what that held.
pub(super) fn apply(step: &AtomicStep, word: &mut [u8]) -> u64 {
    let mut held = [0; 8];
    held[..word.len()].copy_from_slice(word);
    let held = u64::from_le_bytes(held);
    let result = match step.kind {
        AtomicKind::Add => held.wrapping_add(step.operand),
        AtomicKind::And => held & step.operand,
        AtomicKind::Or => held | step.operand,
        AtomicKind::Xor => held ^ step.operand,
        AtomicKind::Swap | AtomicKind::Hit => step.operand,
        AtomicKind::Miss => held,
    };
    word.copy_from_slice(&result.to_le_bytes()[..word.len()]);
    held
}
