//! The operations of an ACCEPT, and what is reported of those that have ids.

use std::collections::BTreeSet;

use tender_mesos::resources::Resource;
use tender_mesos::scheduler::{
    Capability, Event, LaunchGroup, Operation, OperationDoubt, OperationState, OperationStatus,
};
use tender_mesos::status::State;
use tender_mesos::task::TaskInfo;
use tender_mesos::values::{Data, Id};
use tender_protocol::messages::request::{Holder, Reply, Request, Reserve};
use tender_protocol::{Reason, check_note_length, codec, limits};
use tracing::warn;

use super::mesos_resources::MesosResources;
use super::offers::AcceptOp;
use super::reservation_slices::creation;
use super::retries::{Unacknowledged, uuid_of};
use super::{Bridge, Leader};

/// Beyond this many that are not acknowledged, an outcome is sent only once.
const KEPT_OUTCOMES: usize = 1024;

pub(super) struct OperationStep {
    id: Option<Id>,
    action: Action,
}

enum Action {
    Launch(Vec<TaskInfo>),
    LaunchGroup(Box<LaunchGroup>),
    Change(Change, Vec<Resource>),
    Unsupported(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Reserve,
    Unreserve,
    Create,
    Destroy,
}

impl OperationStep {
    /// What cannot be done is an error here, unless the operation has an id by which to report it.
    pub(super) fn read(operation: Operation) -> Result<Self, String> {
        let Operation { kind, id, launch, launch_group, reserve, unreserve, create, destroy } = operation;
        id.iter().try_for_each(|id| id.check("an operation"))?;
        let kind = kind.ok_or("an operation has no `type`")?;
        let action = match kind.as_str() {
            "LAUNCH" => launch.map(|it| Action::Launch(it.task_infos)),
            "LAUNCH_GROUP" => launch_group.map(Action::LaunchGroup),
            "RESERVE" => reserve.map(|it| Action::Change(Change::Reserve, it.resources)),
            "UNRESERVE" => unreserve.map(|it| Action::Change(Change::Unreserve, it.resources)),
            "CREATE" => create.map(|it| Action::Change(Change::Create, it.volumes)),
            "DESTROY" => destroy.map(|it| Action::Change(Change::Destroy, it.volumes)),
            _ => Some(Action::Unsupported(Reason::text(format!(
                "Tender does not support the operation {kind:?}"
            )))),
        };
        match action.ok_or_else(|| format!("an operation {kind} has no `{}`", kind.to_lowercase()))? {
            Action::Unsupported(why) if id.is_none() => Err(why),
            action => Ok(OperationStep { id, action }),
        }
    }
}

impl Bridge {
    pub(super) async fn apply(
        &mut self,
        deal: &mut AcceptOp,
        OperationStep { id, action }: OperationStep,
        leader: &impl Leader,
    ) {
        let outcome = match action {
            Action::Launch(tasks) => {
                tasks.into_iter().for_each(|task| self.launch(deal, task));
                Ok(MesosResources::default())
            }
            Action::LaunchGroup(group) => {
                self.launch_group(deal, *group);
                Ok(MesosResources::default())
            }
            Action::Change(change, resources) => match MesosResources::read(&resources, &deal.role) {
                Ok(named) if matches!(change, Change::Reserve | Change::Unreserve) => {
                    deal.change_lots(change, named, leader).await
                }
                Ok(named) => deal.change_volumes(change, named, leader).await,
                Err(why) => Err(why),
            },
            Action::Unsupported(why) => Err(why),
        };
        let is_stacked = self.profile.info.can(Capability::ReservationRefinement);
        self.report(id, Some(Id::of(deal.agent)), outcome.map(|made| made.write(&deal.role, is_stacked)));
    }

    /// For one whose offers are not valid.
    pub(super) fn drop_step(&mut self, OperationStep { id, action }: OperationStep, why: &str) {
        let tasks = match action {
            Action::Launch(tasks) => tasks,
            Action::LaunchGroup(group) => group.task_group.tasks,
            Action::Change(..) | Action::Unsupported(_) => return self.report(id, None, Err(why.into())),
        };
        tasks.iter().for_each(|task| {
            self.refuse(&task.task_id, &task.agent_id, (State::TaskDropped, "INVALID_OFFERS"), why);
        });
    }

    fn report(&mut self, id: Option<Id>, agent_id: Option<Id>, outcome: Result<Vec<Resource>, String>) {
        let outcome = outcome.map_err(Reason::text);
        let Some(operation_id) = id else {
            // Mesos has no other way to say it either.
            return outcome.err().iter().for_each(|why| {
                warn!("an operation of the Mesos framework {} has failed: {why}", self.profile.id());
            });
        };
        let (state, message, converted_resources) = match outcome {
            Ok(resources) => (OperationState::Finished, None, resources),
            Err(why) => (OperationState::Error, Some(why), Vec::new()),
        };
        let is_kept = self.operations.len() < KEPT_OUTCOMES;
        let uuid = is_kept.then(|| uuid_of(&(&operation_id, self.now)));
        let status = OperationStatus {
            operation_id: operation_id.clone(),
            state,
            message,
            converted_resources,
            uuid,
            agent_id,
        };
        if is_kept {
            self.operations.insert(operation_id.clone(), status.clone());
            self.retries.start(Unacknowledged::Operation(operation_id), self.now);
        }
        self.tell(Event::UpdateOperationStatus { status });
    }

    pub(super) fn acknowledge_operation(&mut self, id: Id, uuid: &Data) {
        if self.operations.get(&id).is_some_and(|status| status.uuid.as_ref() == Some(uuid)) {
            self.operations.remove(&id);
            self.retries.stop(Unacknowledged::Operation(id));
        }
    }

    pub(super) fn reconcile_operations(&mut self, mut doubts: Vec<OperationDoubt>) {
        let mut seen = BTreeSet::new();
        doubts.retain(|doubt| seen.insert(doubt.operation_id.clone()));
        let answer = |OperationDoubt { operation_id, agent_id }| {
            let (state, (message, converted_resources, uuid)) = (OperationState::Unknown, Default::default());
            let known = self.operations.get(&operation_id).cloned();
            known.unwrap_or(OperationStatus {
                operation_id,
                state,
                message,
                converted_resources,
                uuid,
                agent_id,
            })
        };
        let statuses: Vec<_> = if doubts.is_empty() {
            self.operations.values().cloned().collect()
        } else {
            doubts.into_iter().map(answer).collect()
        };
        for status in statuses {
            self.tell(Event::UpdateOperationStatus { status: OperationStatus { uuid: None, ..status } });
        }
    }
}

/// Each change gives what the resources have become.
impl AcceptOp {
    async fn change_lots(
        &mut self,
        change: Change,
        named: MesosResources,
        leader: &impl Leader,
    ) -> Result<MesosResources, String> {
        if !named.volumes.is_empty() {
            return Err("a volume is neither reserved nor unreserved; use CREATE or DESTROY".into());
        }
        let (mut basket, mut own, mut made) =
            (self.basket.clone(), self.lots.own.0.clone(), MesosResources::default());
        for (lot, part) in named.parts {
            let lot = lot.filter(|lot| !lot.is_static && lot.role == self.role);
            let lot = lot.ok_or_else(|| {
                format!("each resource must have a dynamic reservation for the offer's role, {}", self.role)
            })?;
            let kept = own.entry(lot.clone()).or_default();
            if change == Change::Reserve {
                basket.take_part(None, &part)?;
                *kept += &part;
                made.add(Some(lot), &part);
            } else {
                basket.take_part(Some(&lot), &part)?;
                kept.take(&part).ok_or("that reservation is an operator's or another user's")?;
                made.add(None, &part);
            }
        }
        let (request, own) = self.lots.replacement(self.agent, own);
        self.carry_out(request, leader).await?;
        basket.merge(made.clone());
        (self.basket, self.lots.own, self.has_changed_lots) = (basket, own, true);
        Ok(made)
    }

    async fn carry_out(&self, what: Reserve, leader: &impl Leader) -> Result<Reply, String> {
        // A request that is too large would cost the member its connection.
        check_note_length(codec::encoded_len(&what), limits::NOTE_BYTES).map_err(|why| why.to_string())?;
        let request = Request::Reserve(Holder { pool: None, login: self.user.clone() }, what);
        leader.request(self.member, request).await.map_err(|why| why.to_string())
    }

    /// So that an operation with one bad volume changes none.
    fn rehearse(&self, change: Change, named: &MesosResources) -> Result<(), String> {
        let mut basket = self.basket.clone();
        if change == Change::Destroy {
            return basket.take(named.clone()).map(drop);
        }
        if named.volumes.len() > limits::Stored::NEWEST.volumes_per_agent {
            return Err(format!(
                "an agent can have at most {} volumes",
                limits::Stored::NEWEST.volumes_per_agent
            ));
        }
        for (place, volume) in named.volumes.iter().enumerate() {
            let mut others = self.lots.volumes.iter().map(|(other, _)| other).chain(&named.volumes[..place]);
            if others.any(|other| other.is_named_like(volume)) {
                return Err(format!("the role has a volume {:?} on this agent already", volume.name));
            }
            basket.take_part(Some(&volume.lot), &volume.disk())?;
        }
        Ok(())
    }

    async fn change_volumes(
        &mut self,
        change: Change,
        named: MesosResources,
        leader: &impl Leader,
    ) -> Result<MesosResources, String> {
        if !named.parts.is_empty() {
            return Err("each resource must be a persistent volume".into());
        }
        self.rehearse(change, &named)?;
        let mut made = MesosResources::default();
        for mut volume in named.volumes {
            let (mut basket, mut new) = (self.basket.clone(), MesosResources::default());
            if change == Change::Create {
                basket.take_part(Some(&volume.lot), &volume.disk())?;
                if let Reply::Volume(created) = self.carry_out(creation(self.agent, &volume), leader).await? {
                    volume.id = created.map(|created| created.id);
                }
                self.lots.volumes.push((volume.clone(), true));
                new.volumes.push(volume);
            } else {
                new.add(Some(volume.lot.clone()), &volume.disk());
                for &id in basket
                    .take(MesosResources { volumes: vec![volume], ..MesosResources::default() })?
                    .total()
                    .volumes()
                {
                    self.carry_out(Reserve::DestroyVolume(id), leader).await?;
                    self.lots.volumes.retain(|(other, _)| other.id != Some(id));
                }
            }
            basket.merge(new.clone());
            made.merge(new);
            (self.basket, self.has_changed_lots) = (basket, true);
        }
        Ok(made)
    }
}
