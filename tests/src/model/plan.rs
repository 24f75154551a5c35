//! The steps of a round, which both sides draw alike from the seed.

use ucxide::{MemoryKind, MemoryType};

use super::Game;
use super::dice::Dice;
use super::place::{Place, REGIONS_OF_A_MEMORY, Space, any_region};

/// Tags with this bit are received last, newest first.
pub(super) const LATE: u64 = 1 << 63;

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub number: u32,
    /// The side that sends, or makes the access.
    pub actor: usize,
    pub length: usize,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Tagged {
        tag: u64,
        synchronous: bool,
        matching: Matching,
        source: Data,
        sink: Data,
    },
    Active {
        id: u32,
        header: usize,
        source: Data,
        sink: Data,
    },
    /// One write, which is read in two parts.
    Stream {
        source: Data,
        sinks: [Data; 2],
    },
    Put {
        source: Data,
        target: Place,
        sequel: Sequel,
    },
    Get {
        sink: Data,
        target: Place,
        notify: bool,
    },
    /// Operations on one word of `length` bytes, with fences between them.
    Atomics {
        region: usize,
        offset: usize,
        operations: Vec<AtomicStep>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Matching {
    Exact,
    Masked,
    Claimed,
}

/// What follows a put, and relies on its having arrived.
#[derive(Clone, Debug)]
pub(super) enum Sequel {
    Nothing,
    Notification,
    FenceAndTell,
    FlushAndTell,
    FenceAndGet(Data),
    FenceAndOverwrite(Data),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum AtomicKind {
    Add,
    And,
    Or,
    Xor,
    Swap,
    /// A compare-and-swap that expects what the word holds, and one that does not.
    Hit,
    Miss,
}

impl AtomicKind {
    const ALL: [Self; 7] =
        [Self::Add, Self::And, Self::Or, Self::Xor, Self::Swap, Self::Hit, Self::Miss];
}

#[derive(Clone, Copy, Debug)]
pub(super) struct AtomicStep {
    pub kind: AtomicKind,
    pub operand: u64,
    pub fetch: bool,
    pub blocking: bool,
}

/// The local side of an operation.
#[derive(Clone, Debug)]
pub(super) struct Data {
    pub form: Form,
    pub length: usize,
    pub blocking: bool,
    /// For the bytes that a vector or a buffer starts with.
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Form {
    List(Place),
    Vector,
    /// A view of a new buffer, `lead` bytes in.
    Buffer {
        memory: usize,
        lead: usize,
    },
}

pub(super) struct Round {
    pub steps: Vec<Step>,
    pub spaces: [Space; 2],
}

pub(super) struct Planner<'a> {
    game: &'a Game,
    dice: Dice,
    steps: u32,
    spaces: [Space; 2],
    /// Whether each side has a send that is received late, which a flush would wait for.
    late: [bool; 2],
}

impl<'a> Planner<'a> {
    pub fn new(game: &'a Game, seed: u64) -> Self {
        Self { game, dice: Dice(seed), steps: 0, spaces: Self::empty(game), late: [false; 2] }
    }

    fn empty(game: &Game) -> [Space; 2] {
        [0, 1].map(|_| Space(vec![0; game.memories.len() * REGIONS_OF_A_MEMORY]))
    }

    /// Room for any one step, which has up to two places on a side.
    pub fn region_size(game: &Game) -> usize {
        2 * Space::footprint(game.longest + SLACK)
    }

    pub fn round(&mut self) -> Round {
        let mut steps = Vec::new();
        for _ in 0..=self.dice.below(16) {
            let length = self.dice.length(self.game.longest);
            let used = self.spaces.iter().flat_map(|space| &space.0).max().unwrap();
            if used + 2 * Space::footprint(length + SLACK) <= Self::region_size(self.game) {
                steps.push(self.step(length));
            }
        }
        self.late = [false; 2];
        Round { steps, spaces: std::mem::replace(&mut self.spaces, Self::empty(self.game)) }
    }

    fn step(&mut self, mut length: usize) -> Step {
        self.steps += 1;
        let actor = self.dice.below(2);
        let other = 1 - actor;
        let room = length + self.dice.pick(&[0, 0, 1, SLACK]);
        let action = match self.dice.below(12) {
            0..3 => {
                let (source, sink) = (self.data(actor, length), self.data(other, room));
                let late = !source.blocking && self.dice.one_in(3);
                self.late[actor] |= late;
                let tag = if late { LATE | u64::from(self.steps) } else { self.dice.word() % 3 };
                let matching =
                    self.dice.pick(&[Matching::Exact, Matching::Masked, Matching::Claimed]);
                Action::Tagged { tag, synchronous: self.dice.one_in(4), matching, source, sink }
            }
            3 => Action::Active {
                id: self.dice.pick(&[0, 1]),
                header: self.dice.length(8 << 10),
                source: self.data(actor, length),
                sink: self.data(other, room),
            },
            4 | 5 => {
                let first = self.dice.below(length + 1);
                let sinks = [first, length - first].map(|part| self.data(other, part));
                Action::Stream { source: self.data(actor, length), sinks }
            }
            6..9 => Action::Put {
                source: self.data(actor, length),
                target: self.place(other, length),
                sequel: match self.dice.below(6) {
                    0 => Sequel::Notification,
                    1 => Sequel::FenceAndTell,
                    2 if !self.late[actor] => Sequel::FlushAndTell,
                    3 => Sequel::FenceAndGet(self.data(actor, length)),
                    4 => Sequel::FenceAndOverwrite(self.data(actor, length)),
                    _ => Sequel::Nothing,
                },
            },
            9 | 10 => Action::Get {
                sink: self.data(actor, length),
                target: self.place(other, length),
                notify: self.dice.one_in(4),
            },
            _ => {
                length = self.dice.pick(&[4, 8]);
                self.atomics(other, length)
            }
        };
        Step { number: self.steps, actor, length, action }
    }

    fn atomics(&mut self, side: usize, width: usize) -> Action {
        let on_host: Vec<usize> = (0..self.game.memories.len())
            .filter(|&index| {
                let memory = self.game.memories[index];
                memory.memory_type() == MemoryType::HOST || memory.kind() == MemoryKind::PINNED
            })
            .collect();
        let dice = &mut self.dice;
        let memory = dice.pick(&on_host);
        let region = any_region(dice, memory);
        let offset = self.spaces[side].take(dice, region, width, width);
        let operations = (0..=dice.below(5)).map(|_| AtomicStep {
            kind: dice.pick(&AtomicKind::ALL),
            operand: dice.word(),
            fetch: dice.one_in(2),
            blocking: dice.one_in(3),
        });
        Action::Atomics { region, offset, operations: operations.collect() }
    }

    fn place(&mut self, side: usize, length: usize) -> Place {
        let memory = self.dice.below(self.game.memories.len());
        self.spaces[side].place(&mut self.dice, memory, length)
    }

    fn data(&mut self, side: usize, length: usize) -> Data {
        let form = match self.dice.below(8) {
            0 => Form::Vector,
            1 | 2 => Form::Buffer {
                memory: self.dice.below(self.game.memories.len()),
                lead: self.dice.pick(&[0, 1, 7, 64, 4095]),
            },
            _ => Form::List(self.place(side, length)),
        };
        Data { form, length, blocking: self.dice.one_in(3), seed: self.dice.word() }
    }
}

/// The most by which a sink is longer than its message.
const SLACK: usize = 100;
