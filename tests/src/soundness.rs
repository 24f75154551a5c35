//! What safe code cannot do. Each program that must not compile follows a twin that does.
//!
//! # A buffer in flight is out of reach
//!
//! ```
//! fn send(endpoint: &ucxide::Endpoint, bytes: Vec<u8>) {
//!     let request = endpoint.start_send(1, bytes);
//!     let mut bytes = request.wait().unwrap();
//!     bytes[0] = 1;
//! }
//! ```
//! ```compile_fail,E0382
//! fn send(endpoint: &ucxide::Endpoint, mut bytes: Vec<u8>) {
//!     let request = endpoint.start_send(1, bytes);
//!     bytes[0] = 1;
//!     request.wait().unwrap();
//! }
//! ```
//!
//! # A slice does not outlive the start of a receive
//!
//! ```
//! fn receive(worker: &ucxide::Worker, buffer: ucxide::Buffer) -> u8 {
//!     let first = buffer.as_slice().unwrap()[0];
//!     let _request = worker.start_recv(1, buffer);
//!     first
//! }
//! ```
//! ```compile_fail,E0505
//! fn receive(worker: &ucxide::Worker, buffer: ucxide::Buffer) -> u8 {
//!     let bytes = buffer.as_slice().unwrap();
//!     let _request = worker.start_recv(1, buffer);
//!     bytes[0]
//! }
//! ```
//!
//! # A request cannot borrow from the stack
//!
//! It could be forgotten, and the transfer would go on.
//!
//! ```
//! fn receive(worker: &ucxide::Worker) {
//!     let mut bytes = [0u8; 8];
//!     worker.recv(1, &mut bytes).unwrap();
//! }
//! ```
//! ```compile_fail,E0277
//! fn receive(worker: &ucxide::Worker) {
//!     let mut bytes = [0u8; 8];
//!     worker.start_recv(1, &mut bytes).wait().unwrap();
//! }
//! ```
//! ```
//! fn send(endpoint: &ucxide::Endpoint) {
//!     static BYTES: [u8; 8] = [0; 8];
//!     endpoint.start_send(1, &BYTES).wait().unwrap();
//! }
//! ```
//! ```compile_fail,E0597
//! fn send(endpoint: &ucxide::Endpoint) {
//!     let bytes = [0u8; 8];
//!     endpoint.start_send(1, &bytes).wait().unwrap();
//! }
//! ```
//!
//! # A request cannot own bytes that move with it
//!
//! ```
//! fn send(endpoint: &ucxide::Endpoint) {
//!     endpoint.start_send(1, vec![0u8; 8]).wait().unwrap();
//! }
//! ```
//! ```compile_fail,E0277
//! fn send(endpoint: &ucxide::Endpoint) {
//!     endpoint.start_send(1, [0u8; 8]).wait().unwrap();
//! }
//! ```
//!
//! # Shared bytes can be sent, but not received into
//!
//! ```
//! fn share(endpoint: &ucxide::Endpoint, bytes: std::sync::Arc<Vec<u8>>) {
//!     let _request = endpoint.start_send(1, bytes);
//! }
//! ```
//! ```compile_fail,E0277
//! fn share(endpoint: &ucxide::Endpoint, bytes: std::sync::Arc<Vec<u8>>) {
//!     let _request = endpoint.start_recv(1, bytes);
//! }
//! ```
//!
//! # A region gives copies, never slices
//!
//! ```
//! fn peek(region: &ucxide::Region) {
//!     region.read(0, &mut [0]).unwrap();
//! }
//! ```
//! ```compile_fail,E0599
//! fn peek(region: &ucxide::Region) {
//!     region.as_slice().unwrap();
//! }
//! ```
//! ```compile_fail,E0624
//! fn peek(region: &ucxide::Region) {
//!     region.buffer().as_slice().unwrap();
//! }
//! ```
//!
//! # Handles are shared between threads, and nothing that they own is bound to one
//!
//! ```
//! use ucxide::*;
//! fn shared<T: Send + Sync + std::fmt::Debug>() {}
//! shared::<(Context, Worker, Endpoint, Listener, Incoming, Wakeup, Mapping, Error)>();
//! shared::<(Buffer, Region, Blocks, Blocks<RemoteKey>, Request<Buffer>, Failure<Buffer>)>();
//! shared::<(job::Group, job::Heap, job::Symmetric<u64>)>();
//! let _ = Foreign::new(std::ptr::null_mut(), 0).owner(std::sync::Arc::new(()));
//! ```
//! ```compile_fail,E0277
//! let _ = ucxide::Foreign::new(std::ptr::null_mut(), 0).owner(std::rc::Rc::new(()));
//! ```
//!
//! # A peer's bytes become only elements for which any bytes are a value, with no padding
//!
//! ```
//! fn allocate(heap: &ucxide::job::Heap) {
//!     let _ = heap.allocate::<[u8; 4]>(1);
//! }
//! ```
//! ```compile_fail,E0277
//! fn allocate(heap: &ucxide::job::Heap) {
//!     let _ = heap.allocate::<[bool; 4]>(1);
//! }
//! ```
//! ```compile_fail,E0277
//! fn allocate(heap: &ucxide::job::Heap) {
//!     let _ = heap.allocate::<(u8, u32)>(1);
//! }
//! ```
//!
//! # No other type can claim that its bytes stay put
//!
//! ```
//! struct Inline([u8; 8]);
//! ```
//! ```compile_fail,E0277
//! struct Inline([u8; 8]);
//! impl ucxide::Owned for Inline {}
//! ```
