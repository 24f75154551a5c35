//! Settings that may make UCX faster. Each line tries those of its path, and keeps the best.

/// Assignments without their `UCX_`, separated by spaces.
pub type Settings = &'static str;

pub const SHM: &[Settings] = &[
    "RNDV_THRESH=inf",
    "RNDV_THRESH=inf MM_SEG_SIZE=32k",
    "RNDV_SCHEME=put_zcopy",
    "ZCOPY_THRESH=inf",
    "TLS=mm",
    "TLS=mm RNDV_SCHEME=rkey_ptr RNDV_THRESH=16k",
    "MM_FIFO_SIZE=1024 MM_FIFO_ELEM_SIZE=64",
];

pub const TCP: &[Settings] = &[
    "RNDV_SCHEME=put_zcopy",
    "TCP_TX_SEG_SIZE=1m TCP_RX_SEG_SIZE=1m",
    "TCP_TX_SEG_SIZE=1m TCP_RX_SEG_SIZE=1m RNDV_THRESH=inf",
    "TCP_TX_SEG_SIZE=1m TCP_RX_SEG_SIZE=1m RNDV_SCHEME=put_ppln",
    "TCP_NODELAY=n",
];

pub const IPC: &[Settings] =
    &["RNDV_SCHEME=get_zcopy RNDV_THRESH=1", "RNDV_SCHEME=put_zcopy", "TLS=sm,cuda_copy"];

pub const STAGED: &[Settings] = &[
    "RNDV_SCHEME=put_ppln RNDV_FRAG_MEM_TYPES=host RNDV_FRAG_SIZE=host:4m",
    "RNDV_SCHEME=get_ppln RNDV_FRAG_MEM_TYPES=host RNDV_FRAG_SIZE=host:4m",
    "MM_SEG_SIZE=512k",
];

/// Each variable's name and value.
pub fn variables(settings: &str) -> impl Iterator<Item = (String, &str)> {
    let assignments = settings.split_whitespace().filter_map(|setting| setting.split_once('='));
    assignments.map(|(name, value)| (format!("UCX_{name}"), value))
}
