//! Heat spreading over a plate, by Jacobi's method. Each rank has a band of rows, and swaps its edge
//! rows with its neighbours. It fails unless the result is exactly that of one process.
//!
//! ```sh
//! cargo build --example jacobi                 # or, for MPI: --features mpi
//! mpirun -n 4 target/debug/examples/jacobi     # or srun, or torchrun --no-python, or by itself
//! ```

use std::error::Error;

use ucxide::job::{Group, Heap};
use ucxide::{Atomic, Context, Memory};

const COLUMNS: usize = 128;
const STEPS: u64 = 200;

type Row = [f64; COLUMNS];

fn main() -> Result<(), Box<dyn Error>> {
    let context = Context::new()?;
    #[cfg(feature = "mpi")]
    let world = ucxide::job::Mpi::world(&context)?;
    #[cfg(feature = "mpi")]
    let group = Group::new(&context, &world)?;
    #[cfg(not(feature = "mpi"))]
    let group = Group::join(&context)?;

    let (rank, size) = (group.rank(), group.size());
    let rows = size.max(96);
    let heap = Heap::new(&group, Memory::HOST, (rows + 5) * size_of::<Row>())?;
    // The row from above and the row from below, and the number of each that have come. A neighbour
    // can be one step ahead, so odd and even steps have halos of their own.
    let halos = heap.allocate::<Row>(4)?;
    let arrived = heap.allocate::<u64>(2)?;
    let result = heap.allocate::<Row>(rows)?;

    // The band has one more row at each end, which is the plate's rim or a neighbour's edge.
    let (first, end) = (rank * rows / size, (rank + 1) * rows / size);
    let mut band: Vec<Row> = (first..end + 2).map(initial).collect();
    let last = band.len() - 1;
    // Each neighbour, the edge that it needs, this rank's side, and the row that stands for it.
    let above = (rank > 0).then(|| (rank - 1, 1, 0, 0));
    let below = (rank + 1 < size).then(|| (rank + 1, last - 1, 1, last));

    for step in 0..STEPS {
        let pair = 2 * (step % 2) as usize;
        for (peer, edge, side, _) in above.into_iter().chain(below) {
            let (halo, signal) = (halos.at(pair + 1 - side), arrived.at(1 - side));
            group.put_signal(&band[edge..=edge], halo, Atomic::Add(1), signal, peer)?;
        }
        for (_, _, side, ghost) in above.into_iter().chain(below) {
            group.wait_until(arrived.at(side), |count| count > step)?;
            halos.read(pair + side, &mut band[ghost..=ghost])?;
        }
        band = relax(&band);
    }
    group.put(&band[1..last], result.at(first), 0)?;
    group.barrier()?;

    if rank == 0 {
        let alone =
            (0..STEPS).fold(Vec::from_iter((0..rows + 2).map(initial)), |plate, _| relax(&plate));
        if result.to_vec()? != alone[1..=rows] {
            return Err("the result differs from that of one process".into());
        }
        println!("{STEPS} steps by a job of {size} equal those of one process");
    }
    Ok(())
}

/// Uneven temperatures, so that any row that is lost or late shows in the result.
fn initial(row: usize) -> Row {
    std::array::from_fn(|column| ((row * 31 + column * 17) % 101) as f64)
}

/// Gives each inner cell the mean of its four neighbours.
fn relax(rows: &[Row]) -> Vec<Row> {
    let mut next = rows.to_vec();
    for row in 1..rows.len() - 1 {
        for column in 1..COLUMNS - 1 {
            let vertical = rows[row - 1][column] + rows[row + 1][column];
            next[row][column] = (vertical + rows[row][column - 1] + rows[row][column + 1]) / 4.0;
        }
    }
    next
}
