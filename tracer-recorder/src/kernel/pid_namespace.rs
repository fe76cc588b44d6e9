//! The recorder's PID namespace, which bounds the tasks that it can record.

use std::os::unix::fs::MetadataExt;

/// `PROC_PID_INIT_INO`: the inode of the host's PID namespace, which holds every process.
const HOST_NAMESPACE: u64 = 0xefff_fffc;

/// Returns whether the recorder is in the host's PID namespace.
pub fn sees_all_processes() -> bool {
    std::fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == HOST_NAMESPACE)
}
