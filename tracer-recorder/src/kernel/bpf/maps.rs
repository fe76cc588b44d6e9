//! Finds the descriptors of a loaded object's maps.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, anyhow};
use aya::Ebpf;
use aya::maps::{Map, MapData};

pub fn map_fd<'a>(ebpf: &'a Ebpf, name: &str) -> Result<BorrowedFd<'a>> {
    let data = map_data(ebpf, name).ok_or_else(|| anyhow!("the eBPF object has no map {name}"))?;
    Ok(data.fd().as_fd())
}

pub fn map_data<'a>(ebpf: &'a Ebpf, name: &str) -> Option<&'a MapData> {
    match ebpf.map(name)? {
        Map::Array(data)
        | Map::ArrayOfMaps(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::Unsupported(data) => Some(data),
        _ => None,
    }
}
