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

/// Names that job scripts written for UCX may hold, with no counterpart here.
const UCX_ONLY: &str = "ud ud_v ud_x ud_verbs ud_mlx5 dc dc_x dc_mlx5 rc_x rc_mlx5 rc_gda gga \
    gga_mlx5 srd efa gdr_copy rocm_gdr knem xpmem sockcm rdmacm cm ugni ugni_smsg ugni_udt \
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
}

impl TransportList {
    /// Reads a list of transports. Names are checked by [`select`](Self::select), once the
    /// plugins are known.
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        Ok(Self { text: text.to_owned(), list: List::parse(text, Item::parse)? })
    }

    /// Applies the list to the transports that are `present` on this machine.
    ///
    /// Fails if it holds a name that neither UCX nor any plugin knows, or leaves nothing to use.
    pub fn select(&self, present: &[&str]) -> Result<Selection, SettingError> {
        let known = || {
            let aliases = ALIASES.iter().flat_map(|(from, _)| *from);
            present.iter().chain(OURS).chain(aliases).copied().chain(UCX_ONLY.split(' '))
        };
        let here = if present.is_empty() { "none".to_owned() } else { present.join(", ") };
        for Item { name, .. } in &self.list.items {
            if !known().any(|known| known.eq_ignore_ascii_case(name)) {
                let hint = spelling::hint(name, known());
                return Err(
                    self.refuse(format!("no transport is called {name} (present: {here}){hint}"))
                );
            }
        }

        let absent: Vec<&Item> = (self.list.items.iter())
            .filter(|item| !self.list.denies && !item.auxiliary)
            .filter(|item| !present.iter().any(|transport| item.names(transport)))
            .collect();
        let mut selection = Selection { list: self.list.clone(), note: None };
        if !self.list.is_all() && !present.iter().any(|transport| selection.allows(transport)) {
            let cause = match absent.iter().any(|item| item.names("rc_verbs")) {
                true => ", since no RDMA device is available",
                false => "",
            };
            return Err(
                self.refuse(format!("no transport is left to use{cause} (present: {here})"))
            );
        }
        if !absent.is_empty() {
            let names: Vec<&str> = absent.iter().map(|item| item.name.as_str()).collect();
            let names = names.join(", ");
            selection.note = Some(format!("UCX_TLS={}: not present here: {names}", self.text));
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
        self.list.allows(|item| item.names(name))
    }

    /// One line on the transports that were asked for but are not present, if there are any.
    pub fn note(&self) -> Option<String> {
        self.note.clone()
    }
}
