//! One rank's part in each step. Both ranks take the steps in order, so no blocking call deadlocks.

use ucxide::{Access, Atomic, Endpoint, Message, Region, RemoteKey, Tags, Target, Word};

use super::Game;
use super::dice::Dice;
use super::holder::{Contents, Guards, Holder, local_list, remote_list, with_holder};
use super::ledger::{self, Ledger};
use super::place::{Place, REGIONS_OF_A_MEMORY, Shape};
use super::plan::{
    Action, AtomicKind, AtomicStep, Data, Form, LATE, Matching, Planner, Round, Sequel, Step,
};
use super::witness::Witness;
use crate::Rank;
use crate::pattern::assert_same;

/// Active messages from this id on say that the access of a step has ended.
const NOTIFICATIONS: u32 = 2;
/// How far past a round's last block a region is compared.
const MARGIN: usize = 8192;

type Later<'a> = Box<dyn FnOnce(&mut Player<'a>) + 'a>;

pub(super) struct Player<'a> {
    game: &'a Game,
    rank: &'a Rank,
    endpoint: &'a Endpoint,
    regions: Vec<Region>,
    keys: Vec<RemoteKey>,
    ledger: Ledger,
    witness: Witness,
    /// The step that is being played, in words.
    step: String,
    /// The receives to post, and then the requests to wait for, at the end of the round.
    late: Vec<(String, Later<'a>)>,
    pending: Vec<(String, Later<'a>)>,
}

/// Reads `$data` by a blocking call or a request, as it says.
macro_rules! emit {
    ($player:ident, $data:expr, |$held:ident| $block:expr, $start:expr) => {
        with_holder!($player.holder($data), |$held, _| if $data.blocking {
            $block.unwrap();
        } else {
            let request = $start;
            $player.finally(move |_| drop(request.wait().unwrap()));
        })
    };
}

/// Writes `$data` by a blocking call or a request, and compares it with `$expected`. `$ended` takes
/// what the request gives, and `$block` does the same for itself.
macro_rules! absorb {
    ($player:ident, $data:expr, $expected:expr, |$held:ident| $block:expr, $start:expr, $ended:expr) => {
        with_holder!($player.holder($data), |mut $held, guards| {
            let (data, expected) = ($data.clone(), $expected);
            if data.blocking {
                $block;
                $player.compare(&data, $held.contents(), &guards, &expected);
            } else {
                let request = $start;
                $player.finally(move |player| {
                    let held = request.wait().map($ended).unwrap();
                    player.compare(&data, held.contents(), &guards, &expected);
                });
            }
        })
    };
}

impl<'a> Player<'a> {
    pub fn new(game: &'a Game, rank: &'a Rank, seed: u64) -> Self {
        let (witness, context, size) =
            (Witness::new(seed), rank.context(), Planner::region_size(game));
        let ledger = Ledger::new(seed, game.memories.len() * REGIONS_OF_A_MEMORY, size);
        let register = |(index, bytes): (usize, &Vec<u8>)| {
            let memory = game.memories[index / REGIONS_OF_A_MEMORY];
            let mut buffer = context.allocate(memory, size).unwrap();
            buffer.write(0, bytes).unwrap();
            context.register(buffer, Access::ReadWrite).unwrap()
        };
        let regions: Vec<_> = ledger.0[rank.index()].iter().enumerate().map(register).collect();
        let swap =
            |region: &Region| RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes()));
        let keys = regions.iter().map(|region| swap(region).unwrap()).collect();
        let (endpoint, step, late, pending) = (rank.endpoint(), String::new(), vec![], vec![]);
        Self { game, rank, endpoint, regions, keys, ledger, witness, step, late, pending }
    }

    pub fn play(&mut self, round: &Round) {
        for step in &round.steps {
            self.enter(format!("{step:?}"));
            self.take(step);
        }
        while let Some((step, work)) = self.late.pop().or_else(|| self.pending.pop()) {
            self.enter(step);
            work(self);
        }
        self.endpoint.flush().unwrap();
        self.rank.barrier();
        let numbers: Vec<u32> = round.steps.iter().map(|step| step.number).collect();
        for (region, &used) in round.spaces[self.rank.index()].0.iter().enumerate() {
            if used > 0 {
                self.witness.at(&format!("region {region} after steps {numbers:?}"));
                self.compare_region(region, used + MARGIN);
            }
        }
        self.rank.barrier();
    }

    pub fn compare_all(&self) {
        for region in 0..self.regions.len() {
            self.witness.at(&format!("region {region} after the last step"));
            self.compare_region(region, usize::MAX);
        }
    }

    fn take(&mut self, step: &Step) {
        let (endpoint, acting) = (self.endpoint, step.actor == self.rank.index());
        let (actor, other) = (step.actor, 1 - step.actor);
        match step.action {
            Action::Tagged { tag, synchronous, matching, ref source, ref sink } => {
                let expected = self.ledger.write(other, sink, &self.ledger.read(actor, source));
                let (sink, length) = (sink.clone(), step.length);
                let receive =
                    move |player: &mut Self| player.receive(tag, matching, length, &sink, expected);
                match (acting, synchronous) {
                    (true, true) => emit!(
                        self,
                        source,
                        |held| endpoint.send_sync(tag, &held),
                        endpoint.start_send_sync(tag, held)
                    ),
                    (true, false) => emit!(
                        self,
                        source,
                        |held| endpoint.send(tag, &held),
                        endpoint.start_send(tag, held)
                    ),
                    _ if tag & LATE != 0 => self.late.push((self.step.clone(), Box::new(receive))),
                    _ => receive(self),
                }
            }
            Action::Active { id, header, ref source, ref sink } => {
                let expected = self.ledger.write(other, sink, &self.ledger.read(actor, source));
                let header = Dice(step.number.into()).bytes(header);
                if acting {
                    return emit!(
                        self,
                        source,
                        |held| endpoint.send_active(id, &header, &held),
                        endpoint.start_send_active(id, &header, held)
                    );
                }
                let incoming = self.rank.worker().recv_active(id).unwrap();
                assert_same(incoming.header(), &header);
                assert_eq!(incoming.message().len(), step.length);
                absorb!(
                    self,
                    sink,
                    expected,
                    |held| incoming.recv(&mut held).unwrap(),
                    incoming.start_recv(held),
                    |(held, _)| held
                );
            }
            Action::Stream { ref source, ref sinks } => {
                let bytes = self.ledger.read(actor, source);
                if acting {
                    emit!(self, source, |held| endpoint.write(&held), endpoint.start_write(held));
                }
                let (first, second) = bytes.split_at(sinks[0].length);
                for (sink, part) in sinks.iter().zip([first, second]) {
                    let expected = self.ledger.write(other, sink, part);
                    if !acting {
                        absorb!(
                            self,
                            sink,
                            expected,
                            |held| endpoint.read_exact(&mut held).unwrap(),
                            endpoint.start_read_exact(held),
                            |(held, _)| held
                        );
                    }
                }
            }
            Action::Put { ref source, ref target, ref sequel } => {
                self.put(step, source, target, matches!(sequel, Sequel::Notification));
                self.follow_put(step, target, sequel);
            }
            Action::Get { ref sink, ref target, notify } => {
                self.get(step, sink, target, notify);
                if notify && !acting {
                    self.hear(step);
                }
            }
            Action::Atomics { region, offset, ref operations } => {
                for operation in operations {
                    let word = &mut self.ledger.0[other][region][offset..offset + step.length];
                    let (held, key) = (ledger::apply(operation, word), self.keys[region]);
                    match step.length {
                        _ if !acting => {}
                        4 => self.atomic(operation, held, key.at(offset), |word| word as u32),
                        _ => self.atomic(operation, held, key.at(offset), |word| word),
                    }
                }
            }
        }
    }

    fn receive(
        &mut self,
        tag: u64,
        matching: Matching,
        length: usize,
        sink: &Data,
        expected: Vec<u8>,
    ) {
        let (endpoint, worker) = (self.endpoint, self.rank.worker());
        let check = move |message: Message| {
            assert_eq!(
                (message.tag(), message.len(), message.sender()),
                (tag, length, endpoint.peer())
            );
        };
        // A mask takes the oldest message that is not to be received late, which is this one.
        let tags = match matching {
            Matching::Masked if tag & LATE == 0 => Tags::masked(0, LATE),
            _ => tag.into(),
        };
        if let Matching::Claimed = matching {
            let incoming = endpoint.start_claim(tags).wait().unwrap();
            check(incoming.message());
            return absorb!(
                self,
                sink,
                expected,
                |held| incoming.recv(&mut held).unwrap(),
                incoming.start_recv(held),
                |(held, _)| held
            );
        }
        absorb!(
            self,
            sink,
            expected,
            |held| check(worker.recv(tags, &mut held).unwrap()),
            endpoint.start_recv(tags, held),
            |(held, message)| {
                check(message);
                held
            }
        );
    }

    fn put(&mut self, step: &Step, source: &Data, place: &Place, notify: bool) {
        self.ledger.scatter(1 - step.actor, place, &self.ledger.read(step.actor, source));
        self.aim(step, place, notify, |player, endpoint, target| {
            emit!(
                player,
                source,
                |held| endpoint.put(&held, target),
                endpoint.start_put(held, target)
            );
        });
    }

    fn get(&mut self, step: &Step, sink: &Data, place: &Place, notify: bool) {
        let bytes = self.ledger.gather(1 - step.actor, place);
        let expected = self.ledger.write(step.actor, sink, &bytes);
        self.aim(step, place, notify, |player, endpoint, target| {
            absorb!(
                player,
                sink,
                expected,
                |held| endpoint.get(&mut held, target).unwrap(),
                endpoint.start_get(held, target),
                |held| held
            );
        });
    }

    /// Has the actor make an access to `place`.
    fn aim(
        &mut self,
        step: &Step,
        place: &Place,
        notify: bool,
        access: impl FnOnce(&mut Self, &'a Endpoint, Target<'_>),
    ) {
        if step.actor != self.rank.index() {
            return;
        }
        let (key, list, note) =
            (self.keys[place.0[0].0], remote_list(&self.keys, place), note(step));
        let target = match place.0[..] {
            [(_, Shape::Run { offset, .. })] => key.at(offset),
            _ => Target::from(&list),
        };
        let target =
            if notify { target.notify(NOTIFICATIONS + step.number, &note) } else { target };
        access(self, self.endpoint, target);
    }

    fn follow_put(&mut self, step: &Step, target: &Place, sequel: &Sequel) {
        let acting = step.actor == self.rank.index();
        match sequel {
            Sequel::FlushAndTell if acting => self.endpoint.flush().unwrap(),
            Sequel::Nothing | Sequel::Notification => {}
            _ if acting => self.endpoint.fence().unwrap(),
            _ => {}
        }
        match sequel {
            Sequel::FenceAndGet(sink) => self.get(step, sink, target, false),
            Sequel::FenceAndOverwrite(source) => self.put(step, source, target, false),
            Sequel::FenceAndTell | Sequel::FlushAndTell if acting => {
                self.endpoint.send_active(NOTIFICATIONS + step.number, &[], &note(step)).unwrap();
            }
            Sequel::Notification | Sequel::FenceAndTell | Sequel::FlushAndTell if !acting => {
                self.hear(step);
                assert_same(&self.gather(target), &self.ledger.gather(self.rank.index(), target));
            }
            _ => {}
        }
    }

    fn hear(&self, step: &Step) {
        let mut heard = [0; 4];
        let incoming = self.endpoint.recv_active(NOTIFICATIONS + step.number).unwrap();
        incoming.recv(&mut heard).unwrap();
        assert_eq!(heard, note(step));
    }

    fn atomic<T: Word + 'static>(
        &mut self,
        step: &AtomicStep,
        held: u64,
        target: Target<'_>,
        narrow: fn(u64) -> T,
    ) {
        let operand = narrow(step.operand);
        let atomic = match step.kind {
            AtomicKind::Add => Atomic::Add(operand),
            AtomicKind::And => Atomic::And(operand),
            AtomicKind::Or => Atomic::Or(operand),
            AtomicKind::Xor => Atomic::Xor(operand),
            AtomicKind::Swap => Atomic::Swap(operand),
            AtomicKind::Hit => Atomic::CompareSwap { expected: narrow(held), new: operand },
            AtomicKind::Miss => Atomic::CompareSwap { expected: narrow(held ^ 1), new: operand },
        };
        if !step.fetch {
            self.endpoint.atomic(atomic, target).unwrap();
        } else if step.blocking {
            assert_eq!(self.endpoint.fetch_atomic(atomic, target).unwrap().into(), held);
        } else {
            let request = self.endpoint.start_fetch_atomic(atomic, target);
            self.finally(move |_| assert_eq!(request.wait().unwrap().into(), held));
        }
        self.endpoint.fence().unwrap();
    }

    fn holder(&self, data: &Data) -> Holder {
        match data.form {
            Form::List(ref place) => Holder::List(local_list(&self.regions, place)),
            Form::Vector => Holder::Vector(Dice(data.seed).bytes(data.length)),
            Form::Buffer { memory, lead } => {
                let memory = self.game.memories[memory];
                Holder::buffer(self.rank.context(), memory, lead, data.seed, data.length)
            }
        }
    }

    fn enter(&mut self, step: String) {
        self.witness.at(&step);
        self.step = step;
    }

    fn finally(&mut self, work: impl FnOnce(&mut Self) + 'a) {
        self.pending.push((self.step.clone(), Box::new(work)));
    }

    /// What a place holds now. Each region is read once, since a GPU takes long over each read.
    fn gather(&self, place: &Place) -> Vec<u8> {
        let mut copies = vec![Vec::new(); self.regions.len()];
        let mut starts = vec![usize::MAX; self.regions.len()];
        place.blocks().for_each(|(region, range)| starts[region] = starts[region].min(range.start));
        for (region, range) in place.blocks() {
            let length = copies[region].len().max(range.end - starts[region]);
            copies[region].resize(length, 0);
        }
        for (region, copy) in copies.iter_mut().enumerate().filter(|(_, copy)| !copy.is_empty()) {
            self.regions[region].read(starts[region], copy).unwrap();
        }
        let blocks = place
            .blocks()
            .map(|(region, range)| &copies[region][range.start - starts[region]..][..range.len()]);
        blocks.collect::<Vec<_>>().concat()
    }

    fn compare(&self, data: &Data, contents: Option<Vec<u8>>, guards: &Guards, expected: &[u8]) {
        guards.check();
        match &data.form {
            Form::List(place) => assert_same(&self.gather(place), expected),
            Form::Vector | Form::Buffer { .. } => assert_same(&contents.unwrap(), expected),
        }
    }

    fn compare_region(&self, region: usize, most: usize) {
        let expected = &self.ledger.0[self.rank.index()][region];
        let mut found = vec![0; most.min(expected.len())];
        self.regions[region].read(0, &mut found).unwrap();
        assert_same(&found, &expected[..found.len()]);
    }
}

fn note(step: &Step) -> [u8; 4] {
    step.number.to_le_bytes()
}
