//! Attaches the eBPF program to instructions of a file, in every process that maps it now or later.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use crate::kernel::bpf::sys;
use crate::kernel::{ProbeSite, perf};

/// Closing a link sleeps for an RCU grace period. Links that are closed at the same time share one,
/// so up to this many threads close them.
const CLOSING_THREADS: usize = 64;

#[derive(Default)]
pub struct Links(Vec<OwnedFd>);

impl FromIterator<Self> for Links {
    fn from_iter<T: IntoIterator<Item = Self>>(all: T) -> Self {
        Self(all.into_iter().flat_map(|mut links| std::mem::take(&mut links.0)).collect())
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        let share = self.0.len().div_ceil(CLOSING_THREADS);
        std::thread::scope(|scope| {
            while self.0.len() > share {
                let links = self.0.split_off(self.0.len() - share);
                let thread = std::thread::Builder::new().stack_size(64 << 10);
                // If the thread cannot be started, the links are dropped here.
                let _ = thread.spawn_scoped(scope, || drop(links));
            }
            self.0.clear();
        });
    }
}

pub struct Linker {
    program: OwnedFd,
    /// The kernel has `uprobe_multi` links, which take any number of sites. Otherwise each site
    /// needs a perf event.
    pub multi: bool,
    /// Any online CPU. A perf event needs one, though its program runs on all CPUs.
    cpu: u32,
}

impl Linker {
    pub fn new(program: OwnedFd, cpu: u32) -> Self {
        // `bpf_uprobe_multi_link_attach` refuses a directory with EBADF. Kernels without such links
        // return EINVAL.
        let refusal = sys::link_uprobes(program.as_fd(), c"/", &[[0; 3]], false).err();
        let multi = refusal.and_then(|error| error.raw_os_error()) == Some(libc::EBADF);
        Self { program, multi, cpu }
    }

    /// Attaches all of the sites, or none.
    pub fn link(&self, file: &File, sites: &[ProbeSite]) -> io::Result<Links> {
        // The file is named by its descriptor, so that the probes go into the same file that was
        // decoded.
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let program = self.program.as_fd();
        let mut links = Links::default();
        for on_return in [true, false] {
            let sites = sites.iter().filter(|site| site.on_return() == on_return);
            let sites: Vec<_> = sites
                .map(|site| [site.offset, site.semaphore, bytemuck::cast(site.cookie)])
                .collect();
            if !self.multi {
                for [offset, semaphore, cookie] in sites {
                    let event = perf::uprobe(&path, offset, semaphore, on_return, self.cpu)?;
                    links.0.push(sys::link_perf_event(program, event.0.as_fd(), cookie)?);
                }
            } else if !sites.is_empty() {
                links.0.push(sys::link_uprobes(program, &path, &sites, on_return)?);
            }
        }
        Ok(links)
    }
}
