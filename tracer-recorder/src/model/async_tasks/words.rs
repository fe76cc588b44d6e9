//! Turns the numbers in an event into the words of a row.

use tracer_common::async_tasks::{async_runtime, park_reason, ready_source};
use tracer_format::schema::{AsyncRuntime, ParkReason, WakeSource};

pub fn runtime(number: u8) -> Option<AsyncRuntime> {
    Some(match number {
        async_runtime::GO => AsyncRuntime::Go,
        async_runtime::TOKIO => AsyncRuntime::Tokio,
        async_runtime::JAVA => AsyncRuntime::Java,
        _ => return None,
    })
}

pub fn reason(number: u8) -> Option<ParkReason> {
    Some(match number {
        park_reason::MUTEX => ParkReason::Mutex,
        park_reason::CHANNEL => ParkReason::Channel,
        park_reason::SELECT => ParkReason::Select,
        park_reason::NET => ParkReason::Net,
        park_reason::SLEEP => ParkReason::Sleep,
        park_reason::GC => ParkReason::Gc,
        park_reason::OTHER => ParkReason::Other,
        _ => return None,
    })
}

pub fn source(number: u8) -> Option<WakeSource> {
    Some(match number {
        ready_source::CALLER => WakeSource::Task,
        ready_source::TIMER => WakeSource::Timer,
        ready_source::POLLER => WakeSource::Net,
        _ => return None,
    })
}
