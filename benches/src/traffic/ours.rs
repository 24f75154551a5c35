//! The workloads' library, on Ucxide's public API and an ordinary `Worker`.

use std::marker::PhantomData;

use anyhow::{Context as _, Result};
use ucxide::{
    Access, Address, Buffer, Context, Endpoint, Memory, Message, Owned, Region, RemoteKey, Request,
    Sink, Source, Worker,
};

use super::library::Library;

const ACTIVE_ID: u32 = 1;

/// A kind of buffer: a `Vec` on the heap, or one that Ucxide has allocated.
pub trait Bytes: Source + Sink + Owned + Into<Buffer> {
    fn allocate(context: &Context, length: usize) -> Result<Self>;
    fn bytes(&mut self) -> &mut [u8];
}

impl Bytes for Vec<u8> {
    fn allocate(_: &Context, length: usize) -> Result<Self> {
        Ok(vec![0; length])
    }

    fn bytes(&mut self) -> &mut [u8] {
        self
    }
}

impl Bytes for Buffer {
    fn allocate(context: &Context, length: usize) -> Result<Self> {
        Ok(context.allocate(Memory::HOST, length)?)
    }

    fn bytes(&mut self) -> &mut [u8] {
        self.as_mut_slice().expect("it is host memory")
    }
}

pub struct Ucxide<B> {
    peer: Option<Endpoint>,
    worker: Worker,
    context: Context,
    buffers: PhantomData<B>,
}

impl<B> Ucxide<B> {
    pub fn new() -> Result<Self> {
        let context = Context::new()?;
        Ok(Self { peer: None, worker: context.worker()?, context, buffers: PhantomData })
    }

    fn peer(&self) -> &Endpoint {
        self.peer.as_ref().expect("a workload connects first")
    }
}

impl<B: Bytes> Library for Ucxide<B> {
    type Buffer = B;
    type Send = Request<B>;
    type Receive = Request<B, (B, Message)>;
    type Region = Region;
    type Key = RemoteKey;

    fn address(&self) -> Result<Vec<u8>> {
        Ok(self.worker.address().to_bytes())
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        self.peer = Some(self.worker.connect(&Address::from_bytes(address)?)?);
        Ok(())
    }

    fn progress(&self) {
        self.worker.progress();
    }

    fn allocate(&self, length: usize) -> Result<B> {
        B::allocate(&self.context, length)
    }

    fn bytes(buffer: &mut B) -> &mut [u8] {
        buffer.bytes()
    }

    #[inline(always)]
    fn start_send(&self, tag: u64, buffer: B) -> Result<Self::Send> {
        Ok(self.peer().start_send(tag, buffer))
    }

    fn test_send(&self, send: &mut Self::Send) -> bool {
        send.test()
    }

    #[inline(always)]
    fn finish_send(&self, send: Self::Send) -> Result<B> {
        Ok(send.wait().map_err(ucxide::Error::from)?)
    }

    #[inline(always)]
    fn start_receive(&self, tag: u64, buffer: B) -> Result<Self::Receive> {
        Ok(self.worker.start_recv(tag, buffer))
    }

    fn test_receive(&self, receive: &mut Self::Receive) -> bool {
        receive.test()
    }

    #[inline(always)]
    fn finish_receive(&self, receive: Self::Receive) -> Result<B> {
        Ok(receive.wait().map_err(ucxide::Error::from)?.0)
    }

    fn send_active(&self, bytes: &[u8]) -> Result<()> {
        Ok(self.peer().send_active(ACTIVE_ID, &[], bytes)?)
    }

    fn receive_active(&self, bytes: &mut [u8]) -> Result<()> {
        let incoming = self.worker.recv_active(ACTIVE_ID)?;
        bytes.copy_from_slice(incoming.payload().context("the active message is not eager")?);
        Ok(())
    }

    fn expose(&self, buffer: B) -> Result<(Region, *mut u8, Vec<u8>)> {
        let region = self.context.register(buffer.into(), Access::ReadWrite)?;
        let (start, key) = (region.as_ptr(), region.key().to_bytes());
        Ok((region, start, key))
    }

    fn unpack(&self, key: &[u8]) -> Result<RemoteKey> {
        Ok(RemoteKey::from_bytes(key)?)
    }

    fn start_put(&self, buffer: B, key: &RemoteKey, offset: usize) -> Result<Self::Send> {
        Ok(self.peer().start_put(buffer, key.at(offset)))
    }

    fn start_get(&self, buffer: B, key: &RemoteKey, offset: usize) -> Result<Self::Send> {
        Ok(self.peer().start_get(buffer, key.at(offset)))
    }

    fn flush(&self) -> Result<()> {
        Ok(self.peer().flush()?)
    }
}
