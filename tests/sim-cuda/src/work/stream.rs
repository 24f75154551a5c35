//! Streams, and the order between a context's null stream and its blocking ones.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Weak};

use super::connection::{Connection, Connections};
use super::queue::{Action, Fault, Mark, Progress, Queue, Step};
use crate::driver::{self, Driver, Handle};
use crate::entry::{Out, call};
use crate::status::*;

/// Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD` all name the current context's null stream.
const LAST_SPECIAL: Handle = 2;
const NON_BLOCKING: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Null,
    Blocking,
    NonBlocking,
}

impl Role {
    fn waits_for(self, other: Self) -> bool {
        matches!((self, other), (Self::Null, Self::Blocking) | (Self::Blocking, Self::Null))
    }
}

pub(crate) struct Stream {
    pub(crate) context: Handle,
    role: Role,
    queue: Queue,
    connection: Connection,
}

impl Stream {
    pub(super) fn is_blocking(&self) -> bool {
        self.role == Role::Blocking
    }

    /// Queues `step` behind `after`. With `is_wait`, the device waits for something at that point.
    fn submit(&self, mut after: Vec<Mark>, is_wait: bool, step: Step) -> Mark {
        after.extend(self.connection.obstacle());
        let end = self.queue.submit(after, step);
        self.connection.add(&end, is_wait);
        end
    }
}

/// What a context knows of its streams.
pub(crate) struct Streams {
    null: Stream,
    /// Destroyed streams stay here until their work is done.
    all: Vec<(Role, Weak<Progress>)>,
    /// The ends of other contexts' copies of this one's memory.
    visits: Vec<Mark>,
    connections: Connections,
    fault: Fault,
}

impl Streams {
    pub(crate) fn new(context: Handle) -> Result<Self> {
        let fault = Fault::default();
        let queue = Queue::start(fault.clone())?;
        let all = vec![(Role::Null, Arc::downgrade(&queue.progress))];
        let mut connections = Connections::default();
        Ok(Self {
            null: Stream { context, role: Role::Null, queue, connection: connections.assign(0) },
            connections,
            all,
            visits: Vec::new(),
            fault,
        })
    }

    pub(crate) fn health(&self) -> Result {
        self.fault.check()
    }

    /// The end of every stream, and of other contexts' copies of this one's memory.
    pub(crate) fn marks(&self) -> Vec<Mark> {
        let visits = self.visits.iter().filter(|visit| visit.query() == Err(NOT_READY));
        self.marks_of(|_| true).into_iter().chain(visits.cloned()).collect()
    }

    /// Notes another context's copy of this one's memory.
    pub(super) fn add_visit(&mut self, end: Mark) {
        self.visits.retain(|visit| visit.query() == Err(NOT_READY));
        self.visits.push(end);
    }

    fn marks_of(&self, wanted: impl Fn(Role) -> bool) -> Vec<Mark> {
        let chosen = self.all.iter().filter(|(role, _)| wanted(*role));
        chosen.filter_map(|(_, progress)| Some(progress.upgrade()?.mark())).collect()
    }

    fn create(&mut self, role: Role, priority: c_int) -> Result<Stream> {
        let queue = Queue::start(self.fault.clone())?;
        self.all.retain(|(_, progress)| progress.strong_count() > 0);
        self.all.push((role, Arc::downgrade(&queue.progress)));
        let connection = self.connections.assign(priority);
        Ok(Stream { context: self.null.context, role, queue, connection })
    }
}

impl Driver {
    /// The context of a stream. Only the null stream needs a current one.
    pub(crate) fn stream_context(&mut self, stream: Handle) -> Result<Handle> {
        if stream <= LAST_SPECIAL {
            return Ok(self.current()?.handle);
        }
        let context = self.streams.get(&stream).ok_or(INVALID_HANDLE)?.context;
        Ok(self.context(context)?.handle)
    }

    /// A stream, and the work on other streams that its next operation must follow.
    fn stream(&mut self, handle: Handle) -> Result<(&Stream, Vec<Mark>)> {
        let context = self.stream_context(handle)?;
        if handle <= LAST_SPECIAL {
            self.forbid_null_stream(context)?;
        }
        let streams = &self.contexts[&context].streams;
        let stream = self.streams.get(&handle).unwrap_or(&streams.null);
        Ok((stream, streams.marks_of(|other| stream.role.waits_for(other))))
    }

    pub(crate) fn submit(&mut self, stream: Handle, action: Action) -> Result<Mark> {
        if let Some(capture) = self.capture_of(stream) {
            self.add_node(capture, stream);
            return Ok(self.stream(stream)?.0.queue.progress.mark());
        }
        let (stream, after) = self.stream(stream)?;
        Ok(stream.submit(after, false, Box::new(|health| health.and_then(|()| action()))))
    }

    /// The points that must be reached for a stream to be idle.
    pub(crate) fn stream_marks(&mut self, stream: Handle) -> Result<Vec<Mark>> {
        self.forbid_query(self.capture_of(stream), STREAM_CAPTURE_UNSUPPORTED)?;
        let (stream, others) = self.stream(stream)?;
        let mut marks = if stream.role == Role::Null { others } else { Vec::new() };
        marks.push(stream.queue.progress.mark());
        Ok(marks)
    }
}

pub(super) fn synchronize(stream: Handle) -> Result {
    let marks = driver::lock().stream_marks(stream)?;
    marks.iter().try_for_each(Mark::wait)
}

fn create(stream: Out<Handle>, flags: u32, priority: c_int) -> Result {
    require(flags <= NON_BLOCKING, INVALID_VALUE)?;
    let role = if flags == NON_BLOCKING { Role::NonBlocking } else { Role::Blocking };
    let mut driver = driver::lock();
    let created = driver.current()?.streams.create(role, priority)?;
    let handle = driver::new_handle();
    stream.set(handle)?;
    driver.streams.insert(handle, created);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
    call("cuStreamCreate", || create(stream, flags, 0))
}

/// A test counts it, and makes it fail, as `cuStreamCreate`.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(
    stream: Out<Handle>,
    flags: u32,
    priority: c_int,
) -> Status {
    call("cuStreamCreate", || create(stream, flags, priority))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    call("cuStreamDestroy", || {
        driver::lock().streams.remove(&stream).map(drop).ok_or(INVALID_HANDLE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    call("cuStreamQuery", || driver::lock().stream_marks(stream)?.iter().try_for_each(Mark::query))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    call("cuStreamSynchronize", || synchronize(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) -> Status {
    call("cuStreamGetCtx", || context.set(driver::lock().stream_context(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
    call("cuStreamWaitEvent", || {
        require(flags == 0, INVALID_VALUE)?;
        let mut driver = driver::lock();
        if let Some(capture) = driver.capture_holding(event) {
            driver.fork(capture, stream);
            return Ok(());
        }
        let recorded = driver.recorded(event)?;
        let (stream, mut after) = driver.stream(stream)?;
        after.extend(recorded);
        stream.submit(after, true, Box::new(|_| Ok(())));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: Option<extern "C" fn(*mut c_void)>,
    argument: usize,
) -> Status {
    call("cuLaunchHostFunc", || {
        let function = function.ok_or(INVALID_VALUE)?;
        let action = move || {
            function(argument as *mut c_void);
            Ok(())
        };
        driver::lock().submit(stream, Box::new(action)).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamAddCallback(
    handle: Handle,
    callback: Option<extern "C" fn(Handle, Status, *mut c_void)>,
    argument: usize,
    flags: u32,
) -> Status {
    call("cuStreamAddCallback", || {
        let callback = callback.filter(|_| flags == 0).ok_or(INVALID_VALUE)?;
        let step = move |health: Result| {
            callback(handle, health.err().unwrap_or(SUCCESS), argument as *mut c_void);
            Ok(())
        };
        let mut driver = driver::lock();
        let capture = driver.capture_of(handle);
        driver.forbid_query(capture, STREAM_CAPTURE_UNSUPPORTED)?;
        let (stream, after) = driver.stream(handle)?;
        stream.submit(after, true, Box::new(step));
        Ok(())
    })
}
