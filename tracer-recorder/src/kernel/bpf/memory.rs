//! Finds the kernel's fields for memory stalls and stolen time. A kernel may lack any of them.

use tracer_common::memory::MemoryLayout;
use tracer_common::settings::ABSENT;

use super::btf::Types;
use super::layout::controller_offset;

pub fn layout(types: &Types) -> MemoryLayout {
    let at = |path: &str| types.offset(path).unwrap_or(ABSENT);
    let flag = |name: &str| types.enum_value("pageflags", name).unwrap_or(ABSENT);
    // The second is only updated at each tick.
    let steal = types.offset("rq.prev_steal_time_rq").or(types.offset("rq.prev_steal_time"));
    let finds_run_queue = ![at("task_struct.se.cfs_rq"), at("cfs_rq.rq")].contains(&ABSENT);
    // `pause` has been the last argument but one in every release.
    let pause = types.tracepoint_arguments("balance_dirty_pages").and_then(|it| it.checked_sub(2));
    let mut it = MemoryLayout {
        rq_steal: steal.filter(|_| finds_run_queue).unwrap_or(ABSENT),
        task_in_memstall_bit: types.bit_offset("task_struct.in_memstall").unwrap_or(ABSENT),
        css_set_memory: controller_offset(types, "memory").unwrap_or(ABSENT),
        css_parent: at("cgroup_subsys_state.parent"),
        memcg_usage: at("mem_cgroup.memory.usage"),
        memcg_peak: at("mem_cgroup.memory.watermark"),
        memcg_max: at("mem_cgroup.memory.max"),
        memcg_high: at("mem_cgroup.memory.high"),
        bio_operation: at("bio.bi_opf"),
        bio_bytes: at("bio.bi_iter.bi_size"),
        bio_vectors: at("bio.bi_io_vec"),
        vector_page: at("bio_vec.bv_page"),
        folio_flags: at("folio.flags"),
        folio_mapping: at("folio.mapping"),
        folio_index: at("folio.index"),
        swap_backed_flag: flag("PG_swapbacked"),
        up_to_date_flag: flag("PG_uptodate"),
        page_shift: rustix::param::page_size().ilog2(),
        mapping_inode: at("address_space.host"),
        mapping_root: at("address_space.i_pages.xa_head"),
        node_shift: at("xa_node.shift"),
        node_count: at("xa_node.count"),
        node_values: at("xa_node.nr_values"),
        node_slots: at("xa_node.slots"),
        dirty_pause: pause.map_or(ABSENT, |index| 8 * index as u32),
        _pad: 0,
    };
    let cgroups = [it.css_parent, it.memcg_usage, it.memcg_peak, it.memcg_max, it.memcg_high];
    if cgroups.contains(&ABSENT) || at("mem_cgroup.css") != 0 {
        it.css_set_memory = ABSENT;
    }
    let bios = [it.bio_bytes, it.bio_vectors, it.vector_page, it.mapping_inode, it.mapping_root];
    let folios =
        [it.folio_flags, it.folio_mapping, it.folio_index, it.swap_backed_flag, it.up_to_date_flag];
    let nodes = [it.node_shift, it.node_count, it.node_values, it.node_slots];
    if [&bios[..], &folios, &nodes].concat().contains(&ABSENT)
        || types.array_len("xa_node.slots") != Some(64)
    {
        it.bio_operation = ABSENT;
    }
    it
}
