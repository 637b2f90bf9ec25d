//! Attempts on one time axis, which leaves out idle time, such as the night between runs. It does no I/O.

use chrono::{DateTime, Local};
use serde::Serialize;

use super::story::{Account, AttemptOutcome, Span};
use crate::base::text::seconds;

/// The least width of a bar, in percent, so that the shortest attempt can still be seen.
const NARROWEST: f64 = 0.6;

#[derive(Serialize)]
pub struct Timeline {
    time: String,
    /// A row for each story, in the order of their first attempts.
    rows: Vec<TimelineRow>,
}

#[derive(Serialize)]
struct TimelineRow {
    story: usize,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    x: String,
    width: String,
    outcome: AttemptOutcome,
}

pub fn draw(stories: &[Account]) -> Timeline {
    let mut spans: Vec<(usize, &Span)> =
        stories.iter().flat_map(|story| story.spans.iter().map(|span| (story.number, span))).collect();
    spans.sort_by_key(|(_, span)| span.start);
    let (offsets, total) = offsets(spans.iter().map(|(_, span)| *span));
    let percent = |seconds: f64| seconds / total.max(0.001) * 100.0;

    let mut rows = Vec::new();
    let mut places = vec![None; stories.len()];
    for ((story, span), offset) in spans.into_iter().zip(offsets) {
        let place = *places[story].get_or_insert_with(|| {
            rows.push(TimelineRow { story, bars: Vec::new() });
            rows.len() - 1
        });
        let width = percent(span.seconds()).max(NARROWEST);
        let x = format!("{:.2}%", percent(offset).min(100.0 - width));
        rows[place].bars.push(Bar { x, width: format!("{width:.2}%"), outcome: span.outcome });
    }
    Timeline { time: seconds(total), rows }
}

/// The seconds of work before each span starts, and the seconds of work in all. The spans must be sorted by their
/// starts.
fn offsets<'a>(spans: impl Iterator<Item = &'a Span>) -> (Vec<f64>, f64) {
    let mut offsets = Vec::new();
    let mut busy = 0.0;
    let mut until = None::<DateTime<Local>>;
    for span in spans {
        let counted = until.unwrap_or(span.start).max(span.start);
        offsets.push(busy - (counted - span.start).as_seconds_f64());
        busy += (span.end - counted).as_seconds_f64().max(0.0);
        until = Some(counted.max(span.end));
    }
    (offsets, busy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_count_once_and_idle_time_not_at_all() {
        let at = |second| DateTime::from_timestamp(second, 0).unwrap().into();
        let spans = [(0, 10), (2, 4), (5, 20), (900, 905)].map(|(start, end)| Span {
            start: at(start),
            end: at(end),
            outcome: AttemptOutcome::Passed,
        });
        assert_eq!(offsets(spans.iter()), (vec![0.0, 2.0, 5.0, 20.0], 25.0));
    }
}
