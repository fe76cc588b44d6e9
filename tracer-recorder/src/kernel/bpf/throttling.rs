//! Works out how the running kernel throttles cgroups, from the fields that it has.

use anyhow::{Context, Result};
use tracer_common::settings::ABSENT;
use tracer_common::throttling::{ThrottleSettings, style};

use super::btf::Types;

/// The style is [`style::UNSEEN`] unless throttling is `wanted` and the kernel has every field that
/// is needed.
pub fn settings(types: &Types, wanted: bool) -> ThrottleSettings {
    let found = wanted.then(|| find(types).inspect_err(|error| log::debug!("{error}")).ok());
    found.flatten().unwrap_or_else(bytemuck::Zeroable::zeroed)
}

fn find(types: &Types) -> Result<ThrottleSettings> {
    let bits =
        |path: &str| types.bit_offset(path).with_context(|| format!("this kernel has no {path}"));
    let at = |path: &str| bits(path).map(|bits| bits / 8);
    let parked = at("task_struct.throttled");
    let clock_since = at("cfs_rq.throttled_clock_self");
    let style = match (&clock_since, &parked) {
        (Err(_), _) => style::UNTIMED_QUEUES,
        (Ok(_), Err(_)) => style::QUEUES,
        (Ok(_), Ok(_)) => style::TASKS,
    };
    Ok(ThrottleSettings {
        style,
        queue_throttle_count: at("cfs_rq.throttle_count")?,
        task_entity: at("task_struct.se")?,
        task_parked: parked.unwrap_or(ABSENT),
        entity_parent: at("sched_entity.parent")?,
        entity_queue: at("sched_entity.cfs_rq")?,
        queue_group: at("cfs_rq.tg")?,
        queue_throttled_total: at(match style {
            style::UNTIMED_QUEUES => "cfs_rq.throttled_clock_pelt_time",
            _ => "cfs_rq.throttled_clock_self_time",
        })?,
        queue_clock_since: clock_since.unwrap_or(ABSENT),
        queue_throttled_bit: bits("cfs_rq.throttled")?,
        queue_throttled_since: at("cfs_rq.throttled_clock")?,
        queue_runtime: at("cfs_rq.runtime_remaining")?,
        queue_list_node: at("cfs_rq.throttled_list")?,
        rq_cpu: at("rq.cpu")?,
        group_serial: at("task_group.css.serial_nr")?,
        group_cgroup: at("task_group.css.cgroup")?,
        group_queues: if style == style::TASKS { ABSENT } else { at("task_group.cfs_rq")? },
        group_throttled_list: at("task_group.cfs_bandwidth.throttled_cfs_rq")?,
        group_period: at("task_group.cfs_bandwidth.period")?,
        group_period_timer: at("task_group.cfs_bandwidth.period_timer")?,
        group_slack_timer: at("task_group.cfs_bandwidth.slack_timer")?,
        timer_function: at("hrtimer.function")?,
    })
}
