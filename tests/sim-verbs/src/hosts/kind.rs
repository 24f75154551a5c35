//! The kinds of host, and the ports that each has.

use std::fmt;
use std::str::FromStr;

/// What a made-up host is like. Each device has one port, of 400 Gb/s unless stated.
///
/// All InfiniBand ports of a fabric share one network, except those of isolated rails. All RoCE
/// ports share another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// InfiniBand ports `mlx5_0` and `mlx5_1`. GPU 0 shares a switch with `mlx5_1`, and GPU 1 with
    /// `mlx5_0`.
    Plain,
    /// A DGX H100: two sockets, and eight GPUs that each share a switch with the InfiniBand port
    /// of their number. `mlx5_bond_0` is a RoCE management port of 100 Gb/s, with an MTU of 1024.
    Dgx,
    /// The same without the management port. Each rail reaches only that rail of other such hosts,
    /// though all have the default subnet prefix.
    IsolatedRails,
    /// An InfiniBand port `mlx5_0` that requires a GRH.
    VirtualFunction,
    /// An InfiniBand port `mlx5_0` with the P_Keys 0x7fff, 0x8012 and 0x8034.
    Tenant,
    /// A RoCE port `mlx5_0` without shared receive queues.
    NoSharedReceiveQueue,
    /// A RoCE port `mlx5_0` whose GIDs 0 to 3 belong to other network namespaces, and lead nowhere.
    /// GIDs 4 to 7 are those of its own `net1`.
    Pod,
    /// A RoCE port `mlx5_bond_0` on `bond0`, an 802.3ad bond of two.
    Bond,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Plain,
        Self::Dgx,
        Self::IsolatedRails,
        Self::VirtualFunction,
        Self::Tenant,
        Self::NoSharedReceiveQueue,
        Self::Pod,
        Self::Bond,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Dgx => "dgx",
            Self::IsolatedRails => "isolated-rails",
            Self::VirtualFunction => "virtual-function",
            Self::Tenant => "tenant",
            Self::NoSharedReceiveQueue => "no-shared-receive-queue",
            Self::Pod => "pod",
            Self::Bond => "bond",
        }
    }

    pub(crate) fn devices(self) -> &'static [&'static str] {
        const DGX: &[&str] = &[
            "mlx5_0",
            "mlx5_1",
            "mlx5_2",
            "mlx5_3",
            "mlx5_4",
            "mlx5_5",
            "mlx5_6",
            "mlx5_7",
            "mlx5_bond_0",
        ];
        match self {
            Self::Plain => &DGX[..2],
            Self::Dgx => DGX,
            Self::IsolatedRails => &DGX[..8],
            Self::Bond => &DGX[8..],
            _ => &DGX[..1],
        }
    }

    pub(crate) fn gpus(self) -> usize {
        if matches!(self, Self::Dgx | Self::IsolatedRails) { 8 } else { 2 }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|kind| kind.name() == name);
        found.ok_or_else(|| format!("{name:?} is no kind of host"))
    }
}
