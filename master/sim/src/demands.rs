//! The tasks that a job has yet to launch, and the demands that it declares for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tender_protocol::messages::scheduler::{Call, Level};
use tender_protocol::{DemandId, Time, limits};

use super::plan::JobPlan;

/// One task of a job, through all its attempts.
#[derive(Clone, Copy)]
pub(super) struct Task {
    /// An index into the job's batches.
    pub(super) batch: usize,
    /// When the task began its present wait or run.
    pub(super) since: Time,
    pub(super) waited: Duration,
    /// How long the task has to run, if not for ever.
    pub(super) length: Option<Duration>,
}

/// Tasks that wait. Millions can, so those that have never run take little room.
pub(super) enum Pending {
    New { batch: usize, count: u64 },
    Retry(Box<Task>),
}

impl Pending {
    /// The index of the tasks' batch, and how many they are.
    pub(super) fn tasks(&self) -> (usize, u64) {
        match self {
            Pending::New { batch, count } => (*batch, *count),
            Pending::Retry(task) => (task.batch, 1),
        }
    }
}

/// The tasks behind one demand, in the order in which they are launched.
struct Lane {
    shape: u32,
    tasks: u64,
    queue: VecDeque<Pending>,
    /// The first demand of the lane's gang.
    gang: Option<DemandId>,
}

impl Lane {
    fn push(&mut self, pending: Pending) {
        self.tasks += pending.tasks().1;
        self.queue.push_back(pending);
    }

    fn pop(&mut self, plan: &JobPlan) -> Option<Task> {
        self.tasks = self.tasks.checked_sub(1)?;
        match self.queue.pop_front()? {
            Pending::Retry(task) => Some(*task),
            Pending::New { batch, count } => {
                if count > 1 {
                    self.queue.push_front(Pending::New { batch, count: count - 1 });
                }
                let (since, length) = (plan.batches[batch].wanted, plan.batches[batch].length);
                Some(Task { batch, since, waited: Duration::ZERO, length })
            }
        }
    }
}

/// A demand for each shape of single tasks, and for each shape in each gang.
///
/// A framework can have only so many demands, so the newest may have to wait before they are declared.
#[derive(Default)]
pub(super) struct Demands {
    lanes: BTreeMap<DemandId, Lane>,
    /// The lanes that single tasks join.
    by_shape: BTreeMap<u32, DemandId>,
    /// The ids of the lanes that have yet to be declared. The end is the next lane's.
    undeclared: Range<u64>,
    /// The declared lanes that have grown since their level was stated.
    raised: BTreeSet<DemandId>,
}

impl Demands {
    pub(super) fn is_empty(&self) -> bool {
        self.lanes.values().all(|lane| lane.tasks == 0)
    }

    pub(super) fn add(&mut self, pending: Pending, plan: &JobPlan) {
        let shape = plan.batches[pending.tasks().0].shape;
        let demand = self.by_shape.get(&shape).copied().unwrap_or_else(|| self.open(shape, None));
        self.by_shape.insert(shape, demand);
        self.push(demand, pending);
        if !self.undeclared.contains(&demand.0) {
            self.raised.insert(demand);
        }
    }

    pub(super) fn add_gang(&mut self, members: Vec<Pending>, plan: &JobPlan) {
        let gang = Some(DemandId(self.undeclared.end));
        let mut by_shape = BTreeMap::new();
        for pending in members {
            let shape = plan.batches[pending.tasks().0].shape;
            let demand = *by_shape.entry(shape).or_insert_with(|| self.open(shape, gang));
            self.push(demand, pending);
        }
    }

    fn open(&mut self, shape: u32, gang: Option<DemandId>) -> DemandId {
        let demand = DemandId(self.undeclared.end);
        self.undeclared.end += 1;
        self.lanes.insert(demand, Lane { shape, tasks: 0, queue: VecDeque::new(), gang });
        demand
    }

    fn push(&mut self, demand: DemandId, pending: Pending) {
        if let Some(lane) = self.lanes.get_mut(&demand) {
            lane.push(pending);
        }
    }

    /// Tells the master what has been added, as far as there is room for more demands.
    pub(super) fn declare(&mut self, plan: &JobPlan, calls: &mut Vec<Call>) {
        for demand in std::mem::take(&mut self.raised) {
            calls.push(Call::SetLevel(self.level(demand)));
        }
        while let Some((&first, lane)) = self.lanes.get_key_value(&DemandId(self.undeclared.start)) {
            let demand = |lane: &Lane| plan.demand(lane.shape, lane.tasks);
            let members: Vec<_> = self.lanes_of(first).map(|(id, lane)| (id, demand(lane))).collect();
            let width = members.len().max(1);
            let declared = self.lanes.len() - (self.undeclared.end - self.undeclared.start) as usize;
            if declared + width > limits::DEMANDS {
                break;
            }
            calls.push(if members.is_empty() {
                Call::Declare(first, demand(lane))
            } else {
                Call::DeclareGang(plan.gang(members))
            });
            self.undeclared.start += width as u64;
        }
    }

    pub(super) fn level(&self, demand: DemandId) -> Level {
        Level { demand, tasks: self.lanes.get(&demand).map_or(0, |lane| lane.tasks) }
    }

    /// Takes up to so many tasks off a demand.
    pub(super) fn take(&mut self, Level { demand, tasks }: Level, plan: &JobPlan) -> Vec<Task> {
        let Some(lane) = self.lanes.get_mut(&demand) else { return Vec::new() };
        (0..tasks).map_while(|_| lane.pop(plan)).collect()
    }

    /// Withdraws a demand that has been met, to make room for others. The only one stays, for retries.
    pub(super) fn withdraw_if_met(&mut self, demand: DemandId, calls: &mut Vec<Call>) {
        if self.lanes.len() > 1 && self.level(demand).tasks == 0 {
            self.lanes.remove(&demand);
            self.by_shape.retain(|_, lane| *lane != demand);
            calls.push(Call::Withdraw(demand));
        }
    }

    /// The first demand of the gang that this one is in.
    pub(super) fn gang_of(&self, demand: DemandId) -> Option<DemandId> {
        self.lanes.get(&demand)?.gang
    }

    fn lanes_of(&self, gang: DemandId) -> impl Iterator<Item = (DemandId, &Lane)> {
        let lanes = self.lanes.range(gang..).take_while(move |(_, lane)| lane.gang == Some(gang));
        lanes.map(|(&demand, lane)| (demand, lane))
    }

    pub(super) fn members_of(&self, gang: DemandId) -> u64 {
        self.lanes_of(gang).map(|(_, lane)| lane.tasks).sum()
    }

    /// Forgets the demands of a gang that has been launched, as the master does.
    pub(super) fn remove_gang(&mut self, gang: DemandId) {
        for demand in self.lanes_of(gang).map(|(demand, _)| demand).collect::<Vec<_>>() {
            self.lanes.remove(&demand);
        }
    }

    /// Makes a gang's demands ordinary ones.
    pub(super) fn dissolve(&mut self, gang: DemandId) {
        for (&demand, lane) in self.lanes.range_mut(gang..).take_while(|(_, lane)| lane.gang == Some(gang)) {
            lane.gang = None;
            self.by_shape.entry(lane.shape).or_insert(demand);
        }
    }
}
