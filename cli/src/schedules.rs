//! `schedules`, and what other commands say of a schedule.

use std::time::SystemTime;

use anyhow::Result;
use tender_api as json;
use tender_sdk::client::{Client, ScheduleView};

use crate::print::{self, Column, Format, or_blank};

pub(crate) async fn list(client: &Client, format: Format) -> Result<()> {
    let (schedules, live) = (client.schedules().await?, client.frameworks(false).await?);
    let schedules = Vec::from_iter(schedules.iter().map(|schedule| json::Schedule::new(schedule, &live)));
    let columns: &[Column<json::Schedule>] = &[
        ("ID", |schedule| schedule.id.clone()),
        ("NAME", |schedule| schedule.name.clone()),
        ("USER", |schedule| schedule.user.clone()),
        ("SCHEDULE", |schedule| schedule.schedule.clone()),
        ("ZONE", |schedule| schedule.timezone.clone()),
        ("NEXT", |schedule| or_blank(schedule.next.as_ref())),
        ("RUNS", |schedule| schedule.runs.to_string()),
        ("LAST", |schedule| or_blank(schedule.last_run.as_ref())),
        ("STATUS", |schedule| or_blank(schedule.last_status)),
        ("NOTE", |schedule| or_blank(schedule.fault.as_ref())),
    ];
    format.list(&schedules, columns, |schedule| schedule)
}

/// Says when a schedule runs next.
pub(crate) fn outlook(schedule: &ScheduleView) -> String {
    let ScheduleView { id, name, timetable, next, .. } = schedule;
    let live_run = schedule.last_run.filter(|run| run.ending.is_none());
    let when = match (next.map(|next| SystemTime::from(next).duration_since(SystemTime::now())), live_run) {
        (None, _) => "is never due again".into(),
        (Some(Ok(left)), _) => format!("runs next in {}", print::duration(left)),
        (Some(Err(_)), Some(run)) => format!("is due, and waits for its run {} to end", run.id),
        (Some(Err(_)), None) => "is due".into(),
    };
    format!("{name} ({id}), in the time zone {}, {when}", timetable.zone)
}
