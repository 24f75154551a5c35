//! Several senders share one receiver's budget. None is ever stuck or cut off, the receiver never holds
//! more than it promised, and the whole budget comes back whenever a connection ends.

use std::collections::VecDeque;

use ucp_proto::credit::{Budget, ReceiveCredit, SendCredit, Turn};
use ucp_proto::wire::{Channel, Frame, Header, Kind};

use crate::world::*;

const BUDGET: usize = 1 << 20;
const WINDOW: usize = 512 << 10;
/// By how much each connection may exceed the budget.
const ALLOWANCE: usize = 64 << 10;
const CONNECTIONS: usize = 4;

struct Connection {
    sender: SendCredit,
    /// Absent once it has ended.
    receiver: Option<ReceiveCredit>,
    to_receiver: VecDeque<Frame>,
    to_sender: VecDeque<Frame>,
    /// The charges of the messages that are still to be sent, and of those that wait for a receive.
    unsent: VecDeque<usize>,
    queued: VecDeque<usize>,
}

impl Connection {
    fn open(budget: &mut Budget, unsent: VecDeque<usize>) -> Self {
        let (receiver, credit) = ReceiveCredit::open(&parameters(WINDOW), budget);
        let (sender, to_sender) = (SendCredit::new(&parameters(WINDOW)), [credit].into());
        Self {
            sender,
            receiver: Some(receiver),
            to_receiver: VecDeque::new(),
            to_sender,
            unsent,
            queued: VecDeque::new(),
        }
    }

    /// Sends the next message, eagerly or not, unless it has to wait.
    fn send(&mut self) -> Option<()> {
        let charge = *self.unsent.front()?;
        if let Turn::Wait(request) = self.sender.turn(charge) {
            return request.map(|request| self.to_receiver.push_back(request));
        }
        if self.sender.affords(charge) {
            self.sender.spend(charge);
            self.to_receiver.push_back(Header::eager(Channel::Tagged, charge as u64, 0, 0).into());
        }
        self.sender.forget_refusal();
        self.unsent.pop_front().map(drop)
    }

    fn step(&mut self, choice: usize, budget: &mut Budget) -> Option<()> {
        let Some(receiver) = &mut self.receiver else {
            return self.queued.pop_front().map(|charge| budget.release_leftover(charge));
        };
        match choice {
            0 => self.send()?,
            1 => drop(self.sender.on_credit(&self.to_sender.pop_front()?.header)),
            2 => {
                let Frame { header, .. } = self.to_receiver.pop_front()?;
                if header.kind().unwrap() == Kind::CreditRequest {
                    self.to_sender.push_back(receiver.on_request(header.word as usize, budget));
                } else {
                    receiver.admit(header.word as usize).unwrap();
                    receiver.queue(header.word as usize, budget);
                    self.queued.push_back(header.word as usize);
                }
            }
            _ => {
                if receiver.dequeue(self.queued.pop_front()?, budget) {
                    self.to_sender.push_back(receiver.take_freed(budget));
                }
            }
        }
        Some(())
    }

    fn end(&mut self, budget: &mut Budget) {
        if let Some(receiver) = self.receiver.take() {
            assert_eq!(receiver.close(budget), self.queued.iter().sum::<usize>());
            self.unsent.clear();
        }
    }
}

/// Takes random steps of the first `kinds` until none is left.
fn run(connections: &mut [Connection], budget: &mut Budget, script: &mut Script, kinds: usize) {
    loop {
        let (first, count) = (script.below(CONNECTIONS * kinds), CONNECTIONS * kinds);
        let mut steps = (first..first + count).map(|step| (step % count / kinds, step % kinds));
        let Some((index, _)) =
            steps.find(|&(index, kind)| connections[index].step(kind, budget).is_some())
        else {
            return;
        };
        let queued: usize = connections.iter().flat_map(|it| &it.queued).sum();
        assert!(queued <= BUDGET + CONNECTIONS * ALLOWANCE, "{queued} bytes are queued");
        if script.fails_now() {
            connections[index].end(budget);
        }
    }
}

#[test]
fn senders_stay_within_the_budget_and_are_never_stuck() {
    // With three kinds of step nothing is received until all has been sent.
    for kinds in [3, 4] {
        with_each_failure(6, |script| {
            let mut budget = Budget::new(BUDGET);
            let mut connections = [(); CONNECTIONS].map(|()| {
                let unsent = (0..24).map(|_| 128 + script.below(60_000)).collect();
                Connection::open(&mut budget, unsent)
            });
            run(&mut connections, &mut budget, script, kinds);
            assert!(connections.iter().all(|it| it.unsent.is_empty()), "a sender waits for ever");
            connections.iter_mut().for_each(|it| it.end(&mut budget));
            run(&mut connections, &mut budget, script, 4);
            let (_, credit) = ReceiveCredit::open(&parameters(WINDOW), &mut budget);
            assert_eq!(credit.header.word, WINDOW as u64, "some of the budget has leaked");
        });
    }
}

#[test]
fn a_sender_that_exceeds_its_credit_is_found_out() {
    let (mut receiver, _) = ReceiveCredit::open(&parameters(WINDOW), &mut Budget::new(BUDGET));
    receiver.admit(WINDOW).unwrap();
    assert!(receiver.admit(1).unwrap_err().to_string().contains("more than its credit"));
}
