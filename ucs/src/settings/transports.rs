//! `UCX_TLS`: UCX's names for transports, and which of ours each one selects.

use super::lists::List;
use super::{SettingError, ValueError, general, spelling};

/// The transports of this project. Plugins of others are known only by being present.
const OURS: &[&str] =
    &["self", "shm", "cma", "tcp", "rc_verbs", "cuda_copy", "cuda_ipc", "hip_copy", "hip_ipc"];

const ALIASES: &[(&[&str], &[&str])] = &[
    (&["sm", "shm"], &["shm", "cma"]),
    (&["mm", "posix", "sysv"], &["shm"]),
    (&["rc", "rc_v", "ib"], &["rc_verbs"]),
    (&["cuda"], &["cuda_copy", "cuda_ipc"]),
    (&["rocm", "hip"], &["hip_copy", "hip_ipc"]),
    (&["rocm_copy"], &["hip_copy"]),
    (&["rocm_ipc"], &["hip_ipc"]),
];

/// UCX's other transports for RDMA. Whoever asks for one wants RDMA, and gets `rc_verbs`. Whoever
/// avoids one, often for a fault of its own, does not avoid `rc_verbs`.
const OTHER_RDMA: &str = "rc_x rc_mlx5 rc_gda dc dc_x dc_mlx5 ud ud_v ud_x ud_verbs ud_mlx5 gga \
    gga_mlx5 srd";

/// Names that job scripts written for UCX may hold, with no counterpart here.
const UCX_ONLY: &str = "efa gdr_copy rocm_gdr knem xpmem sockcm rdmacm cm ugni ugni_smsg ugni_udt \
    ugni_rdma ze ze_copy ze_ipc gaudi gaudi_gdr";

/// The value of `UCX_TLS`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransportList {
    text: String,
    list: List<Item>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Item {
    name: String,
    /// Written `\name`: the transport of that name, not the alias.
    exact: bool,
    /// Written `name:aux`: about wire-up alone, which needs no transport of its own here.
    auxiliary: bool,
}

impl Item {
    fn parse(text: &str) -> Result<Self, ValueError> {
        let text = text.to_ascii_lowercase();
        let name = text.trim_start_matches('\\');
        Ok(Self {
            name: name.strip_suffix(":aux").unwrap_or(name).to_owned(),
            exact: text.starts_with('\\'),
            auxiliary: name.ends_with(":aux"),
        })
    }

    fn names(&self, transport: &str) -> bool {
        let name = self.name.as_str();
        let aliased = !(self.exact && OURS.contains(&name))
            && ALIASES.iter().any(|(from, to)| from.contains(&name) && to.contains(&transport));
        !self.auxiliary && (aliased || name.eq_ignore_ascii_case(transport))
    }

    /// Whether it selects `transport` where it stands among those to use.
    fn asks_for(&self, transport: &str) -> bool {
        let is_rdma = !self.auxiliary && OTHER_RDMA.split(' ').any(|name| name == self.name);
        self.names(transport) || (is_rdma && transport == "rc_verbs")
    }
}

impl TransportList {
    /// Reads a list of transports. Names are checked by [`select`](Self::select), once the
    /// plugins are known.
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        Ok(Self { text: text.to_owned(), list: List::parse(text, Item::parse)? })
    }

    /// Applies the list to the transports that are `present` on this machine.
    ///
    /// Fails only if it leaves nothing to use.
    pub fn select(&self, present: &[&str]) -> Result<Selection, SettingError> {
        let known = || {
            let aliases = ALIASES.iter().flat_map(|(from, _)| *from);
            let of_ucx = OTHER_RDMA.split(' ').chain(UCX_ONLY.split(' '));
            present.iter().chain(OURS).chain(aliases).copied().chain(of_ucx)
        };
        let is_unknown = |item: &Item| !known().any(|name| name.eq_ignore_ascii_case(&item.name));
        let meant =
            |item: &Item| spelling::nearest(&item.name, known()).filter(|_| is_unknown(item));
        let absent: Vec<&Item> = (self.list.allowed.iter().flatten())
            .filter(|item| !item.auxiliary)
            .filter(|item| !present.iter().any(|transport| item.asks_for(transport)))
            .collect();

        let mut selection = Selection { list: self.list.clone(), note: None };
        if !self.list.is_all() && !present.iter().any(|transport| selection.allows(transport)) {
            let (cause, hint) = match absent.iter().find(|item| is_unknown(item)) {
                Some(Item { name, .. }) => (
                    format!(", since no transport is called {name}"),
                    spelling::hint(name, known()),
                ),
                None if absent.iter().any(|item| item.asks_for("rc_verbs")) => {
                    (", since no RDMA device is available".into(), String::new())
                }
                None => Default::default(),
            };
            let here = if present.is_empty() { "none".to_owned() } else { present.join(", ") };
            return Err(
                self.refuse(format!("no transport is left to use{cause} (present: {here}){hint}"))
            );
        }

        let spelt = |item: &Item| match meant(item) {
            Some(meant) => format!("{} (did you mean {meant}?)", item.name),
            None => item.name.clone(),
        };
        let mut remarks = Vec::new();
        if !absent.is_empty() {
            let names: Vec<String> = absent.into_iter().map(spelt).collect();
            remarks.push(format!("not present here: {}", names.join(", ")));
        }
        // To avoid what is not here is harmless, unless something that is here was meant.
        let typos = self.list.denied.iter().filter(|item| meant(item).is_some());
        remarks.extend(typos.map(|item| format!("no transport is called {}", spelt(item))));
        if !remarks.is_empty() {
            selection.note = Some(format!("UCX_TLS={}: {}", self.text, remarks.join("; ")));
        }
        Ok(selection)
    }

    fn refuse(&self, problem: String) -> SettingError {
        SettingError::Value {
            variable: general::TLS.declaration().name.to_owned(),
            value: self.text.clone(),
            origin: None,
            problem: ValueError::new(problem),
        }
    }
}

/// The transports that `UCX_TLS` leaves in use.
#[derive(Clone, Debug)]
pub struct Selection {
    list: List<Item>,
    note: Option<String>,
}

impl Selection {
    /// Whether the transport called `name` may be used.
    pub fn allows(&self, name: &str) -> bool {
        let List { allowed, denied } = &self.list;
        allowed.as_ref().is_none_or(|allowed| allowed.iter().any(|item| item.asks_for(name)))
            && !denied.iter().any(|item| item.names(name))
    }

    /// One line on the transports that were asked for but are not present, and on misspelt names.
    pub fn note(&self) -> Option<String> {
        self.note.clone()
    }
}
