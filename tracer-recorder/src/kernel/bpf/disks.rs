//! Finds the offsets that the eBPF programs for disks need.

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use tracer_common::disks::{DiskLayout, IoCgroupLayout, LimitLayout, RequestLayout};

use super::btf::Types;
use super::layout::controller_offset;

/// Cgroups and limits are left out unless the programs may `read_kernel`.
pub fn layout(types: &Types, read_kernel: bool) -> DiskLayout {
    fn or_zeros<T: Zeroable>(wanted: bool, found: Result<T>) -> T {
        let found = found.inspect_err(|error| log::debug!("{error}")).ok();
        found.filter(|_| wanted).unwrap_or_else(T::zeroed)
    }
    let requests = or_zeros(true, requests(types));
    let cgroups = or_zeros(read_kernel && requests.is_known != 0, cgroups(types));
    DiskLayout { requests, cgroups, limits: or_zeros(cgroups.is_known != 0, limits(types)) }
}

fn found<T>(name: &str, value: Option<T>) -> Result<T> {
    value.with_context(|| format!("this kernel has no {name}"))
}

fn requests(types: &Types) -> Result<RequestLayout> {
    let at = |path| found(path, types.offset(path));
    Ok(RequestLayout {
        is_known: 1,
        request_queue: at("request.q")?,
        request_bio: at("request.bio")?,
        request_flags: at("request.cmd_flags")?,
        request_bytes: at("request.__data_len")?,
        request_start: at("request.start_time_ns")?,
        queue_id: at("request_queue.id")?,
        queue_disk: at("request_queue.disk")?,
        disk_name: at("gendisk.disk_name")?,
        bio_device: at("bio.bi_bdev")?,
        bio_flags: at("bio.bi_opf")?,
        bio_bytes: at("bio.bi_iter.bi_size")?,
        bio_index: at("bio.bi_iter.bi_idx")?,
        bio_vectors: at("bio.bi_io_vec")?,
        bio_private: at("bio.bi_private")?,
        device_queue: at("block_device.bd_queue")?,
        vector_size: found("bio_vec", types.size("bio_vec"))?,
        vector_page: at("bio_vec.bv_page")?,
        page_head: at("page.compound_head").or_else(|_| at("page.compound_info"))?,
        page_mapping: at("folio.mapping")?,
        metadata_flag: 1 << found("REQ_META", types.enum_value("req_flag_bits", "__REQ_META"))?,
        mapping_inode: at("address_space.host")?,
        inode_mode: at("inode.i_mode")?,
        _pad: 0,
    })
}

fn cgroups(types: &Types) -> Result<IoCgroupLayout> {
    let at = |path| found(path, types.offset(path));
    found("blkcg that begins with its state", types.offset("blkcg.css").filter(|&it| it == 0))?;
    Ok(IoCgroupLayout {
        is_known: 1,
        set_io: found("io controller", controller_offset(types, "io"))?,
        css_serial: at("cgroup_subsys_state.serial_nr")?,
        bio_group: at("bio.bi_blkg")?,
        group_cgroup: at("blkcg_gq.blkcg")?,
        _pad: 0,
    })
}

fn limits(types: &Types) -> Result<LimitLayout> {
    let at = |path| found(path, types.offset(path));
    // A kernel that also has `io.low` keeps that before each `io.max`.
    let indices = if at("throtl_grp.bps_conf").is_ok() { [1, 3] } else { [0, 1] };
    let pair = |path, size: u32| at(path).map(|first| indices.map(|index| first + index * size));
    Ok(LimitLayout {
        is_known: 1,
        task_kthread: at("task_struct.worker_private")?,
        kthread_worker: at("kthread.data")?,
        worker_work: at("worker.current_work")?,
        queue_throttle: at("request_queue.td")?,
        throttle_work: at("throtl_data.dispatch_work")?,
        throttle_queue: at("throtl_data.queue")?,
        throttle_line: at("throtl_data.service_queue")?,
        group_policies: at("blkcg_gq.pd")?,
        policy_count: found("blkcg_gq.pd", types.array_len("blkcg_gq.pd"))? as u32,
        limits_group: at("throtl_grp.pd.blkg")?,
        limits_throttle: at("throtl_grp.td")?,
        limits_line: at("throtl_grp.service_queue")?,
        limits_parent_line: at("throtl_grp.service_queue.parent_sq")?,
        limits_bps: pair("throtl_grp.bps", 8)?,
        limits_iops: pair("throtl_grp.iops", 4)?,
    })
}
