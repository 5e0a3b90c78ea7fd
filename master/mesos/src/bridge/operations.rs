//! The operations of an ACCEPT, and what is reported of those that have ids.

use std::collections::BTreeSet;

use tender_mesos::resources::Resource;
use tender_mesos::scheduler::{
    Capability, Event, LaunchGroup, Operation, OperationState, OperationStatus, ReconcileOperation,
};
use tender_mesos::status::State;
use tender_mesos::task::TaskInfo;
use tender_mesos::values::{Data, Id};
use tender_protocol::compat::check_note_length;
use tender_protocol::messages::request::{Holder, Reply, Request, Reserve};
use tender_protocol::{Reason, codec, limits};
use tracing::warn;

use super::delivery::{Unacknowledged, uuid_of};
use super::mesos_resources::MesosResources;
use super::offers::AcceptOp;
use super::reservation_slices::creation;
use super::{Bridge, Leader};

/// The most outcomes that await acknowledgement. Any further one is sent only once.
const MAX_UNACKNOWLEDGED: usize = 1024;

/// A validated operation of an ACCEPT.
pub(super) struct OperationStep {
    id: Option<Id>,
    action: Action,
}

/// What an operation does.
enum Action {
    Launch(Vec<TaskInfo>),
    LaunchGroup(Box<LaunchGroup>),
    Change(Change, Vec<Resource>),
    Unsupported(String),
}

/// An operation on reservations or volumes.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Reserve,
    Unreserve,
    Create,
    Destroy,
}

impl OperationStep {
    /// Validates an operation. An unsupported one is an error, unless it has an id by which to report that.
    pub(super) fn read(operation: Operation) -> Result<Self, String> {
        let Operation { kind, id, launch, launch_group, reserve, unreserve, create, destroy } = operation;
        id.iter().try_for_each(|id| id.check("an operation"))?;
        let kind = kind.ok_or("an operation has no `type`")?;
        let action = match kind.as_str() {
            "LAUNCH" => launch.map(|body| Action::Launch(body.task_infos)),
            "LAUNCH_GROUP" => launch_group.map(Action::LaunchGroup),
            "RESERVE" => reserve.map(|body| Action::Change(Change::Reserve, body.resources)),
            "UNRESERVE" => unreserve.map(|body| Action::Change(Change::Unreserve, body.resources)),
            "CREATE" => create.map(|body| Action::Change(Change::Create, body.volumes)),
            "DESTROY" => destroy.map(|body| Action::Change(Change::Destroy, body.volumes)),
            _ => {
                let why = format!("Tender does not support the operation {kind:?}");
                Some(Action::Unsupported(Reason::text(why)))
            }
        };
        match action.ok_or_else(|| format!("an operation {kind} has no `{}`", kind.to_lowercase()))? {
            Action::Unsupported(why) if id.is_none() => Err(why),
            action => Ok(OperationStep { id, action }),
        }
    }
}

impl Bridge {
    pub(super) async fn apply(&mut self, accept: &mut AcceptOp, step: OperationStep, leader: &impl Leader) {
        let outcome = match step.action {
            Action::Launch(tasks) => {
                for task in tasks {
                    self.launch(accept, task);
                }
                Ok(MesosResources::default())
            }
            Action::LaunchGroup(group) => {
                self.launch_group(accept, *group);
                Ok(MesosResources::default())
            }
            Action::Change(change, resources) => match MesosResources::read(&resources, &accept.role) {
                Ok(named) if matches!(change, Change::Reserve | Change::Unreserve) => {
                    accept.change_reservations(change, named, leader).await
                }
                Ok(named) => accept.change_volumes(change, named, leader).await,
                Err(why) => Err(why),
            },
            Action::Unsupported(why) => Err(why),
        };
        let is_stacked = self.profile.info.can(Capability::ReservationRefinement);
        let converted = outcome.map(|converted| converted.write(&accept.role, is_stacked));
        self.report(step.id, Some(Id::of(accept.agent)), converted);
    }

    /// Fails an operation whose offers are not valid.
    pub(super) fn drop_step(&mut self, OperationStep { id, action }: OperationStep, why: &str) {
        let tasks = match action {
            Action::Launch(tasks) => tasks,
            Action::LaunchGroup(group) => group.task_group.tasks,
            Action::Change(..) | Action::Unsupported(_) => return self.report(id, None, Err(why.into())),
        };
        for task in tasks {
            self.refuse(&task.task_id, &task.agent_id, (State::TaskDropped, "INVALID_OFFERS"), why);
        }
    }

    /// Tells the scheduler the outcome of an operation, if that has an id.
    fn report(&mut self, id: Option<Id>, agent_id: Option<Id>, outcome: Result<Vec<Resource>, String>) {
        let outcome = outcome.map_err(Reason::text);
        let Some(operation_id) = id else {
            // Mesos has no other way to report an operation without an id either.
            if let Err(why) = outcome {
                warn!("an operation of the Mesos framework {} has failed: {why}", self.profile.id());
            }
            return;
        };
        let base = OperationStatus { operation_id: operation_id.clone(), agent_id, ..Default::default() };
        let mut status = match outcome {
            Ok(converted_resources) => {
                OperationStatus { state: OperationState::Finished, converted_resources, ..base }
            }
            Err(why) => OperationStatus { state: OperationState::Error, message: Some(why), ..base },
        };
        if self.operations.len() < MAX_UNACKNOWLEDGED {
            status.uuid = Some(uuid_of(&(&operation_id, self.now)));
            self.operations.insert(operation_id.clone(), status.clone());
            self.retries.start(Unacknowledged::Operation(operation_id), self.now);
        }
        self.emit(Event::UpdateOperationStatus { status });
    }

    pub(super) fn acknowledge_operation(&mut self, id: Id, uuid: &Data) {
        if self.operations.get(&id).is_some_and(|status| status.uuid.as_ref() == Some(uuid)) {
            self.operations.remove(&id);
            self.retries.stop(Unacknowledged::Operation(id));
        }
    }

    /// Reports on the named operations, or on all unacknowledged ones if none is named.
    pub(super) fn reconcile_operations(&mut self, mut queries: Vec<ReconcileOperation>) {
        let mut seen = BTreeSet::new();
        queries.retain(|query| seen.insert(query.operation_id.clone()));
        let answer = |ReconcileOperation { operation_id, agent_id }| {
            let known = self.operations.get(&operation_id).cloned();
            // The default state is OPERATION_UNKNOWN.
            known.unwrap_or(OperationStatus { operation_id, agent_id, ..Default::default() })
        };
        let statuses: Vec<_> = if queries.is_empty() {
            self.operations.values().cloned().collect()
        } else {
            queries.into_iter().map(answer).collect()
        };
        for status in statuses {
            self.emit(Event::UpdateOperationStatus { status: OperationStatus { uuid: None, ..status } });
        }
    }
}

/// The operations that need the leader.
impl AcceptOp {
    /// Applies a RESERVE or an UNRESERVE, and gives the converted resources.
    async fn change_reservations(
        &mut self,
        change: Change,
        named: MesosResources,
        leader: &impl Leader,
    ) -> Result<MesosResources, String> {
        if !named.volumes.is_empty() {
            return Err("a volume is neither reserved nor unreserved; use CREATE or DESTROY".into());
        }
        let mut remaining = self.remaining.clone();
        let mut own = self.slices.own.0.clone();
        let mut converted = MesosResources::default();
        for (slice, part) in named.parts {
            let slice = slice.filter(|slice| !slice.is_static && slice.role == self.role);
            let slice = slice.ok_or_else(|| {
                format!("each resource must have a dynamic reservation for the offer's role, {}", self.role)
            })?;
            let reserved = own.entry(slice.clone()).or_default();
            if change == Change::Reserve {
                remaining.take_part(None, &part)?;
                *reserved += &part;
                converted.add(Some(slice), &part);
            } else {
                remaining.take_part(Some(&slice), &part)?;
                reserved.take(&part).ok_or("that reservation is an operator's or another user's")?;
                converted.add(None, &part);
            }
        }
        let (request, own) = self.slices.replacement(self.agent, own);
        self.request(request, leader).await?;
        remaining.merge(converted.clone());
        self.remaining = remaining;
        self.slices.own = own;
        self.has_changed_slices = true;
        Ok(converted)
    }

    async fn request(&self, what: Reserve, leader: &impl Leader) -> Result<Reply, String> {
        // A request that is too large would cost the member its connection.
        check_note_length(codec::encoded_len(&what), limits::NOTE_BYTES).map_err(|why| why.to_string())?;
        let request = Request::Reserve(Holder { pool: None, login: self.user.clone() }, what);
        leader.request(self.member, request).await.map_err(|why| why.to_string())
    }

    /// Checks a CREATE or a DESTROY beforehand, so that an operation with one bad volume changes none.
    fn check_volumes(&self, change: Change, named: &MesosResources) -> Result<(), String> {
        let mut remaining = self.remaining.clone();
        if change == Change::Destroy {
            return remaining.take(named.clone()).map(drop);
        }
        let limit = limits::Stored::NEWEST.volumes_per_agent;
        if named.volumes.len() > limit {
            return Err(format!("an agent can have at most {limit} volumes"));
        }
        for (index, volume) in named.volumes.iter().enumerate() {
            let mut others =
                self.slices.volumes.iter().map(|(other, _)| other).chain(&named.volumes[..index]);
            if others.any(|other| other.is_named_like(volume)) {
                return Err(format!("the role has a volume {:?} on this agent already", volume.name));
            }
            remaining.take_part(Some(&volume.slice), &volume.disk())?;
        }
        Ok(())
    }

    /// Applies a CREATE or a DESTROY, and gives the converted resources.
    async fn change_volumes(
        &mut self,
        change: Change,
        named: MesosResources,
        leader: &impl Leader,
    ) -> Result<MesosResources, String> {
        if !named.parts.is_empty() {
            return Err("each resource must be a persistent volume".into());
        }
        self.check_volumes(change, &named)?;
        let mut converted = MesosResources::default();
        for mut volume in named.volumes {
            let mut remaining = self.remaining.clone();
            let mut new = MesosResources::default();
            if change == Change::Create {
                remaining.take_part(Some(&volume.slice), &volume.disk())?;
                if let Reply::Volume(created) = self.request(creation(self.agent, &volume), leader).await? {
                    volume.id = created.map(|created| created.id);
                }
                self.slices.volumes.push((volume.clone(), true));
                new.volumes.push(volume);
            } else {
                new.add(Some(volume.slice.clone()), &volume.disk());
                let taken = remaining.take(MesosResources { volumes: vec![volume], ..Default::default() })?;
                for id in taken.volumes.iter().filter_map(|volume| volume.id) {
                    self.request(Reserve::DestroyVolume(id), leader).await?;
                    self.slices.volumes.retain(|(other, _)| other.id != Some(id));
                }
            }
            remaining.merge(new.clone());
            converted.merge(new);
            self.remaining = remaining;
            self.has_changed_slices = true;
        }
        Ok(converted)
    }
}
