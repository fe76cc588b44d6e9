//! The sentence that names what the threads of a cause waited on.

use tracer_analysis::explain::{ObjectKind, WaitObject};

/// Returns a sentence such as ` The wait was for the lock ledger.`, or nothing.
pub fn sentence(objects: &[WaitObject]) -> String {
    let phrases = Vec::from_iter(objects.iter().map(phrase)).join(", and then for ");
    match objects.len() {
        0 => String::new(),
        1 => format!(" The wait was for {phrases}."),
        _ => format!(" The waits were for {phrases}."),
    }
}

fn phrase(WaitObject { kind, name, holder }: &WaitObject) -> String {
    let object = match kind {
        ObjectKind::Lock if name.starts_with("lock in ") => format!("a {name}"),
        ObjectKind::Lock => format!("the lock {name}"),
        ObjectKind::LockOnFile => format!("a lock on {name}"),
        ObjectKind::File => name.to_string(),
        ObjectKind::Peer => format!("a socket to {name}"),
    };
    match holder {
        Some(holder) => format!("{object}, which {holder} still held"),
        None => object,
    }
}
