//! What has happened, for a front end that runs callbacks and so cannot wait to be asked.

use std::sync::Arc;

use super::{Carried, Core, RequestId};

impl Core {
    /// Whether there is a notice, an active message or an ended connection to take.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_ends_to_tell() || self.worker.inbox.active.has_messages()
    }

    /// The same, but for active messages.
    #[inline(always)]
    pub fn has_ends_to_tell(&self) -> bool {
        let cx = &self.worker.cx;
        !cx.requests.notices.is_empty()
            || cx.ended_connections.as_ref().is_some_and(|ended| !ended.is_empty())
    }

    /// Has [`Core::next_notice`] give `notice` when the request ends, which it has not done yet.
    #[inline(always)]
    pub fn notify_on_end(&mut self, id: RequestId, notice: usize) {
        self.worker.cx.requests.notify_on_end(id, notice);
    }

    /// Queues a notice of the front end's own, behind those of the requests that have ended.
    pub fn give_notice(&mut self, notice: usize) {
        self.worker.cx.requests.notices.push_back(notice);
    }

    #[inline(always)]
    pub fn next_notice(&mut self) -> Option<usize> {
        self.worker.cx.requests.notices.pop_front()
    }

    /// Takes one notice out of turn, and says whether it was there.
    pub fn take_notice(&mut self, notice: usize) -> bool {
        let notices = &mut self.worker.cx.requests.notices;
        notices.iter().rposition(|&it| it == notice).and_then(|at| notices.remove(at)).is_some()
    }

    /// Whether a request that has ended still has its memory in use, by a frozen peer or a GPU.
    #[inline(always)]
    pub fn is_set_aside(&self, id: RequestId) -> bool {
        self.worker.cx.requests.is_set_aside(id)
    }

    /// The connections that have ended since the call before this one.
    pub fn take_ended_connections(&mut self) -> Vec<Carried> {
        std::mem::take(self.worker.cx.ended_connections.get_or_insert_default())
    }

    /// The connections that are open, or on their way to that.
    pub fn connections(&self) -> Vec<Carried> {
        let peers = &self.worker.peers;
        let live = peers.keys().into_iter().filter_map(|key| peers.get(key));
        live.map(|peer| {
            let transport = peer.connection.as_ref().map(|conn| Arc::clone(&conn.lanes.message));
            (peer.endpoint.clone(), transport)
        })
        .collect()
    }
}
