//! `perf_event_open` and its ioctls.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FORMAT_LOST, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::event::Encoding;
use super::{Event, pmu};
use crate::kernel::clock;

pub struct Counter(pub File);

pub enum Target {
    Cpu(u32),
    ThisThread,
    Thread(u32),
}

/// Returns `how` with the fields that identify the event filled in.
pub(super) fn attributes(
    event: &Event,
    encoding: Encoding,
    how: perf_event_attr,
) -> perf_event_attr {
    let Encoding { kind, config } = encoding;
    let mut attributes = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: kind,
        config: config[0],
        ..how
    };
    attributes.__bindgen_anon_3.config1 = config[1];
    attributes.__bindgen_anon_4.config2 = config[2];
    attributes.set_exclude_user((!event.user).into());
    attributes.set_exclude_kernel((!event.kernel).into());
    attributes
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Counter {
    pub fn open(attributes: &mut perf_event_attr, target: Target) -> io::Result<Self> {
        let (pid, cpu) = match target {
            Target::Cpu(cpu) => (-1, cpu as i32),
            Target::ThisThread => (0, -1),
            Target::Thread(tid) => (tid as i32, -1),
        };
        // SAFETY: `size` is that of the structure, and the call returns a new descriptor.
        unsafe {
            let fd =
                checked(perf_event_open(attributes, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()))?;
            Ok(Self(File::from_raw_fd(fd)))
        }
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the ioctl takes a perf descriptor and flags.
        checked(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Returns the id that the event's samples carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the ioctl writes eight bytes to `id`.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    pub fn share_ring_of(&self, other: &Self) -> io::Result<()> {
        // SAFETY: the ioctl takes two descriptors.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), other.0.as_raw_fd()) }).map(drop)
    }

    pub fn is_readable(&self) -> bool {
        (&self.0).read(&mut [0; 8]).is_ok_and(|len| len > 0)
    }

    /// Returns the event's count, and then the value that its `read_format` asks for, or 0.
    pub fn read(&self) -> io::Result<[u64; 2]> {
        let mut values = [0u64; 2];
        let _len = (&self.0).read(bytemuck::bytes_of_mut(&mut values))?;
        Ok(values)
    }
}

/// Returns whether the kernel lacks `PERF_FORMAT_LOST`, without which a loss at the end of a ring
/// would go unreported.
pub fn lacks_loss_counts() -> bool {
    refuses_read_format(PERF_FORMAT_LOST.into())
}

/// `perf_copy_attr` refuses an unknown format with EINVAL before the thread is looked up. The
/// thread asked for cannot exist, so no event is created, which would wait for an RCU grace period.
fn refuses_read_format(read_format: u64) -> bool {
    let size = size_of::<perf_event_attr>() as u32;
    let mut attributes = perf_event_attr { size, read_format, ..Default::default() };
    Counter::open(&mut attributes, Target::Thread(i32::MAX as u32))
        .is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Opens a counter of this thread's cycles on each type of core.
fn cycle_counters(period: u64) -> impl Iterator<Item = io::Result<Counter>> {
    Event::cycles().encodings(pmu::of_this_machine(), None).into_iter().map(move |encoding| {
        let mut attributes = attributes(&Event::cycles(), encoding, Default::default());
        attributes.__bindgen_anon_1.sample_period = period;
        Counter::open(&mut attributes, Target::ThisThread)
    })
}

/// Checks that cycles can be sampled.
pub fn hardware_counters() -> Result<()> {
    match cycle_counters(1 << 30).reduce(Result::or).transpose() {
        Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
            anyhow::bail!("this machine has no PMU that can sample")
        }
        opened => opened.map(drop).context("cannot open a cycle counter"),
    }
}

/// Measures this CPU's current speed, as a first estimate for converting cycles to time.
pub fn cycles_per_nano() -> Option<f64> {
    let counters: Vec<_> = cycle_counters(0).flatten().collect();
    // Only the counter on this CPU's PMU advances, so the largest one is taken.
    let read = || counters.iter().filter_map(|counter| Some(counter.read().ok()?[0])).max();
    let start = clock::thread_cpu();
    let before = read()?;
    while clock::thread_cpu() - start < 1_000_000 {}
    let cycles = read()?.checked_sub(before).filter(|&cycles| cycles > 0)?;
    Some(cycles as f64 / (clock::thread_cpu() - start) as f64)
}

/// A format bit that no kernel knows takes the place of `PERF_FORMAT_LOST` on an old kernel.
#[test]
fn only_an_unknown_read_format_counts_as_refused() {
    assert!(!lacks_loss_counts());
    let size = size_of::<perf_event_attr>() as u32;
    let mut attributes = perf_event_attr { size, read_format: 1 << 63, ..Default::default() };
    let error = Counter::open(&mut attributes, Target::ThisThread).err().unwrap();
    // A host that denies perf events altogether must not be taken for an old one.
    let is_denied = matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS));
    assert_eq!(refuses_read_format(1 << 63), !is_denied, "{error}");
}
