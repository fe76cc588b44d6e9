//! Addition that cannot overflow, since a damaged trace can hold any numbers.

use tracer_format::schema::Nanos;

pub fn add(sum: &mut Nanos, more: Nanos) {
    *sum = sum.saturating_add(more);
}

/// Adds a term that may be unknown. The sum stays unknown until one of its terms is known.
pub fn add_known(sum: &mut Option<Nanos>, more: Option<Nanos>) {
    if let Some(more) = more {
        add(sum.get_or_insert(0), more);
    }
}
