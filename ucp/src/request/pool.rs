//! A worker's requests, from their admission until they are collected.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::task::Waker;

use ucp_proto::limits::out_of_memory;
use ucp_proto::message::Unexpected;
use ucs::error::{Error, ErrorKind, Result};

use super::{Ending, Hold, Mode, Phase, Report, Request, RequestId, Stage, Then};
use crate::memory::Layout;

impl RequestId {
    #[inline(always)]
    fn slot(self) -> usize {
        self.0 as u32 as usize
    }

    /// The id of the slot's next request.
    #[inline(always)]
    fn next(self) -> Self {
        Self(self.0.wrapping_add(1 << 32))
    }
}

/// A request that has ended, as its caller collects it.
pub struct Collected {
    /// What it found out.
    pub report: Report,
    /// Why it failed, if it did.
    pub error: Option<Error>,
    /// If so the request stays, and the caller must abandon it with its buffer.
    pub is_set_aside: bool,
}

pub(crate) struct Requests {
    /// Slots are reused in place, and a free one has nothing to drop.
    slots: Vec<Request>,
    free: Vec<RequestId>,
    /// `UCX_MAX_REQUESTS`, and the slots beyond it, which failures and the worker's own requests made.
    most: usize,
    surplus: usize,
    /// Those whose last hold has gone, and whose sequel is due.
    finishing: VecDeque<RequestId>,
    awaited: usize,
    /// How many have been collected or dropped with an error, other than that they were cancelled.
    pub failures: u64,
    /// The notices of the requests that have ended, in that order.
    pub notices: VecDeque<usize>,
    /// Wakers, and the buffers of unowned requests. Both run the application's code, which could call
    /// the worker, so the front end takes them and deals with them outside it.
    to_wake: Vec<Waker>,
    to_drop: Vec<Box<dyn Send>>,
    /// Whether the front end has more to do than to return: those, or something of its own.
    pub needs_attention: bool,
}

impl Requests {
    pub fn new(most: usize) -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            most,
            surplus: 0,
            finishing: VecDeque::new(),
            awaited: 0,
            failures: 0,
            notices: VecDeque::new(),
            to_wake: Vec::new(),
            to_drop: Vec::new(),
            needs_attention: false,
        }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Whether there is a slot for another of the application's requests.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.free.len() > self.surplus
    }

    /// Makes room for a slot, and for some more that refusals and the worker's own requests can use.
    #[cold]
    pub fn make_room(&mut self) -> Result<()> {
        if self.slots.len() >= self.most {
            let message = format!("the worker holds {} requests (UCX_MAX_REQUESTS)", self.most);
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let has_room = self.slots.try_reserve(self.slots.len().min(1024) + 1).is_ok()
            && self.free.try_reserve(self.slots.capacity() - self.free.len()).is_ok();
        has_room.then_some(()).ok_or_else(|| out_of_memory("another request"))
    }

    /// A new request, for a caller that goes on to fill it in.
    #[inline(always)]
    pub fn open(&mut self, layout: Layout, mode: Mode) -> (Hold, &mut Request) {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        let request = &mut self[id];
        request.holds = 1;
        request.phase = Phase::Running;
        request.ending = Ending::Plain;
        request.mode = mode;
        request.layout = layout;
        (Hold(id), request)
    }

    pub fn insert(&mut self, layout: Layout) -> Hold {
        let (hold, request) = self.open(layout, Mode::Ready);
        request.stage = Stage::UnderWay;
        request.report = Report::EMPTY;
        hold
    }

    /// A request of the worker's own, whose layout points into `keep`.
    pub fn internal(
        &mut self,
        layout: Layout,
        keep: impl Send + 'static,
        then: impl Into<Option<Then>>,
    ) -> Hold {
        let hold = self.insert(layout.into_owned());
        self[&hold].keep = Some(Box::new(keep));
        self[&hold].sequel().then = then.into();
        hold
    }

    /// A request that could not start.
    #[cold]
    pub fn failed(&mut self, error: Error) -> RequestId {
        let hold = self.insert(Layout::EMPTY);
        let id = hold.id();
        self.release_with(hold, Err(error));
        id
    }

    #[cold]
    fn grow(&mut self) -> RequestId {
        let id = RequestId(self.slots.len() as u64);
        self.slots.push(Request::vacant(id));
        self.surplus = self.slots.len().saturating_sub(self.most);
        id
    }

    fn take_error(&mut self, id: RequestId) -> Option<Error> {
        let verdict = self[id].sequel.verdict.take();
        let error = self[id].error.take().or(verdict);
        error.inspect(|error| self.failures += u64::from(error.kind() != ErrorKind::Cancelled))
    }

    fn remove(&mut self, id: RequestId) {
        self.take_error(id);
        let request = &mut self[id];
        request.id = id.next();
        request.message = None;
        request.flushed_by = None;
        self.free.push(id.next());
    }

    /// The request, unless its last hold has gone.
    pub fn running(&mut self, id: RequestId) -> Option<&mut Request> {
        self.slots.get_mut(id.slot()).filter(|request| request.id == id && request.holds > 0)
    }

    /// The requests that are `chosen`, of those whose last hold has not gone.
    pub fn running_ids(&self, chosen: impl Fn(&Request) -> bool) -> Vec<RequestId> {
        self.slots.iter().filter(|it| it.holds > 0 && chosen(it)).map(|it| it.id).collect()
    }

    /// Another hold on a request that has one, or whose sequel is being seen to.
    #[inline]
    pub fn hold(&mut self, id: RequestId) -> Hold {
        self[id].holds += 1;
        Hold(id)
    }

    #[inline(always)]
    pub fn release(&mut self, hold: Hold) {
        self.release_after(hold, |_| {});
    }

    /// Releases a hold whose part of the work went as `result` says.
    #[inline(always)]
    pub fn release_with(&mut self, hold: Hold, result: Result<()>) {
        self.release_after(hold, |request| result.unwrap_or_else(|error| request.fail(error)));
    }

    /// Releases a hold once `last` has been done to its request.
    #[inline(always)]
    pub fn release_after(&mut self, hold: Hold, last: impl FnOnce(&mut Request)) {
        let finish = |request: &mut Request| {
            last(request);
            true
        };
        let _ = self.release_if(hold, finish);
    }

    /// Releases a hold if `finish` has done its part of the work, and else gives it back.
    #[inline(always)]
    pub fn release_if(
        &mut self,
        hold: Hold,
        finish: impl FnOnce(&mut Request) -> bool,
    ) -> Result<(), Hold> {
        let request = &mut self[hold.0];
        if !finish(request) {
            return Err(hold);
        }
        request.holds -= 1;
        match (request.holds, request.ending) {
            (0, Ending::Plain) => request.phase = Phase::Ended,
            (0, Ending::Notice) => {
                request.phase = Phase::Ended;
                self.give_notice(hold.0);
            }
            (0, Ending::Sequel) => self.queue_sequel(hold.0),
            _ => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn queue_sequel(&mut self, id: RequestId) {
        self.finishing.push_back(id);
    }

    #[inline(always)]
    pub fn has_finishing(&self) -> bool {
        !self.finishing.is_empty()
    }

    /// A request whose sequel is due. It ends with [`Requests::end`], unless it is held again.
    #[inline]
    pub fn next_finishing(&mut self) -> Option<RequestId> {
        self.finishing.pop_front()
    }

    #[inline]
    pub fn end(&mut self, id: RequestId) {
        if self[id].phase == Phase::Running {
            self[id].phase = Phase::Ended;
        }
        self.wake(id);
        self.reap(id);
    }

    /// Fails a request for its caller now, though something still uses its memory. One that only
    /// borrows its memory has to wait all the same.
    pub fn give_up(&mut self, id: RequestId, error: Error) {
        let request = &mut self[id];
        if request.layout.owned {
            request.phase = Phase::Ended;
            request.error = Some(error);
            request.sequel().notification = None;
            self.wake(id);
        }
    }

    /// Ends a request for its caller alone, with `verdict`. It must own its memory, or have none.
    pub fn declare_overdue(&mut self, id: RequestId, verdict: Error) {
        let request = &mut self[id];
        request.phase = Phase::Overdue;
        request.sequel().verdict = Some(verdict);
        self.wake(id);
    }

    #[inline(always)]
    pub fn has_ended(&self, id: RequestId) -> bool {
        self[id].phase != Phase::Running
    }

    /// Collects a request if it has succeeded. The message is there if it was a claim.
    #[inline(always)]
    pub fn collect_success(
        &mut self,
        id: RequestId,
        is_claim: bool,
    ) -> Option<(Report, Option<Box<Unexpected>>)> {
        let request = &mut self[id];
        if request.phase != Phase::Ended || request.error.is_some() {
            return None;
        }
        request.id = id.next();
        request.flushed_by = None;
        let collected = (request.report, if is_claim { request.message.take() } else { None });
        self.free.push(id.next());
        Some(collected)
    }

    /// Collects a request that has ended.
    pub fn collect(&mut self, id: RequestId) -> Collected {
        let (is_set_aside, report) = (self.is_set_aside(id), self[id].report);
        let collected = Collected { report, error: self.take_error(id), is_set_aside };
        if !collected.is_set_aside {
            self.remove(id);
        }
        collected
    }

    /// Takes over a request that its caller has dropped, with the buffer behind its layout.
    pub fn abandon(&mut self, id: RequestId, keep: Box<dyn Send>) {
        let request = &mut self[id];
        (request.keep, request.ending, request.notice) = (Some(keep), Ending::Sequel, None);
        if let Some(waker) = self.take_waker(id) {
            self.drop_later(waker);
        }
        self.reap(id);
    }

    /// Keeps the request's memory, even after it ends, until [`Requests::take_back`].
    pub fn set_aside(&mut self, id: RequestId) {
        self[id].set_aside += 1;
    }

    pub fn take_back(&mut self, id: RequestId) {
        self[id].set_aside -= 1;
        self.reap(id);
    }

    /// Removes a request that nothing needs any more.
    #[inline]
    fn reap(&mut self, id: RequestId) {
        if let Request {
            phase: Phase::Ended | Phase::Overdue, holds: 0, set_aside: 0, keep, ..
        } = &mut self[id]
            && let Some(keep) = keep.take()
        {
            self.to_drop.push(keep);
            self.needs_attention = true;
            self.remove(id);
        }
    }

    /// Has `waker` woken when the request ends.
    pub fn wake_on_end(&mut self, id: RequestId, waker: &Waker) {
        let request = &mut self[id];
        request.ending = Ending::Sequel;
        if request.waker.as_ref().is_none_or(|known| !known.will_wake(waker)) {
            match request.waker.replace(waker.clone()) {
                Some(old) => self.drop_later(old),
                None => self.awaited += 1,
            }
        }
    }

    pub fn has_waker(&self, id: RequestId) -> bool {
        self[id].waker.is_some()
    }

    pub fn take_waker(&mut self, id: RequestId) -> Option<Waker> {
        self[id].waker.take().inspect(|_| self.awaited -= 1)
    }

    #[inline]
    fn wake(&mut self, id: RequestId) {
        self.give_notice(id);
        if let Some(waker) = self.take_waker(id) {
            self.to_wake.push(waker);
            self.needs_attention = true;
        }
    }

    /// Has `notice` queued when the request ends, which it has not done yet.
    #[inline(always)]
    pub fn notify_on_end(&mut self, id: RequestId, notice: usize) {
        let request = &mut self[id];
        request.notice = Some(notice);
        if request.ending == Ending::Plain {
            request.ending = Ending::Notice;
        }
    }

    #[inline(always)]
    fn give_notice(&mut self, id: RequestId) {
        if let Some(notice) = self[id].notice.take() {
            self.notices.push_back(notice);
        }
    }

    /// Whether a request that has ended still has its memory in use.
    #[inline(always)]
    pub fn is_set_aside(&self, id: RequestId) -> bool {
        self[id].set_aside > 0 || self[id].holds > 0
    }

    /// Whether any request has a waker.
    pub fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    /// Has the front end drop `value`.
    pub fn drop_later(&mut self, value: impl Send + 'static) {
        self.to_drop.push(Box::new(value));
        self.needs_attention = true;
    }

    /// The wakers to wake, and the values to drop.
    pub fn take_completions(&mut self) -> (Vec<Waker>, Vec<Box<dyn Send>>) {
        (std::mem::take(&mut self.to_wake), std::mem::take(&mut self.to_drop))
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        // A frozen peer may still write what is set aside, and nothing will learn when it has gone.
        self.slots.drain(..).filter(|request| request.set_aside > 0).for_each(std::mem::forget);
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        debug_assert_eq!(self.slots[id.slot()].id, id);
        // SAFETY: every id names a slot of its own pool, and slots are never removed.
        unsafe { self.slots.get_unchecked(id.slot()) }
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        debug_assert_eq!(self.slots[id.slot()].id, id);
        // SAFETY: as above.
        unsafe { self.slots.get_unchecked_mut(id.slot()) }
    }
}

impl Index<&Hold> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, hold: &Hold) -> &Request {
        &self[hold.0]
    }
}

impl IndexMut<&Hold> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, hold: &Hold) -> &mut Request {
        &mut self[hold.0]
    }
}
