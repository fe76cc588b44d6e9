//! Converts between a trace's monotonic times and the time of day.

use anyhow::Result;
use jiff::Timestamp;

use tracer_format::schema::{Clock, Nanos};
use tracer_format::store::Trace;

/// A time is converted with the last clock reading before it, so a step of the recording host's
/// clock affects only the times after the step.
pub struct WallClock(Vec<Clock>);

impl WallClock {
    pub fn read(trace: &Trace) -> Result<Self> {
        Ok(Self::new(trace.rows(None).collect::<Result<_>>()?))
    }

    pub fn new(mut readings: Vec<Clock>) -> Self {
        readings.sort_by_key(|reading| reading.ts);
        Self(readings)
    }

    /// Returns `None` if the trace has no readings.
    pub fn time(&self, ts: Nanos) -> Option<Timestamp> {
        let reading = self.last_reading(|reading| reading.ts <= ts)?;
        let nanos = i128::from(reading.realtime) + i128::from(ts) - i128::from(reading.ts);
        Timestamp::from_nanosecond(nanos).ok()
    }

    /// Returns `None` if the trace has no readings.
    pub fn ts(&self, time: Timestamp) -> Option<Nanos> {
        let time = time.as_nanosecond();
        let reading = self.last_reading(|reading| i128::from(reading.realtime) <= time)?;
        let ts = i128::from(reading.ts) + time - i128::from(reading.realtime);
        Some(ts.clamp(Nanos::MIN.into(), Nanos::MAX.into()) as Nanos)
    }

    fn last_reading(&self, is_before: impl Fn(&&Clock) -> bool) -> Option<&Clock> {
        self.0.iter().rfind(is_before).or(self.0.first())
    }
}
