//! Each rank's address, and the endpoint to it once that is needed.

use std::net::Ipv4Addr;
use std::sync::OnceLock;

use ucp::{Address, Context, Endpoint, Error, ErrorKind, Result, Worker};
use ucs::topology::boot_id;

use crate::{Communicator, invalid};

pub(crate) struct Members {
    members: Vec<Member>,
    pub worker: Worker,
}

struct Member {
    address: Box<[u8]>,
    nearby: bool,
    endpoint: OnceLock<Endpoint>,
}

impl Members {
    /// Makes a worker, and swaps addresses with the other ranks.
    pub fn introduce(
        context: &Context,
        communicator: &(impl Communicator + ?Sized),
    ) -> Result<Self> {
        let on_loopback = communicator.shares_loopback(context)?;
        let worker = context.worker();
        let address = |worker: &Worker| match on_loopback {
            true => worker.address_at(Ipv4Addr::LOCALHOST.into()),
            false => worker.address(),
        };
        // A rank with no worker takes part too, so that the others need not wait to find out.
        let card =
            worker.as_ref().map(|worker| [&boot_id()[..], &address(worker).to_bytes()].concat());
        let cards = communicator.allgather(&card.unwrap_or_default());
        let (worker, cards, size) = (worker?, cards?, communicator.size());
        if cards.len() != size {
            let count = cards.len();
            return Err(invalid(format!(
                "the communicator gathered {count} parts from {size} ranks"
            )));
        }
        let member = |(rank, card): (usize, Vec<u8>)| {
            let (host, address) = card.split_first_chunk().ok_or_else(|| {
                Error::new(ErrorKind::Failed, format!("rank {rank} could not make a worker"))
            })?;
            Ok(Member {
                address: address.into(),
                nearby: *host == boot_id(),
                endpoint: OnceLock::new(),
            })
        };
        let members = cards.into_iter().enumerate().map(member).collect::<Result<_>>()?;
        Ok(Self { members, worker })
    }

    #[inline]
    fn get(&self, rank: usize) -> Result<&Member> {
        let size = self.members.len();
        self.members.get(rank).ok_or_else(|| invalid(format!("a job of {size} has no rank {rank}")))
    }

    /// Whether `rank` may be on this host, so that mapping its memory is worth trying.
    pub fn is_nearby(&self, rank: usize) -> Result<bool> {
        Ok(self.get(rank)?.nearby)
    }

    #[inline]
    pub fn endpoint(&self, rank: usize) -> Result<&Endpoint> {
        let member = self.get(rank)?;
        member.endpoint.get().map_or_else(|| self.connect(member), Ok)
    }

    #[cold]
    fn connect<'a>(&self, member: &'a Member) -> Result<&'a Endpoint> {
        let endpoint = Address::from_bytes(&member.address)
            .and_then(|address| self.worker.connect(&address))?;
        Ok(member.endpoint.get_or_init(|| endpoint))
    }
}
