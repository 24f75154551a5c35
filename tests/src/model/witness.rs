//! Says where a game was when it failed or hung.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, Once};
use std::time::Duration;
use std::{panic, thread};

use crate::machine;

static WHERE: Mutex<String> = Mutex::new(String::new());
const LONGEST_REPORT: usize = 1500;

pub(super) struct Witness {
    seed: u64,
    signs_of_life: Sender<()>,
}

impl Witness {
    pub fn new(seed: u64) -> Self {
        // A rank ends in its panic hook, so no destructor could do this.
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let next = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                eprintln!("{:.LONGEST_REPORT$}", WHERE.lock().unwrap());
                next(panic);
            }));
        });
        let (signs_of_life, signs) = mpsc::channel();
        thread::spawn(move || {
            loop {
                match signs.recv_timeout(machine::time(Duration::from_secs(60))) {
                    Ok(()) => {}
                    Err(RecvTimeoutError::Timeout) => panic!("the game is stuck"),
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
        });
        Self { seed, signs_of_life }
    }

    pub fn at(&self, what: &str) {
        *WHERE.lock().unwrap() = format!("seed {}, {what}", self.seed);
        self.signs_of_life.send(()).unwrap();
    }
}
