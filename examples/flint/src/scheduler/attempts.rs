//! Attempts at tasks: what their ends mean, and which are too slow.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tender_sdk::TaskId;

use super::{Core, Effect, Loss, TICK};
use crate::plan::Node;
use crate::wire::{Destination, Failure, Outcome, OutputId, PartitionId, Success};

/// The number of failures of one task, or of rounds of failed fetches in one stage, that fails the job.
pub(super) const MAX_FAILURES: u32 = 4;
/// The weight of an ordinary failure. An executor that is killed under a task weighs one: that is usually no fault
/// of the task's, but the kernel does it to one that takes all memory, and would every time.
pub(super) const FAILURE_WEIGHT: u32 = 5;

/// A task is slow once this part of its stage is done and it has run for this many times the median.
const SPECULATION_QUANTILE: f64 = 0.75;
const SPECULATION_MULTIPLIER: f64 = 1.5;

/// One run of a task on one executor.
pub(super) struct Attempt {
    /// The stage, which is held so that what the attempt writes is released only after it has ended.
    stage: Arc<Node>,
    output: OutputId,
    pub(super) executor: TaskId,
    launched: Instant,
    pub(super) started: Option<Instant>,
    is_recalled: bool,
}

impl Core {
    pub(super) fn add_attempt(&mut self, id: TaskId, stage: Arc<Node>, output: OutputId, executor: TaskId) {
        let attempt =
            Attempt { stage, output, executor, launched: self.now, started: None, is_recalled: false };
        self.attempts.insert(id, attempt);
        self.executor_mut(executor).attempts.insert(id);
    }

    /// What a live attempt computes.
    pub(crate) fn work_of(&self, attempt: TaskId) -> Option<OutputId> {
        self.attempts.get(&attempt).map(|attempt| attempt.output)
    }

    pub(crate) fn started(&mut self, attempt: TaskId, now: Instant) {
        if let Some(attempt) = self.attempts.get_mut(&attempt) {
            attempt.started = Some(now);
        }
    }

    /// Handles the end of an attempt. One that was killed or never started ends as [`Failure::Stopped`], which
    /// counts for nothing.
    pub(crate) fn ended(&mut self, id: TaskId, outcome: Outcome) {
        let Some((attempt, was_wanted)) = self.remove_attempt(id) else { return };
        match outcome {
            _ if !was_wanted => {}
            Ok(success) => self.succeed(&attempt, success),
            Err(Failure::Stopped) => {}
            Err(Failure::Fatal(why)) => self.abort([attempt.stage.id].into(), &why),
            Err(Failure::Retryable(why)) => self.count_failure(&attempt, FAILURE_WEIGHT, &why),
            Err(Failure::Unreachable(source, why)) => self.fetch_failed(&attempt, source, why),
        }
        self.enqueue(attempt.output.part);
        self.leave_if_drained(attempt.executor);
    }

    /// Forgets an attempt, and also says whether its stage was still waiting for it.
    pub(super) fn remove_attempt(&mut self, id: TaskId) -> Option<(Attempt, bool)> {
        let attempt = self.attempts.remove(&id)?;
        if let Some(executor) = self.executors.get_mut(&attempt.executor) {
            executor.attempts.remove(&id);
            executor.last_used = self.now;
        }
        let Some(set) = self.sets.get_mut(&attempt.stage.id) else { return Some((attempt, false)) };
        let partition = attempt.output.part.partition;
        let mut others = set.attempts.remove(&partition).unwrap_or_default();
        let was_wanted = others.extract_if(.., |other| *other == id).count() > 0;
        set.stragglers.remove(&partition);
        if !others.is_empty() {
            set.attempts.insert(partition, others);
        }
        Some((attempt, was_wanted))
    }

    fn succeed(&mut self, attempt: &Attempt, success: Success) {
        for part in success.cached {
            self.outputs.put_cached(part, attempt.executor);
        }
        if !self.outputs.has(attempt.output.part) {
            let holder = (attempt.stage.destination() == Destination::Executor).then_some(attempt.executor);
            self.outputs.put(attempt.output.part, holder);
            let has_changed = self.generations.note_output(attempt.output.part, success.fingerprint);
            self.finish(attempt.output.part, success.took);
            if has_changed {
                self.plan();
            }
        }
    }

    /// Counts a failure against a task, and fails its jobs if it has had too many.
    pub(super) fn count_failure(&mut self, attempt: &Attempt, weight: u32, why: &str) {
        let Some(set) = self.sets.get_mut(&attempt.stage.id) else { return };
        let failures = set.failures.entry(attempt.output.part.partition).or_default();
        *failures += weight;
        let task = format!("partition {} of {}", attempt.output.part.partition, attempt.stage.name());
        let agent = &self.executors[&attempt.executor].agent.name;
        if *failures >= MAX_FAILURES * FAILURE_WEIGHT {
            let why = format!("{task} keeps failing, last on {agent}: {why}");
            self.abort([attempt.stage.id].into(), &why);
        } else if *failures == FAILURE_WEIGHT && set.failures.len() == 1 {
            self.effects
                .push(Effect::Note(format!("trying {task} again, after it failed on {agent}: {why}")));
        }
    }

    /// Gives up an executor that an attempt could not fetch from, and fails the jobs after too many rounds of that.
    fn fetch_failed(&mut self, attempt: &Attempt, source: TaskId, why: String) {
        let Some(set) = self.sets.get_mut(&attempt.stage.id).filter(|_| self.executors.contains_key(&source))
        else {
            return;
        };
        // One broken machine fails many attempts at once, and they are one round.
        if set.fetch_failures.last().is_none_or(|&round| attempt.launched >= round) {
            set.fetch_failures.push(self.now);
        }
        if set.fetch_failures.len() >= MAX_FAILURES as usize {
            let agent = &self.executors[&attempt.executor].agent.name;
            let why = format!(
                "executors cannot reach each other; see their agents' --advertise. On {agent}: {why}"
            );
            self.abort([attempt.stage.id].into(), &why);
        }
        self.lost(source, Loss::Outside, &why);
    }

    /// Marks the tasks that should get a speculative second attempt.
    pub(super) fn find_stragglers(&mut self) {
        if !self.settings.speculates {
            return;
        }
        for id in &self.runnable {
            let set = self.sets.get_mut(id).expect("a runnable stage has a set");
            let done = set.size - set.unfinished.len();
            if set.durations.is_empty() || done < (SPECULATION_QUANTILE * set.size as f64) as usize {
                continue;
            }
            let mut durations = set.durations.clone();
            let median = *durations.select_nth_unstable(set.durations.len() / 2).1;
            let threshold = median.mul_f64(SPECULATION_MULTIPLIER).max(TICK);
            let is_slow =
                |only: &TaskId| self.attempts[only].started.is_some_and(|at| self.now > at + threshold);
            let slow =
                set.attempts.iter().filter(|(_, attempts)| matches!(&attempts[..], [only] if is_slow(only)));
            set.stragglers = slow.map(|(&partition, _)| partition).collect();
        }
    }

    /// While slots are free and nothing is pending, takes back tasks that are stuck in queues behind long ones.
    pub(super) fn recall_queued(&mut self) {
        if self.runnable_sets().any(|set| set.queue.len() > 0) {
            return;
        }
        let slots = self.settings.slots;
        let ready = self.executors.values().filter(|executor| executor.takes_tasks());
        let free: usize = ready.map(|executor| slots.saturating_sub(executor.attempts.len())).sum();
        let queued = self.executors.values().flat_map(|executor| executor.attempts.iter().skip(slots).rev());
        let stuck: Vec<_> =
            queued.filter(|id| self.now >= self.attempts[id].launched + TICK).take(free).copied().collect();
        self.recall(stuck);
    }

    /// Kills those of these attempts that have not started.
    pub(super) fn recall(&mut self, attempts: Vec<TaskId>) {
        let mut by_executor = BTreeMap::<_, Vec<_>>::new();
        for id in attempts {
            if let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| attempt.started.is_none())
                && !std::mem::replace(&mut attempt.is_recalled, true)
            {
                by_executor.entry(attempt.executor).or_default().push(id);
            }
        }
        for (executor, attempts) in by_executor {
            self.effects.push(Effect::Recall(executor, attempts));
        }
    }

    /// Whether a stage is waiting for this attempt.
    pub(super) fn is_wanted(&self, id: TaskId) -> bool {
        let PartitionId { node, partition } = self.attempts[&id].output.part;
        let attempts = self.sets.get(&node).and_then(|set| set.attempts.get(&partition));
        attempts.is_some_and(|attempts| attempts.contains(&id))
    }
}
