//! The limits of the simulated card, a ConnectX-7, and how it reports them.

use crate::abi::*;
use crate::hosts::Port;
use crate::shared::process::{MAX_QUEUE_PAIRS, MAX_REGIONS};

pub(crate) const MAX_WR: u32 = 32768;
pub(crate) const MAX_SGE: u32 = 30;
pub(crate) const MAX_INLINE: u32 = 828;
pub(crate) const MAX_CQE: u32 = (1 << 22) - 1;
pub(crate) const MAX_RD_ATOMIC: u8 = 16;
pub(crate) const MAX_MESSAGE: u32 = 1 << 30;
pub(crate) const COMPLETION_VECTORS: i32 = 8;

pub(crate) fn device_attributes(port: Port) -> ibv_device_attr {
    let srq = |limit| if port.has_srq() { limit } else { 0 };
    ibv_device_attr {
        fw_ver: c_text("28.0.0"),
        node_guid: port.guid().to_be(),
        sys_image_guid: port.guid().to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        vendor_id: 0x02c9,
        vendor_part_id: 4129,
        max_qp: MAX_QUEUE_PAIRS as u32,
        max_qp_wr: MAX_WR,
        max_sge: MAX_SGE,
        max_sge_rd: MAX_SGE,
        max_cq: 1 << 24,
        max_cqe: MAX_CQE,
        max_mr: MAX_REGIONS as u32,
        max_pd: 1 << 23,
        max_qp_rd_atom: MAX_RD_ATOMIC.into(),
        max_res_rd_atom: u32::from(MAX_RD_ATOMIC) * MAX_QUEUE_PAIRS as u32,
        max_qp_init_rd_atom: MAX_RD_ATOMIC.into(),
        atomic_cap: IBV_ATOMIC_HCA,
        max_srq: srq(MAX_QUEUE_PAIRS as u32),
        max_srq_wr: srq(MAX_WR - 1),
        max_srq_sge: srq(MAX_SGE),
        max_pkeys: port.pkeys().len() as u16,
        local_ca_ack_delay: 16,
        phys_port_cnt: 1,
        ..Default::default()
    }
}

pub(crate) fn port_attributes(port: Port) -> compat_ibv_port_attr {
    let (four_lanes, edr, ndr, polling, link_up) = (2, 32, 128, 2, 5);
    let down = port.state.down.is_set();
    compat_ibv_port_attr {
        state: if down { IBV_PORT_DOWN } else { IBV_PORT_ACTIVE },
        max_mtu: IBV_MTU_4096,
        active_mtu: port.active_mtu(),
        gid_tbl_len: if port.is_roce() { Port::GID_TABLE.into() } else { 2 },
        max_msg_sz: MAX_MESSAGE,
        pkey_tbl_len: port.pkeys().len() as u16,
        lid: port.lid(),
        active_width: four_lanes,
        active_speed: if port.is_management() { edr } else { ndr },
        phys_state: if down { polling } else { link_up },
        link_layer: if port.is_roce() {
            IBV_LINK_LAYER_ETHERNET
        } else {
            IBV_LINK_LAYER_INFINIBAND
        },
        flags: if port.requires_grh() { IBV_QPF_GRH_REQUIRED } else { 0 },
        ..Default::default()
    }
}

/// A short text in a C array.
pub(crate) fn c_text<const N: usize>(text: &str) -> [u8; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
    array
}
