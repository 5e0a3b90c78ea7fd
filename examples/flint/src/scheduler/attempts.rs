//! Attempts at tasks: what their ends mean, and which are too slow.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tender_sdk::TaskId;

use super::{Core, Effect, Loss, TICK};
use crate::plan::{Destination, Edition, Part, Step};
use crate::wire::{Failure, Outcome, Success};

/// So many failures of one task, or rounds of failed fetches in one stage, fail the job.
pub(super) const TRIES: u32 = 4;
/// What a failure counts. An executor that is killed under a task counts one: that is usually no fault of the
/// task's, but the kernel does it to one that takes all memory, and would every time.
pub(super) const FAILURE_WEIGHT: u32 = 5;

/// A task is slow once this part of its stage is done and it has run for this many times the median.
const SPECULATION_QUANTILE: f64 = 0.75;
const SPECULATION_MULTIPLIER: f64 = 1.5;

pub(super) struct Attempt {
    /// Held so that what the attempt writes is released only after it has ended.
    stage: Arc<Step>,
    partition: usize,
    edition: Edition,
    pub(super) executor: TaskId,
    launched: Instant,
    pub(super) started: Option<Instant>,
    is_recalled: bool,
}

impl Attempt {
    fn part(&self) -> Part {
        self.stage.id.part(self.partition)
    }
}

impl Core {
    pub(super) fn add_attempt(&mut self, id: TaskId, stage: Arc<Step>, partition: usize, executor: TaskId) {
        let edition = self.editions.of(stage.id);
        self.attempts.insert(
            id,
            Attempt {
                stage,
                partition,
                edition,
                executor,
                launched: self.now,
                started: None,
                is_recalled: false,
            },
        );
        if let Some(executor) = self.executors.get_mut(&executor) {
            executor.attempts.insert(id);
        }
    }

    /// What a live attempt computes.
    pub(crate) fn work_of(&self, attempt: TaskId) -> Option<(Part, Edition)> {
        self.attempts.get(&attempt).map(|attempt| (attempt.part(), attempt.edition))
    }

    pub(crate) fn started(&mut self, attempt: TaskId, now: Instant) {
        if let Some(attempt) = self.attempts.get_mut(&attempt) {
            attempt.started = Some(now);
        }
    }

    /// One that was killed or never started ends as [`Failure::Stopped`], which counts for nothing.
    pub(crate) fn ended(&mut self, id: TaskId, outcome: Outcome) {
        let Some((attempt, was_wanted)) = self.remove_attempt(id) else { return };
        match outcome {
            _ if !was_wanted => {}
            Ok(success) => self.succeed(&attempt, success),
            Err(Failure::Stopped) => {}
            Err(Failure::Fatal(why)) => self.abort([attempt.stage.id].into(), &why),
            Err(Failure::Retryable(why)) => self.blame(&attempt, FAILURE_WEIGHT, &why),
            Err(Failure::Unreachable(source, why)) => self.fetch_failed(&attempt, source, why),
        }
        self.enqueue(attempt.part());
        self.leave_if_drained(attempt.executor);
    }

    /// Also says whether its stage was still waiting for it.
    pub(super) fn remove_attempt(&mut self, id: TaskId) -> Option<(Attempt, bool)> {
        let attempt = self.attempts.remove(&id)?;
        if let Some(executor) = self.executors.get_mut(&attempt.executor) {
            executor.attempts.remove(&id);
            executor.last_used = self.now;
        }
        let Some(set) = self.sets.get_mut(&attempt.stage.id) else { return Some((attempt, false)) };
        let mut copies = set.attempts.remove(&attempt.partition).unwrap_or_default();
        let was_wanted = copies.extract_if(.., |copy| *copy == id).count() > 0;
        set.stragglers.remove(&attempt.partition);
        if !copies.is_empty() {
            set.attempts.insert(attempt.partition, copies);
        }
        Some((attempt, was_wanted))
    }

    fn succeed(&mut self, attempt: &Attempt, success: Success) {
        success.cached.into_iter().for_each(|part| self.outputs.put_cached(part, attempt.executor));
        if !self.outputs.has(attempt.part()) {
            let holder = (attempt.stage.destination() == Destination::Executor).then_some(attempt.executor);
            self.outputs.put(attempt.part(), holder);
            let has_changed = self.editions.note_output(attempt.part(), success.fingerprint);
            self.finish(attempt.part(), success.took);
            if has_changed {
                self.plan();
            }
        }
    }

    pub(super) fn blame(&mut self, attempt: &Attempt, weight: u32, why: &str) {
        let Some(set) = self.sets.get_mut(&attempt.stage.id) else { return };
        let blame = set.blame.entry(attempt.partition).or_default();
        *blame += weight;
        let (task, agent) = (
            format!("partition {} of {}", attempt.partition, attempt.stage.name()),
            &self.executors[&attempt.executor].agent.name,
        );
        if *blame >= TRIES * FAILURE_WEIGHT {
            let why = format!("{task} keeps failing, last on {agent}: {why}");
            self.abort([attempt.stage.id].into(), &why);
        } else if *blame == FAILURE_WEIGHT && set.blame.len() == 1 {
            self.effects.push(Effect::Note(format!("trying {task} again, after this on {agent}: {why}")));
        }
    }

    fn fetch_failed(&mut self, attempt: &Attempt, source: TaskId, why: String) {
        let Some(set) = self.sets.get_mut(&attempt.stage.id).filter(|_| self.executors.contains_key(&source))
        else {
            return;
        };
        // One broken machine fails many attempts at once, and they are one round.
        if set.fetch_failures.last().is_none_or(|&round| attempt.launched >= round) {
            set.fetch_failures.push(self.now);
        }
        if set.fetch_failures.len() >= TRIES as usize {
            let agent = &self.executors[&attempt.executor].agent.name;
            let why = format!(
                "executors cannot reach each other; see their agents' --advertise. On {agent}: {why}"
            );
            self.abort([attempt.stage.id].into(), &why);
        }
        self.lost(source, Loss::Outside, &why);
    }

    pub(super) fn find_stragglers(&mut self) {
        for id in self.runnable.iter().filter(|_| self.settings.speculates) {
            let set = self.sets.get_mut(id).expect("a runnable stage has a set");
            let done = set.size - set.unfinished.len();
            if set.durations.is_empty() || done < (SPECULATION_QUANTILE * set.size as f64) as usize {
                continue;
            }
            let mut durations = set.durations.clone();
            let median = *durations.select_nth_unstable(set.durations.len() / 2).1;
            let patience = median.mul_f64(SPECULATION_MULTIPLIER).max(TICK);
            let is_slow =
                |only: &TaskId| self.attempts[only].started.is_some_and(|at| self.now > at + patience);
            let slow =
                set.attempts.iter().filter(|(_, copies)| matches!(&copies[..], [only] if is_slow(only)));
            set.stragglers = slow.map(|(&partition, _)| partition).collect();
        }
    }

    /// While slots are free and nothing is pending, takes back tasks that are stuck in queues behind long ones.
    pub(super) fn recall_queued(&mut self) {
        if self.runnable_sets().any(|set| set.queue.len() > 0) {
            return;
        }
        let (slots, ready) =
            (self.settings.slots, self.executors.values().filter(|executor| executor.takes_tasks()));
        let free: usize = ready.map(|executor| slots.saturating_sub(executor.attempts.len())).sum();
        let queued = self.executors.values().flat_map(|executor| executor.attempts.iter().skip(slots).rev());
        let stuck: Vec<_> =
            queued.filter(|id| self.now >= self.attempts[id].launched + TICK).take(free).copied().collect();
        self.recall(stuck);
    }

    /// Kills those that have not started.
    pub(super) fn recall(&mut self, attempts: Vec<TaskId>) {
        let mut by_executor = BTreeMap::<_, Vec<_>>::new();
        for id in attempts {
            if let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| attempt.started.is_none())
                && !std::mem::replace(&mut attempt.is_recalled, true)
            {
                by_executor.entry(attempt.executor).or_default().push(id);
            }
        }
        self.effects
            .extend(by_executor.into_iter().map(|(executor, attempts)| Effect::Recall(executor, attempts)));
    }

    /// Whether a stage is waiting for this attempt.
    pub(super) fn is_wanted(&self, id: TaskId) -> bool {
        let Part { step, partition } = self.attempts[&id].part();
        self.sets
            .get(&step)
            .and_then(|set| set.attempts.get(&partition))
            .is_some_and(|copies| copies.contains(&id))
    }
}
