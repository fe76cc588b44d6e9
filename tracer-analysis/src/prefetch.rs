//! Runs a long iterator on another thread, a few batches ahead of its consumer.

use std::thread::{Builder, Scope};

use anyhow::Result;

const BATCH_LEN: usize = if cfg!(test) { 3 } else { 1 << 10 };
const MAX_QUEUED_BATCHES: usize = 16;

/// Returns the items of the iterator that `make` creates. The thread ends when the result is
/// dropped.
pub fn prefetch<'scope, T: Send + 'scope, I: Iterator<Item = Result<T>>>(
    scope: &'scope Scope<'scope, '_>,
    make: impl FnOnce() -> Result<I> + Send + 'scope,
) -> Result<impl Iterator<Item = Result<T>>> {
    let (sender, receiver) = crossbeam_channel::bounded(MAX_QUEUED_BATCHES);
    let work = move || {
        let send_all = || {
            let mut items = make()?;
            loop {
                let mut batch = Vec::with_capacity(BATCH_LEN);
                items.by_ref().take(BATCH_LEN).try_for_each(|it| it.map(|it| batch.push(it)))?;
                let is_last = batch.len() < BATCH_LEN;
                if sender.send(Ok(batch)).is_err() || is_last {
                    return Ok(());
                }
            }
        };
        let _ = send_all().map_err(|error| sender.send(Err(error)));
    };
    Builder::new().name("tracer-ahead".into()).spawn_scoped(scope, work)?;
    let mut batch = Vec::new().into_iter();
    Ok(std::iter::from_fn(move || {
        while batch.len() == 0 {
            match receiver.recv().ok()? {
                Ok(next) => batch = next.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        batch.next().map(Ok)
    }))
}
