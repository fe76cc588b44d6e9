//! Reads I/O cgroups and their limits. All but [`Task::io_cgroup`] needs the setting `read_kernel`.

use aya_ebpf::btf_maps::{LruHashMap, PerCpuArray};
use aya_ebpf::macros::btf_map;
use tracer_common::disks::{DiskCgroup, DiskLimit};
use tracer_common::records::MAX_CGROUP_PATH;

use super::{Bio, Task, read_at, setting};

/// The I/O cgroups that have had a thread of the scope.
#[btf_map]
static IO_IN_SCOPE: LruHashMap<u32, u32, 4096> = LruHashMap::new();

/// When the recorder was last sent the path of each I/O cgroup.
#[btf_map]
static IO_NAMED_AT: LruHashMap<u32, u64, 4096> = LruHashMap::new();

#[btf_map]
static IO_WALKS: PerCpuArray<IoWalk, 1> = PerCpuArray::new();

macro_rules! limit {
    ($($name:tt)+) => {
        setting!(disks.limits.$($name)+)
    };
}

/// The scratch buffer for going up from an I/O cgroup, to name it or to find its limit.
#[repr(C)]
pub struct IoWalk {
    pub named: DiskCgroup,
    /// The path has spare space for one more name, which is at most 255 bytes.
    pub path: [u8; MAX_CGROUP_PATH + 256],
    pub path_len: usize,
    pub path_node: u64,
    pub limit: DiskLimit,
    /// The [`Limits`] to look at next, or 0.
    pub next: u64,
    /// The [`IoCgroup`] whose limit is the tightest so far, and the nanoseconds that a bio takes of it.
    pub holder: u64,
    pub cost: u64,
}

#[inline(always)]
pub fn io_walk() -> Option<&'static mut IoWalk> {
    // SAFETY: only the program for new bios uses it, and the kernel never nests a program in itself.
    IO_WALKS.get_ptr_mut(0).map(|walk| unsafe { &mut *walk })
}

#[inline(always)]
pub fn is_io_in_scope(cgroup: u32) -> bool {
    IO_IN_SCOPE.get_ptr(cgroup).is_some()
}

#[inline(always)]
pub fn set_io_in_scope(cgroup: u32) {
    if !is_io_in_scope(cgroup) {
        let _ = IO_IN_SCOPE.insert(cgroup, cgroup, 0);
    }
}

#[inline(always)]
pub fn io_named_at(cgroup: u32) -> Option<u64> {
    // SAFETY: the entry outlives the program's run.
    IO_NAMED_AT.get_ptr(cgroup).map(|ts| unsafe { *ts })
}

#[inline(always)]
pub fn set_io_named_at(cgroup: u32, ts: u64) {
    let _ = IO_NAMED_AT.insert(cgroup, ts, 0);
}

/// A `blkcg`, which begins with its `cgroup_subsys_state`.
#[derive(Clone, Copy)]
pub struct IoCgroup(pub u64);

impl IoCgroup {
    #[inline(always)]
    fn of_group(group: u64) -> Self {
        Self(read_at(group, setting!(disks.cgroups.group_cgroup)))
    }

    #[inline(always)]
    pub fn id(self) -> u32 {
        read_at::<u64>(self.0, setting!(disks.cgroups.css_serial)) as u32
    }

    /// Returns the address of its `kernfs_node`.
    #[inline(always)]
    pub fn node(self) -> u64 {
        read_at(read_at(self.0, setting!(layout.css_cgroup)), setting!(layout.cgroup_kn))
    }
}

impl Bio {
    #[inline(always)]
    fn group(self) -> u64 {
        read_at(self.0.address(), setting!(disks.cgroups.bio_group))
    }

    #[inline(always)]
    pub fn io_cgroup(self) -> IoCgroup {
        IoCgroup::of_group(self.group())
    }

    /// Works like `io_cgroup().id()`, with direct loads.
    #[inline(always)]
    pub fn io_cgroup_id(self) -> u32 {
        let group = self.0.follow(setting!(disks.cgroups.bio_group));
        let cgroup = group.follow(setting!(disks.cgroups.group_cgroup));
        cgroup.get::<u64>(setting!(disks.cgroups.css_serial)) as u32
    }

    /// Returns the limits of the bio's cgroup, if the bio is for the device of `throttle`.
    #[inline(always)]
    pub fn limits(self, throttle: IoThrottle) -> Option<Limits> {
        const MAX_POLICIES: u32 = 8;
        let policies = self.group().wrapping_add(limit!(group_policies).into());
        // The policy's index has no symbol, so its data is recognised by what it points to.
        let used = (0..MAX_POLICIES).take_while(|&index| index < limit!(policy_count));
        used.map(|index| Limits(read_at(policies, 8 * index)))
            .find(|it| read_at::<u64>(it.0, limit!(limits_throttle)) == throttle.0)
    }
}

impl Task {
    #[inline(always)]
    pub fn io_cgroup(self) -> u32 {
        let cgroup = self.cgroups().follow(setting!(disks.cgroups.set_io));
        cgroup.get::<u64>(setting!(disks.cgroups.css_serial)) as u32
    }

    /// Returns the throttle whose bios this kernel thread is releasing, in
    /// `blk_throtl_dispatch_work_fn`.
    #[inline(always)]
    pub fn releases_for(self) -> Option<IoThrottle> {
        if limit!(is_known) == 0 || !self.is_worker() {
            return None;
        }
        let worker =
            read_at(read_at(self.0.address(), limit!(task_kthread)), limit!(kthread_worker));
        let work: u64 = read_at(worker, limit!(worker_work));
        let throttle = IoThrottle(work.wrapping_sub(limit!(throttle_work).into()));
        let is_one = read_at::<u64>(throttle.queue(), limit!(queue_throttle)) == throttle.0;
        is_one.then_some(throttle)
    }
}

/// A `throtl_data`, which holds back the bios of one device.
#[derive(Clone, Copy)]
pub struct IoThrottle(u64);

impl IoThrottle {
    #[inline(always)]
    fn queue(self) -> u64 {
        read_at(self.0, limit!(throttle_queue))
    }

    /// Returns the number by which [`DiskLimit`] names its device.
    #[inline(always)]
    pub fn device(self) -> u32 {
        read_at::<u32>(self.queue(), setting!(disks.requests.queue_id)).wrapping_add(1)
    }
}

/// A `throtl_grp`: the limits of one cgroup on one device.
#[derive(Clone, Copy)]
pub struct Limits(pub u64);

impl Limits {
    #[inline(always)]
    pub fn bps(self, is_write: bool) -> u64 {
        read_at(self.0, if is_write { limit!(limits_bps[1]) } else { limit!(limits_bps[0]) })
    }

    #[inline(always)]
    pub fn iops(self, is_write: bool) -> u32 {
        read_at(self.0, if is_write { limit!(limits_iops[1]) } else { limit!(limits_iops[0]) })
    }

    #[inline(always)]
    pub fn cgroup(self) -> IoCgroup {
        IoCgroup::of_group(read_at(self.0, limit!(limits_group)))
    }

    /// Returns the limits that a bio must pass next. On cgroup v1 there are none.
    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let line: u64 = read_at(self.0, limit!(limits_parent_line));
        let throttle: u64 = read_at(self.0, limit!(limits_throttle));
        let is_last = line == 0 || line == throttle.wrapping_add(limit!(throttle_line).into());
        (!is_last).then(|| Self(line.wrapping_sub(limit!(limits_line).into())))
    }
}
