//! Completing the leader's answers with what only the history has. A page looks at a bounded number of rows.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use anyhow::Result;
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::request::{FrameworkFilter, TaskFilter, has_part};
use tender_protocol::messages::views::{
    FrameworkDetail, FrameworkState, FrameworkView, Page, Step, TaskDetail, TaskView,
};
use tender_protocol::{Cost, FrameworkId, Name, TaskId, TaskState, User, limits};

use crate::tables::{Chunk, FrameworkRow, Reader, Rows, name_key, number_key, task_key};

/// The rows, and the tasks within them, that are looked at for one page.
const SEARCHED: usize = 16_384;

impl Reader {
    /// Adds the recorded tasks to the leader's page of a listing.
    pub fn complete_tasks(
        &self,
        known: Page<TaskView, TaskId>,
        after: Option<TaskId>,
        filter: &TaskFilter,
    ) -> Result<Page<TaskView, TaskId>> {
        let mut page = Merger::new(known, |task| task.id, filter.is_reversed);
        let is_ahead =
            |id| after.is_none_or(|after| if filter.is_reversed { id < after } else { id > after });
        let (mut row, mut searched) = (None::<FrameworkRow>, 0);
        for chunk in self.chunks_after(after, filter)? {
            let chunk = chunk?;
            let (first, last) = (*chunk.ids.start(), *chunk.ids.end());
            if row.as_ref().is_none_or(|row| row.id != first.framework) {
                row = self.tables.framework(first.framework)?;
            }
            if let Some(row) = row.as_ref().filter(|row| may_suit(&chunk, row, filter)) {
                for task in chunk.tasks()?.into_iter().map(|charged| charged.task) {
                    searched += 1;
                    if is_ahead(task.id) && suits(&task, filter) {
                        page.add(task.id, |known| match known {
                            Some(known) if is_better(&known, &task) => known,
                            _ => task_view(task, row),
                        });
                    }
                }
            }
            searched += 1;
            let reached = if filter.is_reversed { first } else { last };
            if is_ahead(reached) && page.stops_at(reached, searched) {
                break;
            }
        }
        Ok(page.finish())
    }

    /// The chunks that can hold the tasks after this one, in the listing's order.
    fn chunks_after(
        &self,
        after: Option<TaskId>,
        filter: &TaskFilter,
    ) -> Result<Box<dyn Iterator<Item = Result<Chunk>> + '_>> {
        let (first, last) = filter.framework.map_or(TaskId::ALL, TaskId::all_of).into_inner();
        let after = after.map(|after| after.clamp(first, last));
        if filter.is_reversed {
            return Ok(Box::new(
                self.tables.chunks.rows(task_key(first)..=task_key(after.unwrap_or(last)))?.rev(),
            ));
        }
        Ok(self.tables.chunks_with(&(after.unwrap_or(first)..=last))?)
    }

    /// The task as the leader has it, if that is as good as its record, and otherwise as it is recorded.
    pub fn complete_task(
        &self,
        id: TaskId,
        known: Option<Box<TaskDetail>>,
    ) -> Result<Option<Box<TaskDetail>>> {
        let mut tasks = self.tables.slot(id)?.tasks()?.into_iter().map(|charged| charged.task);
        let (Some(task), Some(row)) =
            (tasks.find(|task| task.id == id), self.tables.framework(id.framework)?)
        else {
            return Ok(known);
        };
        if let Some(mut known) = known.filter(|known| is_better(&known.task, &task)) {
            known.task.user.get_or_insert(row.record.user);
            return Ok(Some(known));
        }
        let step = |at, state| Step { at, state, reason: None };
        let history = [
            Some(step(task.launched, TaskState::Staging)),
            task.started.map(|at| step(at, TaskState::Running)),
            Some(Step { at: task.ended, state: task.state, reason: task.reason.clone() }),
        ];
        let (resources, history) = (task.resources.clone(), history.into_iter().flatten().collect());
        Ok(Some(Box::new(TaskDetail { task: task_view(task, &row), resources, sandbox: None, history })))
    }

    /// Adds the recorded frameworks to the leader's page of a listing.
    pub fn add_frameworks(
        &self,
        known: Page<FrameworkView, FrameworkId>,
        after: Option<FrameworkId>,
        filter: &FrameworkFilter,
    ) -> Result<Page<FrameworkView, FrameworkId>> {
        let mut page = Merger::new(known, |framework| framework.id, filter.is_reversed);
        let after = after.map_or(Unbounded, |id| Excluded(number_key(id.0)));
        let rows: Box<dyn Iterator<Item = Result<FrameworkRow>>> = if filter.is_reversed {
            Box::new(self.tables.frameworks.rows((Unbounded, after))?.rev())
        } else {
            self.tables.frameworks.rows((after, Unbounded))?
        };
        for (searched, row) in rows.enumerate() {
            let row = row?;
            if filter.admits(&row.record.user)
                && row.last_seen() >= filter.since
                && let Some(view) = self.framework_view(&row)
            {
                page.add(row.id, |known| known.unwrap_or(view));
            }
            if page.stops_at(row.id, searched) {
                break;
            }
        }
        Ok(page.finish())
    }

    /// Fills in what the leader cannot know of a framework. If it has no record and `is_new`, no task of it has ended.
    pub fn complete_framework(&self, view: &mut FrameworkView, is_new: bool) -> Result<()> {
        let Some(row) = self.tables.framework(view.id)? else {
            view.are_counts_partial &= !is_new || self.state.may_lack_row(view.id);
            return Ok(());
        };
        if view.are_counts_partial {
            view.are_counts_partial = self.state.may_lack_tasks(&row);
            // The leader may know of ends that are yet to be recorded.
            view.finished = view.finished.max(row.counts.finished);
            view.failed = view.failed.max(row.counts.failed);
        }

        view.unlisted = row.unlisted;
        Ok(())
    }

    /// The framework as the leader has it with what its tasks have added up to, or else as it is recorded.
    pub fn complete_detail(
        &self,
        id: FrameworkId,
        known: Option<Box<FrameworkDetail>>,
    ) -> Result<Option<Box<FrameworkDetail>>> {
        let Some(row) = self.tables.framework(id)? else { return Ok(known) };
        let is_whole = !self.state.may_lack_tasks(&row);
        let cost = Cost {
            cpu_seconds: row.cost.cpu_seconds.filter(|_| is_whole && row.unmeasured == 0),
            peak_mem: row.cost.peak_mem.filter(|_| is_whole && row.without_peak == 0),
        };
        let command = row.command.clone();
        Ok(match (known, self.framework_view(&row).zip(row.record.end)) {
            (Some(known), _) => Some(FrameworkDetail { command, cost, ..*known }),
            (None, Some((framework, end))) => Some(FrameworkDetail {
                framework,
                driver_runs: end.driver_runs,
                revision: end.revision,
                command,
                cost,
            }),
            (None, None) => None,
        }
        .map(Box::new))
    }

    /// The view of a framework whose end has been recorded.
    fn framework_view(&self, row: &FrameworkRow) -> Option<FrameworkView> {
        let FrameworkRow { id, record, counts, unlisted, .. } = row;
        let end = record.end.as_ref()?;
        Some(FrameworkView {
            id: *id,
            name: record.name.clone(),
            user: record.user.clone(),
            pool: record.pool.clone(),
            state: FrameworkState::Ended(end.ending),
            submitted: record.submitted,
            running: 0,
            pending: 0,
            finished: counts.finished,
            failed: counts.failed,
            fair_share: Default::default(),
            used: Default::default(),
            priority: record.priority,
            is_detached: record.is_detached,
            is_service: record.is_service,
            report: Default::default(),
            ended: end.at,
            are_counts_partial: self.state.may_lack_tasks(row),
            unlisted: *unlisted,
            original_pool: None,
            original_priority: None,
            unconfirmed_replicas: 0,
        })
    }

    /// The user whose framework this was.
    pub fn owner_of(&self, id: FrameworkId) -> Result<Option<User>> {
        Ok(self.tables.framework(id)?.map(|row| row.record.user))
    }

    /// Each user's newest framework of this name.
    pub fn newest_named(&self, name: &Name) -> Result<BTreeMap<User, FrameworkId>> {
        // No user's name holds the last character that there is.
        self.tables.names.rows(name_key(name, "")..name_key(name, &char::MAX.to_string()))?.collect()
    }
}

/// The leader's page of a listing, as the history's rows are added. It ends where the first of the two sources does.
struct Merger<Row, Id> {
    rows: BTreeMap<Id, Row>,
    next: Option<Id>,
    added: usize,
    is_reversed: bool,
}

impl<Row, Id: Copy + Ord> Merger<Row, Id> {
    fn new(known: Page<Row, Id>, id_of: fn(&Row) -> Id, is_reversed: bool) -> Self {
        let rows = known.rows.into_iter().map(|row| (id_of(&row), row)).collect();
        Merger { rows, next: known.next, added: 0, is_reversed }
    }

    /// Adds the row that `choose` makes, given the leader's of the same id.
    fn add(&mut self, id: Id, choose: impl FnOnce(Option<Row>) -> Row) {
        let row = choose(self.rows.remove(&id));
        self.rows.insert(id, row);
        self.added += 1;
    }

    fn is_beyond(&self, id: Id) -> bool {
        self.next.is_some_and(|next| if self.is_reversed { id < next } else { id > next })
    }

    /// Notes how far the history has been searched, and says whether that is enough.
    fn stops_at(&mut self, id: Id, searched: usize) -> bool {
        if self.is_beyond(id) {
            return true;
        }
        let is_enough = self.added >= limits::PAGE_ROWS || searched >= SEARCHED;
        if is_enough {
            self.next = Some(id);
        }
        is_enough
    }

    fn finish(mut self) -> Page<Row, Id> {
        let within = std::mem::take(&mut self.rows).into_iter().filter(|(id, _)| !self.is_beyond(*id));
        let mut rows: Vec<_> = within.map(|(_, row)| row).collect();
        if self.is_reversed {
            rows.reverse();
        }
        Page { rows, next: self.next }
    }
}

fn may_suit(chunk: &Chunk, row: &FrameworkRow, filter: &TaskFilter) -> bool {
    filter.user.as_ref().is_none_or(|user| *user == row.record.user)
        && filter.state.is_none_or(|state| chunk.states.contains(&state))
        && Some(chunk.span.end) >= filter.since
}

fn suits(task: &TaskRecord, filter: &TaskFilter) -> bool {
    filter.state.is_none_or(|state| state == task.state)
        && filter.agent.is_none_or(|agent| agent == task.agent)
        && Some(task.ended) >= filter.since
        && has_part(task.name.as_ref(), filter.name.as_ref())
}

/// Whether the leader knows a task at least as well as its record. It may have only a scheduler's word of it.
fn is_better(known: &TaskView, record: &TaskRecord) -> bool {
    let is_whole = known.ended.is_some() && known.user.is_some() && known.agent_name.is_some();
    !known.state.is_terminal() || if known.state == record.state { is_whole } else { record.is_presumed }
}

fn task_view(task: TaskRecord, row: &FrameworkRow) -> TaskView {
    TaskView {
        is_unconfirmed: false,
        id: task.id,
        name: task.name,
        kind: task.kind,
        framework_name: Some(row.record.name.clone()),
        agent: task.agent,
        agent_name: task.agent_name,
        state: task.state,
        health: None,
        reason: task.reason,
        resources: task.resources.quantities().clone(),
        launched: task.launched,
        usage: Default::default(),
        note: Default::default(),
        user: Some(row.record.user.clone()),
        command: task.command,
        gang: task.gang,
        wanted: task.wanted,
        ended: Some(task.ended),
        cost: task.cost,
    }
}
