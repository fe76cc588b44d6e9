//! Makes the items of a long iterator on another thread, a few batches ahead.

use std::thread::{Builder, Scope};

use anyhow::Result;

const BATCH: usize = if cfg!(test) { 3 } else { 1 << 10 };
const AHEAD: usize = 16;

/// The thread ends when the iterator is dropped.
pub fn ahead<'scope, T: Send + 'scope, I: Iterator<Item = Result<T>>>(
    scope: &'scope Scope<'scope, '_>,
    make: impl FnOnce() -> Result<I> + Send + 'scope,
) -> Result<impl Iterator<Item = Result<T>>> {
    let (fill, filled) = crossbeam_channel::bounded(AHEAD);
    let work = move || {
        let send_all = || {
            let mut items = make()?;
            loop {
                let mut batch = Vec::with_capacity(BATCH);
                items.by_ref().take(BATCH).try_for_each(|it| it.map(|it| batch.push(it)))?;
                let is_last = batch.len() < BATCH;
                if fill.send(Ok(batch)).is_err() || is_last {
                    return Ok(());
                }
            }
        };
        let _ = send_all().map_err(|error| fill.send(Err(error)));
    };
    Builder::new().name("tracer-ahead".into()).spawn_scoped(scope, work)?;
    let mut batch = Vec::new().into_iter();
    Ok(std::iter::from_fn(move || {
        while batch.len() == 0 {
            match filled.recv().ok()? {
                Ok(next) => batch = next.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        batch.next().map(Ok)
    }))
}
