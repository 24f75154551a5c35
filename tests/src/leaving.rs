//! One rank lets go of everything while transfers are in flight, and the other sees how they end.

use ucxide::{Access, Address, Buffer, Context, ErrorKind, Failure, Memory, RemoteKey};

use crate::{Rank, pattern};

const LENGTH: usize = 2 << 20;

/// A handle of any sort.
pub type Handle = Box<dyn Send>;

/// Rank 0's part: a new context with one handle of each sort, and transfers in flight both ways.
pub fn set_out(rank: &Rank, memory: Memory) -> Vec<Handle> {
    let context = Context::new().unwrap();
    let worker = context.worker().unwrap();
    let buffer = || pattern::buffer(&context, memory, 1, LENGTH);
    let region = context.register(buffer(), Access::ReadWrite).unwrap();
    let address = Address::from_bytes(&rank.exchange(&worker.address().to_bytes())).unwrap();
    let key = RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap();
    let endpoint = worker.connect(&address).unwrap();
    let buffers = [(); 5].map(|()| buffer());
    let claimed = worker.start_claim(0).wait().unwrap();

    let [sent, received, put, got, idle] = buffers;
    vec![
        Box::new(endpoint.start_send(1, sent)),
        Box::new(endpoint.start_recv(1, received)),
        Box::new(endpoint.start_put(put, &key)),
        Box::new(endpoint.start_get(got, &key)),
        Box::new(endpoint.start_flush()),
        Box::new(worker.start_recv(2, vec![0])),
        Box::new(worker.listen("127.0.0.1:0").unwrap()),
        Box::new(worker.wakeup().unwrap()),
        Box::new(claimed),
        Box::new(idle),
        Box::new(region),
        Box::new(endpoint),
        Box::new(worker),
        Box::new(context),
    ]
}

/// Rank 1's part. Each request ends with the right bytes or says that the peer has gone. Gives
/// whether the peer's send arrived, and how its endpoint ended.
pub fn see_off(rank: &Rank, memory: Memory) -> (bool, ErrorKind) {
    let (context, worker) = (rank.context(), rank.worker());
    let buffer = || pattern::buffer(context, memory, 1, LENGTH);
    let region = context.register(buffer(), Access::ReadWrite).unwrap();
    let [claimed, sent, put] = [(); 3].map(|()| buffer());
    let [received, got] = [(); 2].map(|()| context.allocate(memory, LENGTH).unwrap());
    let address = Address::from_bytes(&rank.exchange(&worker.address().to_bytes())).unwrap();
    let key = RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap();
    let endpoint = worker.connect(&address).unwrap();

    let (receive, end) = (endpoint.start_recv(1, received), endpoint.start_recv(9, Vec::new()));
    let transfers = [
        endpoint.start_send(1, sent),
        endpoint.start_put(put, &key),
        endpoint.start_get(got, &key),
        endpoint.start_send(0, claimed),
    ];
    let check = |result: Result<Buffer, Failure<Buffer>>| match result {
        Ok(buffer) => {
            pattern::check_buffer(1, &buffer);
            true
        }
        Err(failure) => {
            let gone = [ErrorKind::Closed, ErrorKind::PeerLost, ErrorKind::DeadKey];
            eprintln!("a request ended: {failure}");
            assert!(gone.contains(&failure.error().kind()));
            failure.into_buffer().expect("a peer that has left keeps no buffer");
            false
        }
    };
    for transfer in transfers {
        check(transfer.wait());
    }
    let arrived = check(receive.wait().map(|(buffer, _)| buffer));
    (arrived, end.wait().unwrap_err().error().kind())
}
