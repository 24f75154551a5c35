//! Two of each machine, driven against each other in virtual time. A seed decides the order of events,
//! and each run is repeated with a failure at each of its steps.

mod closing;
mod credit;
mod keepalive;
mod order;
mod rendezvous;
mod wireup;
mod world;
