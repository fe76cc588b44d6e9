//! Turns a tracepoint's entry into JSON.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::LazyLock;

use serde_json::Value;
use tracer_format::mask::Argv;
use tracer_format::text::until_nul;

use crate::model::calls::shown;
use crate::records::{Content, Field, Place, TracepointFormat};

/// The kernel's addresses. Larger values are small negative numbers.
const KERNEL: Range<u64> = 0xff00 << 48..0xffff_ffff_ff00_0000;

/// Returns an object with the fields in the kernel's order. One that lies beyond what was copied of the
/// entry is null.
pub fn to_json(format: &TracepointFormat, entry: &[u8], argv: Argv) -> String {
    let member = |field: &Field| {
        let value = value(field, entry, argv).unwrap_or_default();
        format!("{}:{value}", Value::from(&*field.name))
    };
    format!("{{{}}}", Vec::from_iter(format.fields.iter().map(member)).join(","))
}

fn value(field: &Field, entry: &[u8], argv: Argv) -> Option<Value> {
    let mut bytes = entry.get(field.offset..)?.get(..field.size)?;
    let mut is_cut = false;
    if let Place::Located { origin } = field.place {
        let word = unsigned(bytes) as u32 as usize;
        let (rest, len) = (entry.get(origin + (word & 0xffff)..)?, word >> 16);
        is_cut = rest.len() < len;
        bytes = &rest[..len.min(rest.len())];
    }
    let integer = |bytes: &[u8]| {
        let unused = 64 - 8 * bytes.len() as u32;
        let value = unsigned(bytes);
        match field.signed {
            true => Value::from((value << unused) as i64 >> unused),
            false => alias(value).unwrap_or(value.into()),
        }
    };
    Some(match field.content {
        Content::Text => shown(until_nul(bytes), is_cut, argv).into(),
        _ if is_cut => return None,
        Content::Integer => integer(bytes),
        Content::Pointer => {
            alias(unsigned(bytes)).unwrap_or_else(|| format!("{:#x}", unsigned(bytes)).into())
        }
        Content::Integers(width) => bytes.chunks_exact(width).map(integer).collect(),
        Content::Bytes => address(&field.name, bytes)
            .map_or_else(|| hex::encode(bytes), |it| it.to_string())
            .into(),
    })
}

/// Hides a kernel address, which would undo the kernel's address randomisation for whoever reads the
/// trace. Within a recording, equal addresses get equal aliases.
fn alias(value: u64) -> Option<Value> {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KERNEL.contains(&value).then(|| format!("kernel-{:016x}", HASHER.hash_one(value)).into())
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The network's tracepoints keep IP addresses as bytes, in fields such as `saddr` and `daddr_v6`.
fn address(name: &str, bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from);
    let v6 = <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from);
    v4.or(v6).filter(|_| name.starts_with("saddr") || name.starts_with("daddr"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: made_up\nID: 7\nformat:
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:short adj;\toffset:8;\tsize:2;\tsigned:1;
\tfield:__u16 port;\toffset:10;\tsize:2;\tsigned:0;
\tfield:__u8 saddr[4];\toffset:12;\tsize:4;\tsigned:0;
\tfield:const void * skaddr;\toffset:16;\tsize:8;\tsigned:0;
\tfield:char comm[TASK_COMM_LEN];\toffset:24;\tsize:4;\tsigned:0;
\tfield:u16 pair[2];\toffset:28;\tsize:4;\tsigned:0;
\tfield:__data_loc u8[] raw;\toffset:32;\tsize:4;\tsigned:0;
\tfield:__rel_loc char[] url;\toffset:36;\tsize:4;\tsigned:0;

print fmt: \"field:%d\", REC->adj\n";
    const URL: &[u8] = b"pg://app:hunter2x@db\0";

    fn entry() -> Vec<u8> {
        let located = [40, 0, 2, 0, 2, 0, URL.len() as u8, 0];
        let head = [0, 0, 0, 0, 9, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff, 10, 0, 0, 1];
        [&head[..], &0xab00_u64.to_le_bytes(), b"a\"\0x", &[1, 0, 2, 0], &located, &[1, 255], URL]
            .concat()
    }

    #[test]
    fn every_kind_of_field_is_read_and_secrets_are_masked() {
        let format = TracepointFormat::parse("made:up", FORMAT).unwrap();
        let cookie = format.cookie(3);
        assert_eq!((format.id, cookie.size, cookie.locator, cookie.origin), (7, 40, 36, 40));
        assert_eq!(
            to_json(&format, &entry(), Argv::Masked),
            r#"{"adj":-2,"port":65535,"saddr":"10.0.0.1","skaddr":"0xab00","comm":"a\"","pair":[1,2],"raw":"01ff","url":"pg://app:***@db"}"#
        );
        assert!(to_json(&format, &entry(), Argv::Full).contains("hunter2x"));
    }

    #[test]
    fn an_entry_that_is_cut_anywhere_is_still_json_and_shows_no_secret() {
        let (format, entry) = (TracepointFormat::parse("made:up", FORMAT).unwrap(), entry());
        for len in 0..entry.len() {
            let text = to_json(&format, &entry[..len], Argv::Masked);
            let fields: Value = serde_json::from_str(&text).unwrap();
            assert_eq!(fields["adj"].is_null(), len < 10);
            assert!(!text.contains("hunter"), "{text}");
        }
    }
}
