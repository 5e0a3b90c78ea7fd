//! Usage over any period. Whole hours come from their totals, and only the hours at the two ends from records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use anyhow::Result;
use tender_core::history::{FrameworkUpdate, Hour, Period, Tally, Unrecorded, overlap};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::usage::{Grouping, UsageQuery, UsageReport, UsageRow};
use tender_protocol::{FrameworkId, PoolPath, Refusal, TaskId, Time, User, limits};

use crate::gap::Gap;
use crate::tables::{Charged, HourRow, Reader, Rows, day_of, number_key};

const ESTIMATED: &str =
    "the period begins or ends within an hour of which only totals are left, so that part is an estimate";
const UNKNOWN: &str = "some tasks were lost with their agents before a new leader had learnt their resources, so their usage is not counted";

/// The user and the pool that something is charged to.
type Account = (User, PoolPath);

/// What the leader has of one framework that the history lacks.
struct Extra {
    account: Account,
    tasks: Vec<TaskRecord>,
}

/// The sums for one period, as they are added up.
struct Sums<'a> {
    period: &'a Period,
    by_account: BTreeMap<Account, Tally>,
    is_estimate: bool,
}

impl Sums<'_> {
    /// Adds an hour, given all of its tally. If only a part is in the period, `in_records` gives what the records
    /// have of the whole and of that part. An account's hours must come in order.
    fn add_hour(
        &mut self,
        (account, hour): (Account, Hour),
        mut tally: Tally,
        in_records: impl FnOnce(&Period) -> Result<[Tally; 2]>,
    ) -> Result<()> {
        let part = overlap(&hour.period(), self.period);
        if part.is_empty() {
            return Ok(());
        }
        if part != hour.period() {
            let [of_whole, of_part] = in_records(&part)?;
            tally.subtract(&of_whole);
            self.is_estimate |= tally != Tally::default();
            tally = tally.prorated(&part, &hour.period());
            tally.add(&of_part);
        }
        let sum = self.by_account.entry(account).or_default();
        if part.start == self.period.start {
            sum.add(&tally);
        } else {
            sum.append(&tally);
        }
        Ok(())
    }
}

impl Reader {
    /// Reports usage. An error in the query itself is a [`Refusal`].
    pub fn usage(&self, query: &UsageQuery, unrecorded: &Unrecorded) -> Result<UsageReport> {
        let periods = periods(query, unrecorded.now)?;
        let extras = self.extras(&unrecorded.frameworks)?;
        let (mut rows, mut is_estimate, mut has_unknown) = (Vec::new(), false, false);
        for period in &periods {
            let sums = self.sums(period, &extras)?;
            is_estimate |= sums.is_estimate;
            has_unknown |= sums.by_account.values().any(|tally| tally.unknown > 0);
            let mut by_name = BTreeMap::<_, Tally>::new();
            for ((user, pool), tally) in &sums.by_account {
                let name = if query.by == Grouping::User { user.as_str() } else { pool.as_str() };
                by_name.entry(name).or_default().add(tally);
            }
            for (name, Tally { consumption, .. }) in by_name {
                if consumption != Default::default() {
                    rows.push(UsageRow {
                        name: name.parse()?,
                        since: query.since.map(|_| period.start),
                        consumption,
                    });
                }
            }
            if rows.len() > limits::USAGE_ROWS {
                let why = format!(
                    "the report would have over {} rows; ask for a shorter period",
                    limits::USAGE_ROWS
                );
                return Err(Refusal::Invalid(why).into());
            }
        }
        let mut warnings = unrecorded.warnings.clone();
        let has_gap = self.state.gap.is_some_and(|gap| query.since <= Some(gap.until.at));
        for (applies, warning) in [(has_gap, Gap::WARNING), (is_estimate, ESTIMATED), (has_unknown, UNKNOWN)]
        {
            if applies {
                warnings.push(warning.into());
            }
        }
        let whole =
            query.since.unwrap_or_default()..query.until.unwrap_or(unrecorded.now).min(unrecorded.now);
        Ok(UsageReport { rows, worker_time: self.worker_time(&whole)?, warnings })
    }

    fn sums<'a>(&self, period: &'a Period, extras: &[Extra]) -> Result<Sums<'a>> {
        let mut sums = Sums { period, by_account: BTreeMap::new(), is_estimate: false };
        let hours = number_key(Hour::of(period.start).0)..number_key(Hour::of(period.end).0 + 1);
        for row in self.tables.hours.rows::<HourRow>(hours)? {
            let row = row?;
            let account = (row.user.clone(), row.pool.clone());
            sums.add_hour((account, row.hour), row.tally.clone(), |part| self.in_records(&row, part))?;
        }
        for Extra { account, tasks } in extras {
            let sum = sums.by_account.entry(account.clone()).or_default();
            for task in tasks {
                sum.add_task(task, period.clone());
            }
        }
        Ok(sums)
    }

    /// What the records have of an hour's total, and of a part of that hour.
    fn in_records(&self, row: &HourRow, part: &Period) -> Result<[Tally; 2]> {
        let (hour, [mut of_whole, mut of_part]) = (row.hour.period(), <[Tally; 2]>::default());
        for id in self.tables.owned_by(&row.user, &row.frameworks)? {
            self.visit_hour(id?, row.hour, |Charged { pool, task }| {
                if *pool == row.pool {
                    of_whole.add_task(task, hour.clone());
                    of_part.add_task(task, part.clone());
                }
            })?;
        }
        Ok([of_whole, of_part])
    }

    /// Visits a framework's recorded tasks that have run in the hour, and some of their neighbours.
    fn visit_hour(&self, id: FrameworkId, hour: Hour, mut visit: impl FnMut(&Charged)) -> Result<()> {
        let period = hour.period();
        let Some(row) = self.tables.framework(id)?.filter(|row| row.last_end >= Some(period.start)) else {
            return Ok(());
        };
        let drivers = TaskId::of_driver(id, 0)..=TaskId::of_driver(id, u64::MAX);
        for ids in [&drivers].into_iter().chain(row.days.get(&day_of(hour))) {
            for chunk in self.tables.chunks_with(ids)? {
                let chunk = chunk?;
                if chunk.span.start < period.end && chunk.span.end >= period.start {
                    for charged in chunk.tasks()?.iter().filter(|charged| ids.contains(&charged.task.id)) {
                        visit(charged);
                    }
                }
            }
        }
        Ok(())
    }

    /// Leaves out what has reached the history since the leader listed it, and what the leader has twice.
    fn extras(&self, updates: &[FrameworkUpdate]) -> Result<Vec<Extra>> {
        let (mut extras, mut seen) = (Vec::new(), BTreeSet::new());
        for update in updates {
            let row = self.tables.framework(update.id)?;
            let Some(record) = update.framework.as_ref().or(row.as_ref().map(|row| &row.record)) else {
                continue;
            };
            let mut candidates = update.tasks.decode().collect::<Result<Vec<_>, _>>()?;
            candidates
                .retain(|task| seen.insert(task.id) && row.as_ref().is_none_or(|row| !row.has_dropped(task)));
            candidates.sort_by_key(|task| task.id);
            let (mut candidates, mut tasks) = (candidates.into_iter().peekable(), Vec::new());
            while let Some(first) = candidates.peek() {
                let slot = self.tables.slot(first.id)?;
                let known = slot.tasks()?;
                while let Some(task) = candidates.next_if(|task| slot.reaches(task.id)) {
                    if known.binary_search_by_key(&task.id, |known| known.task.id).is_err() {
                        tasks.push(task);
                    }
                }
            }
            extras.push(Extra { account: (record.user.clone(), record.pool.clone()), tasks });
        }
        Ok(extras)
    }

    fn worker_time(&self, period: &Period) -> Result<Duration> {
        if period.is_empty() {
            return Ok(Duration::ZERO);
        }
        let (start, end) = (number_key(period.start.0), number_key(period.end.0));
        let before: Option<(Time, u64)> =
            self.tables.workers.rows(..=start.clone())?.next_back().transpose()?;
        let (mut since, mut count, mut sum) =
            (period.start, before.map_or(0, |(_, count)| count), Duration::ZERO);
        for change in self.tables.workers.rows((Excluded(start), Included(end)))?.chain([Ok((period.end, 0))])
        {
            let (at, next): (Time, u64) = change?;
            sum += at.since(since) * u32::try_from(count)?;
            (since, count) = (at, next);
        }
        Ok(sum)
    }
}

/// The periods that a query asks for. One that reaches the present is left open, so its last hour counts as whole.
fn periods(query: &UsageQuery, now: Time) -> Result<Vec<Period>, Refusal> {
    let start = query.since.unwrap_or_default();
    if query.until.is_some_and(|until| until < start) {
        return Err(Refusal::Invalid("the period ends before it begins".into()));
    }
    let end = query.until.filter(|&until| until < now).unwrap_or(Time(u64::MAX));
    let mut periods = Vec::new();
    let mut from = start;
    while let Some(next) = query.step.map(|step| from + step).filter(|&next| next < end.min(now)) {
        if periods.len() + 1 >= limits::USAGE_STEPS {
            let why = format!(
                "a period can be split into at most {} parts; give a longer step",
                limits::USAGE_STEPS
            );
            return Err(Refusal::Invalid(why));
        }
        periods.push(from..next);
        from = next;
    }
    periods.push(from..end);
    Ok(periods)
}
