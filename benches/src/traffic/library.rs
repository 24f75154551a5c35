//! What the workloads ask of a library.

use anyhow::Result;

/// One worker with one peer. No call of its own is needed to make progress, apart from waiting.
pub trait Library: Sized {
    type Buffer;
    type Send;
    type Receive;
    /// A buffer that the peer may put to and get from.
    type Region;
    /// One that the peer has.
    type Key;

    fn address(&self) -> Result<Vec<u8>>;
    fn connect(&mut self, address: &[u8]) -> Result<()>;
    fn progress(&self);

    fn allocate(&self, length: usize) -> Result<Self::Buffer>;
    fn bytes(buffer: &mut Self::Buffer) -> &mut [u8];

    fn start_send(&self, tag: u64, buffer: Self::Buffer) -> Result<Self::Send>;
    /// Makes progress, and says whether the send has ended.
    fn test_send(&self, send: &mut Self::Send) -> bool;
    fn finish_send(&self, send: Self::Send) -> Result<Self::Buffer>;
    fn start_receive(&self, tag: u64, buffer: Self::Buffer) -> Result<Self::Receive>;
    fn test_receive(&self, receive: &mut Self::Receive) -> bool;
    fn finish_receive(&self, receive: Self::Receive) -> Result<Self::Buffer>;

    /// Sends a short active message.
    fn send_active(&self, bytes: &[u8]) -> Result<()>;
    /// Waits for one, and copies it into `bytes`.
    fn receive_active(&self, bytes: &mut [u8]) -> Result<()>;

    /// Gives the region, the address of its bytes, and what the peer needs to reach it.
    fn expose(&self, buffer: Self::Buffer) -> Result<(Self::Region, *mut u8, Vec<u8>)>;
    fn unpack(&self, key: &[u8]) -> Result<Self::Key>;
    fn start_put(&self, buffer: Self::Buffer, key: &Self::Key, offset: usize)
    -> Result<Self::Send>;
    /// A get ends as a send does, by [`Library::finish_send`].
    fn start_get(&self, buffer: Self::Buffer, key: &Self::Key, offset: usize)
    -> Result<Self::Send>;
    /// Waits until all that was put is at the peer.
    fn flush(&self) -> Result<()>;

    fn send(&self, tag: u64, buffer: Self::Buffer) -> Result<Self::Buffer> {
        self.finish_send(self.start_send(tag, buffer)?)
    }

    fn receive(&self, tag: u64, buffer: Self::Buffer) -> Result<Self::Buffer> {
        self.finish_receive(self.start_receive(tag, buffer)?)
    }
}
