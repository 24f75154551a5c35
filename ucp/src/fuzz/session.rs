//! Two real workers at work, with a forger between them.
//!
//! To each worker the rest is a peer that knows the protocol and breaks it at will. Whatever that
//! peer does, a worker must not panic or write where it gave no right to, its requests must end with
//! the connection, and it must go on working.

use arbitrary::{Result, Unstructured};

use super::forgery::Forger;
use super::mock::{self, DEVICE};
use super::network::{Mood, NETWORK, Network, pass};
use crate::{
    Access, Atomic, Blocks, Buffer, Context, Endpoint, Memory, Output, Owned, Region, RemoteKey,
    Request, Settings, Worker,
};

const TRANSPORTS: [&str; 5] =
    ["mock_tcp", "mock_shm", "mock_shm,mock_cma", "mock_nic", "mock_tcp,mock_cma"];
const SCHEMES: [&str; 6] = ["auto", "get_zcopy", "put_zcopy", "split", "get_ppln", "am"];
/// Empty, within a message, several messages, and several staging buffers.
const LENGTHS: [usize; 6] = [0, 8, 100, 1500, 3000, 9000];
const REGION: usize = 20_000;
const FILLING: u8 = 0xc3;

/// Two workers that are connected by mock transports.
pub struct Pair {
    pub endpoints: [Endpoint; 2],
    pub workers: [Worker; 2],
    pub context: Context,
}

impl Pair {
    pub fn new(values: &[(&str, &str)]) -> Self {
        let mut settings = Settings::empty();
        settings.set("MODULES", "^*").set("LOG_LEVEL", "off").set("SERVICE_THREAD", "n");
        settings.set("KEEPALIVE_INTERVAL", "inf").set("CONNECT_TIMEOUT", "inf");
        settings.set("CLOSE_TIMEOUT", "0").set("RNDV_FRAG_SIZE", "4k");
        values.iter().for_each(|(name, value)| _ = settings.set(name, value));
        mock::reset();
        let context = Context::with_settings(&settings).unwrap();
        let workers = [(); 2].map(|()| context.worker().unwrap());
        let pair = Self { endpoints: Self::connect(&workers), workers, context };
        pair.settle(&mut Forger::default());
        pair
    }

    /// Both sides dial, since a mock has no descriptor that would get a caller heard.
    fn connect(workers: &[Worker; 2]) -> [Endpoint; 2] {
        [0, 1].map(|side| {
            let peer = workers[1 - side].address();
            // Dropping the endpoint that this gives would wait for the network.
            drop(workers[side].connect(&peer).unwrap());
            workers[side].endpoint(peer.worker())
        })
    }

    /// Passes on one packet each way, and says whether anything happened.
    fn step(&self, forger: &mut Forger) -> bool {
        let before = forger.seen.len();
        NETWORK.with_borrow_mut(|network| {
            forger.seen.extend((0..network.ends.len()).filter_map(|end| network.pass_on(end)));
        });
        self.workers[0].progress() | self.workers[1].progress() | (forger.seen.len() > before)
    }

    pub fn settle(&self, forger: &mut Forger) {
        NETWORK.with_borrow_mut(|network| network.mood = Mood::Prompt);
        let mut rounds = (0..100_000).map(|_| self.step(forger) | self.step(forger));
        assert!(rounds.any(|busy| !busy), "the workers never come to rest");
    }
}

/// A request of any type.
trait Pending {
    fn test(&mut self) -> bool;
    fn cancel(&mut self);
}

impl<B: Owned, O: Output<B>> Pending for Request<B, O> {
    fn test(&mut self) -> bool {
        self.test()
    }

    fn cancel(&mut self) {
        self.cancel()
    }
}

struct Session {
    requests: Vec<Box<dyn Pending>>,
    regions: Vec<Region>,
    keys: Vec<RemoteKey>,
    /// Heap memory that no peer has a right to write: either side of buffers, and a region.
    margins: Vec<Buffer>,
    read_only: Region,
    memories: Vec<Memory>,
    forger: Forger,
    pair: Pair,
}

impl Session {
    fn new(script: &mut Unstructured<'_>) -> Result<Self> {
        let pair = Pair::new(&[
            ("TLS", &format!("{},mock_gpu", script.choose(&TRANSPORTS)?)),
            ("RNDV_SCHEME", script.choose(&SCHEMES)?),
            ("RNDV_THRESH", script.choose(&["2k", "0", "inf"])?),
            ("EAGER_WINDOW", script.choose(&["64k", "4k"])?),
            ("MAX_ANNOUNCEMENTS", script.choose(&["1000", "4"])?),
        ]);
        let read_only = pair.context.register(vec![FILLING; REGION].into(), Access::Read).unwrap();
        let memories = [Memory::HEAP, Memory::HOST, Memory::new(DEVICE)];
        let mut session = Self {
            requests: Vec::new(),
            regions: Vec::new(),
            keys: vec![read_only.key()],
            margins: Vec::new(),
            read_only,
            memories: vec![*script.choose(&memories)?, *script.choose(&memories)?],
            forger: Forger::default(),
            pair,
        };
        for access in [Access::ReadWrite, Access::NicAtomics] {
            let buffer = session.buffer(REGION, script)?;
            let region = session.pair.context.register(buffer, access).unwrap();
            session.keys.push(region.key());
            session.regions.push(region);
        }
        Ok(session)
    }

    fn buffer(&mut self, length: usize, script: &mut Unstructured<'_>) -> Result<Buffer> {
        let memory = *script.choose(&self.memories)?;
        if memory != Memory::HEAP {
            return Ok(self.pair.context.allocate(memory, length).unwrap());
        }
        let mut before = Buffer::from(vec![FILLING; length + 128]);
        let mut buffer = before.split_off(64).unwrap();
        self.margins.extend([before, buffer.split_off(length).unwrap()]);
        Ok(buffer)
    }

    /// Has one worker start something, and the other what goes with it if the script says so.
    fn call(&mut self, script: &mut Unstructured<'_>) -> Result<()> {
        let side = usize::from(script.arbitrary::<bool>()?);
        let [near, far] = [side, 1 - side].map(|side| self.pair.endpoints[side].clone());
        let (tag, length) = (script.int_in_range(0..=2)?, *script.choose(&LENGTHS)?);
        let (buffer, key) = (self.buffer(length, script)?, *script.choose(&self.keys)?);
        let (mut local, mut remote) = (Blocks::new(), Blocks::new());
        if let Some(region) = self.regions.first() {
            local.push_strided(region, 0, length / 4, length / 2, 4).unwrap();
        }
        remote.push_strided(&key, 8, length / 2, length, 2).unwrap();
        let operation = script.int_in_range(0..=13)?;
        let request: Box<dyn Pending> = match operation {
            0 | 1 => Box::new(near.start_send(tag, buffer)),
            2 => Box::new(near.start_send_sync(tag, buffer)),
            3 => Box::new(near.start_send(tag, local.clone())),
            4 => Box::new(near.start_write(buffer)),
            5 => Box::new(near.start_send_active(1, &[1; 20], buffer)),
            6 => Box::new(near.start_put(buffer, key.at(8).notify(1, &[2]))),
            7 => Box::new(near.start_put(buffer, &remote)),
            8 => Box::new(near.start_get(buffer, &key)),
            9 => Box::new(near.start_get(buffer, &remote)),
            10 => Box::new(near.start_fetch_atomic(Atomic::Add(1u64), key.at(8))),
            11 => Box::new(near.start_fetch_atomic(Atomic::Swap(1u32), key.at(4))),
            12 => Box::new(near.start_flush()),
            _ => Box::new(near.start_recv(tag, buffer)),
        };
        self.requests.push(request);
        let room = if script.ratio(1, 4)? { *script.choose(&LENGTHS)? } else { length };
        let buffer = self.buffer(room, script)?;
        let request: Box<dyn Pending> = match (operation, script.int_in_range(0..=3)?) {
            (0..=3, 0) => Box::new(far.start_recv(tag, local)),
            (0..=3, 1 | 2) => Box::new(far.start_recv(tag, buffer)),
            (4, 0) => Box::new(far.start_read_exact(buffer)),
            (4, 1 | 2) => Box::new(far.start_read(buffer)),
            (5 | 6, 0) => Box::new(far.start_recv_active(1)),
            (13, 0) => match far.claim(tag).unwrap() {
                Some(claimed) => Box::new(claimed.start_recv(buffer)),
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        self.requests.push(request);
        Ok(())
    }

    fn tamper(&mut self, network: &mut Network, script: &mut Unstructured<'_>) -> Result<()> {
        let mut open = network.open_ends();
        // A packet on its way is the likeliest to mean something.
        if open.iter().any(|&end| !network.ends[end].sent.is_empty()) && script.ratio(3, 4)? {
            open.retain(|&end| !network.ends[end].sent.is_empty());
        }
        let sent = &mut network.ends[*script.choose(&open)?].sent;
        match (script.int_in_range(0..=9)?, sent.front().cloned()) {
            (0..=4, Some(mut packet)) => {
                self.forger.alter(&mut packet, script)?;
                sent[0] = packet;
            }
            (5, Some(packet)) => sent.push_back(packet),
            (6, Some(_)) => drop(sent.pop_front()),
            (7, Some(_)) => sent.rotate_left(1),
            (0 | 8, _) => sent.push_front(self.forger.invent(script)?),
            _ => {
                let mut packet = self.forger.recall(script)?;
                if script.arbitrary()? {
                    self.forger.alter(&mut packet, script)?;
                }
                sent.push_front(packet);
            }
        }
        Ok(())
    }

    fn act(&mut self, script: &mut Unstructured<'_>) -> Result<()> {
        let side = usize::from(script.arbitrary::<bool>()?);
        match script.int_in_range(0..=63)? {
            0..=17 => self.call(script)?,
            18..=42 => _ = self.pair.step(&mut self.forger),
            43 => pass(*script.choose(&[5, 200, 2000])?),
            44..=45 => self.pair.settle(&mut self.forger),
            46..=54 => NETWORK.with_borrow_mut(|network| self.tamper(network, script))?,
            55..=57 => {
                let mood =
                    *script.choose(&[Mood::Prompt, Mood::Late, Mood::Busy, Mood::Failing])?;
                NETWORK.with_borrow_mut(|network| network.mood = mood);
            }
            58..=60 => {
                let index = script.choose_index(self.requests.len())?;
                self.requests[index].cancel();
            }
            61 => drop(self.requests.swap_remove(script.choose_index(self.requests.len())?)),
            62 => self.pair.endpoints[side].fence().unwrap_or(()),
            _ => match script.int_in_range(0..=2)? {
                0 => drop(self.regions.pop()),
                1 => self.requests.push(Box::new(self.pair.endpoints[side].start_close())),
                _ => self.pair.endpoints[side].abort(),
            },
        }
        Ok(())
    }

    /// Cuts the connection, sees every request end, and connects again.
    fn start_afresh(&mut self) {
        NETWORK.with_borrow_mut(|network| network.ends.iter_mut().for_each(|end| end.cut = true));
        self.pair.settle(&mut self.forger);
        // Lent memory stays so for a moment.
        pass(2000);
        // A worker that has just been busy looks at the clock only every so many calls.
        (0..32).for_each(|_| _ = self.pair.step(&mut self.forger));
        self.pair.settle(&mut self.forger);
        for mut request in self.requests.drain(..) {
            assert!(request.test(), "a request has outlived its connection");
        }
        self.pair.endpoints = Pair::connect(&self.pair.workers);
        self.pair.settle(&mut Forger::default());
    }

    fn check(mut self) {
        self.start_afresh();
        let [near, far] = &self.pair.endpoints;
        // A forged message may have any tag.
        while far.claim(77).unwrap().is_some() {}
        let (mut send, mut receive) = (near.start_send(77, Vec::new()), far.start_recv(77, vec![]));
        self.pair.settle(&mut self.forger);
        assert!(send.test() && receive.test(), "the workers have stopped working");
        send.wait().unwrap();
        receive.wait().unwrap();

        let mut read_only = vec![0; REGION];
        self.read_only.read(0, &mut read_only).unwrap();
        for bytes in self.margins.iter().flat_map(Buffer::as_slice).chain([&read_only[..]]) {
            assert!(bytes.iter().all(|&byte| byte == FILLING), "a peer wrote out of bounds");
        }
    }
}

/// The frames of an open connection.
pub fn frames(script: &[u8]) {
    let script = &mut Unstructured::new(script);
    let mut session = Session::new(script).unwrap();
    while !script.is_empty() {
        // This fails only where there is nothing to choose from.
        let _ = session.act(script);
        if NETWORK.with_borrow(Network::open_ends).is_empty() {
            session.start_afresh();
        }
    }
    session.check();
}
