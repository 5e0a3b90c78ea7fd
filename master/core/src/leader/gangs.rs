//! Declaring gangs, and launching them whole or not at all.

use std::collections::BTreeMap;

use tender_allocator::GangEnd;
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{
    AgentId, DemandId, FrameworkId, Gang, OfferId, Reason, Refusal, Resources, TaskId, TaskKind, TaskSpec,
    TaskState, limits,
};

use super::Core;
use super::offers::{Rejection, invalid};

type Members = Vec<(AgentId, TaskSpec)>;

impl Core {
    pub(super) fn declare_gang(&mut self, id: FrameworkId, gang: Gang) -> Result<(), Refusal> {
        let first = gang.demands.first().map(|&(demand, _)| demand);
        let is_whole = self.absences.is_empty();
        if let Some((first, failure)) = first.zip(self.allocator.declare_gang(id, gang, is_whole, self.now)?)
        {
            self.notify(id, Notice::GangFailed(first, failure));
        }
        Ok(())
    }

    pub(super) fn expire_gangs(&mut self) {
        for (id, gang, end) in self.allocator.expire_gangs(self.now) {
            match end {
                GangEnd::Failed(failure) => self.notify(id, Notice::GangFailed(gang, failure)),
                GangEnd::Dissolved => self.notify(id, Notice::GangDissolved(gang)),
            }
        }
    }

    pub(super) fn accept_gang(
        &mut self,
        id: FrameworkId,
        gang: DemandId,
        members: Members,
        offers: &[OfferId],
    ) -> Result<(), Refusal> {
        let first = members.first().map(|(_, task)| task.id);
        for (agent, task) in &members {
            if self.is_repeat(id, *agent, task.id)? || !first.is_some_and(|first| may_lead(first, task.id)) {
                return Err(Refusal::Violation(format!(
                    "a gang is at most {} new tasks in a row",
                    limits::GANG_MEMBERS
                )));
            }
        }
        match self.admit_gang(id, gang, &members, offers) {
            Ok(grants) => {
                for ((agent, task), resources) in members.into_iter().zip(grants) {
                    let member = task.id;
                    self.launch(agent, TaskSpec { resources, ..task });
                    self.tasks.update(member, |task| task.gang = first);
                }
            }
            Err((culprit, rejection)) => {
                if let (_, Reason::AgentTooOld(needed)) = rejection {
                    self.allocator.avoid_agents_before(id, offers, needed);
                }
                self.allocator.withdraw(id, gang);
                for (agent, task) in members {
                    let is_to_blame = culprit.is_none_or(|culprit| culprit == task.id);
                    let bystander = (TaskState::NeverStarted, Reason::GangBroken);
                    self.reject(task.id, agent, if is_to_blame { rejection.clone() } else { bystander });
                }
            }
        }
        Ok(())
    }

    /// Charges the ledger for every member; or says what stands in the way, and which member if only one does.
    fn admit_gang(
        &mut self,
        id: FrameworkId,
        gang: DemandId,
        members: &Members,
        offers: &[OfferId],
    ) -> Result<Vec<Resources>, (Option<TaskId>, Rejection)> {
        let mut counts = BTreeMap::<_, usize>::new();
        for (agent, task) in members {
            self.check_launch(*agent, task).map_err(|rejection| (Some(task.id), rejection))?;
            if matches!(task.work.kind(), TaskKind::Assigned(_)) {
                return Err((Some(task.id), invalid("a gang's members are commands or executors")));
            }
            *counts.entry(*agent).or_default() += 1;
        }
        if members.len() > self.tasks.room_of(id)
            || counts.iter().any(|(&agent, &count)| count > self.tasks.room_for(id, agent))
        {
            return Err((None, (TaskState::NeverStarted, Reason::Overloaded)));
        }
        let requests = members.iter().map(|(agent, task)| (*agent, &task.resources));
        match self.allocator.accept_gang((id, gang), offers, requests) {
            Ok(grants) => grants.map_err(|shortfall| {
                (None, invalid(format!("the gang does not fit its offers: {shortfall}")))
            }),
            Err(_) => Err((None, (TaskState::NeverStarted, Reason::OfferGone))),
        }
    }

    /// Agents do not know of gangs, so a new leader learns of them from their schedulers.
    pub(super) fn recall_gang(&mut self, member: TaskId, first: Option<TaskId>) {
        if first.is_some_and(|first| may_lead(first, member)) {
            self.tasks.update(member, |task| task.gang = first);
        }
    }
}

fn may_lead(first: TaskId, member: TaskId) -> bool {
    super::task_table::gang_ids(first).contains(&member)
}
