//! Offers, and the answers to them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use tender_mesos::limits::MESOS_OPERATIONS;
use tender_mesos::payloads::Note;
use tender_mesos::resources::{Allocation, Attribute};
use tender_mesos::scheduler::{self as mesos, Address, Capability, Event, Filters, Url};
use tender_mesos::values::Id;
use tender_protocol::messages::scheduler::{Accept, Call, Offer};
use tender_protocol::{
    AgentId, Filter, FrameworkId, Name, OfferId, TaskId, TaskSpec, Term, User, codec, limits,
};

use super::mesos_resources::MesosResources;
use super::operations::OperationStep;
use super::profile::seconds;
use super::reservation_slices::ReservationSlices;
use super::{Bridge, Effect, Leader, Member};

const DEFAULT_FILTER: Duration = Duration::from_secs(5);
/// Mesos offers nothing again before its next allocation, and frameworks count on that pause.
const ALLOCATION_INTERVAL: Duration = Duration::from_secs(1);
const NO_FILTER: Filter = Filter::For(Duration::ZERO);
/// The filter for an offer that the framework's profile rules out. The agent is offered again if more is free.
const UNWANTED: Filter = Filter::For(Duration::from_secs(600));
/// The usual port of Mesos's agents, since an offer must name one.
const AGENT_PORT: u16 = 5051;
const OFFERS_PER_EVENT: usize = 1024;

/// An offer that the scheduler has yet to answer.
pub(super) struct OutstandingOffer {
    member: FrameworkId,
    host: Name,
    resources: MesosResources,
    slices: ReservationSlices,
}

/// An ACCEPT while its operations are applied.
pub(super) struct AcceptOp {
    pub(super) member: FrameworkId,
    pub(super) role: String,
    pub(super) user: User,
    pub(super) agent: AgentId,
    pub(super) host: Name,
    /// The offered resources that no operation has used yet.
    pub(super) remaining: MesosResources,
    pub(super) slices: ReservationSlices,
    pub(super) tasks: Vec<TaskSpec>,
    /// The encoded size of `tasks`.
    pub(super) bytes: usize,
    /// How many tasks the scheduler has named, with those that were refused.
    pub(super) tried: usize,
    /// Whether an operation has changed a reservation or a volume.
    pub(super) has_changed_slices: bool,
    offers: Vec<OfferId>,
}

fn offer_id((agent, id): (AgentId, OfferId)) -> Id {
    Id::of(format_args!("{agent}.{}.{}", id.term.0, id.number))
}

fn parse_offer_id(id: &Id) -> Option<(AgentId, OfferId)> {
    let (agent, rest) = id.value.split_once('.')?;
    let (term, number) = rest.split_once('.')?;
    Some((agent.parse().ok()?, OfferId { term: Term(term.parse().ok()?), number: number.parse().ok()? }))
}

/// The keys of all offers of one agent.
fn all_on(agent: AgentId) -> RangeInclusive<(AgentId, OfferId)> {
    (agent, OfferId { term: Term(0), number: 0 })
        ..=(agent, OfferId { term: Term(u64::MAX), number: u64::MAX })
}

/// Converts a scheduler's filters, with the pause that Mesos would make.
pub(super) fn filter_of(filters: Option<Filters>) -> Filter {
    match filters.and_then(|filters| seconds(filters.refuse_seconds?)).unwrap_or(DEFAULT_FILTER) {
        Duration::ZERO => Filter::For(ALLOCATION_INTERVAL / 4),
        length => Filter::For(length.max(ALLOCATION_INTERVAL)),
    }
}

impl Bridge {
    /// Passes a member's offer on to the scheduler, or declines it if the profile rules it out.
    pub(super) fn offer(&mut self, member: FrameworkId, offer: Offer) {
        let Offer { id, host, attributes, resources, background, .. } = &offer;
        let agent = offer.epoch.agent;
        let Member { role, is_offered, .. } = &self.members[&member];
        let is_acceptable =
            |total| *is_offered && self.profile.accepts_offer(role, resources.quantities(), total);
        let Some(background) = background.as_ref().filter(|background| is_acceptable(&background.total))
        else {
            let filter = if *is_offered { UNWANTED } else { NO_FILTER };
            return self.call(member, Call::Decline { offer: *id, filter });
        };
        let slices = ReservationSlices::new(background, role, &self.profile.user);
        let (first, last) = TaskId::all_of(member).into_inner();
        let own_tasks = self.reserving.range((agent, first)..=(agent, last));
        let other_tasks = background.neighbours.iter().filter_map(|note| Note::unpack(note));
        let other_offers = self.offers.range(all_on(agent)).take_while(|_| !slices.is_empty());
        let in_use = own_tasks
            .flat_map(|(_, task)| self.tasks[task].note.reserved.clone())
            .chain(other_tasks.flat_map(|note| note.reserved))
            .chain(other_offers.flat_map(|(_, offer)| offer.resources.reserved()));
        let resources = slices.split(resources, in_use);
        let executors =
            self.executors.range((agent, Id::default())..).take_while(|((other, _), _)| *other == agent);
        let described = mesos::Offer {
            id: offer_id((agent, *id)),
            framework_id: self.profile.id(),
            agent_id: Id::of(agent),
            hostname: host.to_string(),
            url: Url { scheme: "http", address: Address::new(host.as_str(), AGENT_PORT), path: "/slave(1)" },
            resources: resources.write(role, self.profile.info.can(Capability::ReservationRefinement)),
            attributes: Attribute::list(attributes),
            executor_ids: executors.map(|((_, id), _)| id.clone()).collect(),
            allocation_info: Allocation { role: Some(role.clone()) },
        };
        self.offers.insert((agent, *id), OutstandingOffer { member, host: host.clone(), resources, slices });
        self.agents_of_offers.insert(*id, agent);
        match self.effects.last_mut() {
            Some(Effect::Event(Event::Offers { offers })) if offers.len() < OFFERS_PER_EVENT => {
                offers.push(described);
            }
            _ => self.emit(Event::Offers { offers: vec![described] }),
        }
    }

    fn remove_offer(&mut self, key: (AgentId, OfferId)) -> Option<OutstandingOffer> {
        let offer = self.offers.remove(&key)?;
        self.agents_of_offers.remove(&key.1);
        Some(offer)
    }

    pub(super) fn rescind(&mut self, id: OfferId) {
        if let Some(&agent) = self.agents_of_offers.get(&id) {
            self.remove_offer((agent, id));
            self.emit(Event::Rescind { offer_id: offer_id((agent, id)) });
        }
    }

    /// Takes back the offers to roles that the framework no longer has.
    pub(super) fn rescind_dropped_roles(&mut self) {
        let is_dropped = |member| !self.profile.roles.contains(&self.members[&member].role);
        let dropped = self.offers.iter().filter(|(_, offer)| is_dropped(offer.member));
        for (offer, member) in dropped.map(|(&(_, id), offer)| (id, offer.member)).collect::<Vec<_>>() {
            self.rescind(offer);
            self.call(member, Call::Decline { offer, filter: NO_FILTER });
        }
    }

    pub(super) fn decline(&mut self, ids: &[Id], filter: Filter) {
        for key in ids.iter().filter_map(parse_offer_id) {
            if let Some(offer) = self.remove_offer(key) {
                self.call(offer.member, Call::Decline { offer: key.1, filter });
            }
        }
    }

    /// Applies an ACCEPT. An error means that nothing has been done.
    pub(crate) async fn accept(&mut self, call: mesos::Accept, leader: &impl Leader) -> Result<(), String> {
        if call.operations.len() > MESOS_OPERATIONS {
            return Err(format!("an ACCEPT can have at most {MESOS_OPERATIONS} operations"));
        }
        let steps: Vec<_> = call.operations.into_iter().map(OperationStep::read).collect::<Result<_, _>>()?;
        match self.begin_accept(&call.offer_ids) {
            Ok(mut accept) => {
                for step in steps {
                    self.apply(&mut accept, step, leader).await;
                }
                self.finish_accept(accept, filter_of(call.filters));
            }
            Err(why) => {
                self.decline(&call.offer_ids, Filter::Brief);
                for step in steps {
                    self.drop_step(step, why);
                }
            }
        }
        Ok(())
    }

    /// Validates the offers that an ACCEPT names, and merges them.
    fn begin_accept(&mut self, ids: &[Id]) -> Result<AcceptOp, &'static str> {
        let known = |id| parse_offer_id(id).filter(|key| self.offers.contains_key(key));
        let keys: BTreeSet<_> =
            ids.iter().map(known).collect::<Option<_>>().ok_or("an offer is no longer valid")?;
        let latest @ &(agent, _) = keys.last().ok_or("no offer is named")?;
        let OutstandingOffer { member, host, slices, .. } = &self.offers[latest];
        if keys.len() < ids.len() {
            return Err("an offer is named twice");
        } else if keys.iter().any(|key| (key.0, self.offers[key].member) != (agent, *member)) {
            return Err("the offers are of several agents or roles");
        }
        let mut accept = AcceptOp {
            member: *member,
            role: self.members[member].role.clone(),
            user: self.profile.user.clone(),
            agent,
            host: host.clone(),
            remaining: MesosResources::default(),
            slices: slices.clone(),
            tasks: Vec::new(),
            bytes: 0,
            tried: 0,
            has_changed_slices: false,
            offers: keys.iter().map(|&(_, id)| id).collect(),
        };
        for offer in keys.into_iter().filter_map(|key| self.remove_offer(key)) {
            accept.remaining.merge(offer.resources);
        }
        Ok(accept)
    }

    /// Sends the launches to the leader, and declines what is left.
    fn finish_accept(&mut self, accept: AcceptOp, mut filter: Filter) {
        let AcceptOp { member, agent, mut offers, mut tasks, .. } = accept;
        if accept.has_changed_slices {
            // The member's other offers there are split by the old slices, and one of them may have a new volume.
            let others = self.offers.range(all_on(agent)).filter(|(_, offer)| offer.member == member);
            for id in others.map(|(&(_, id), _)| id).collect::<Vec<_>>() {
                self.rescind(id);
                offers.push(id);
            }
            filter = NO_FILTER;
        }
        // A call names only so many offers. An agent's capacity is seldom in more pieces.
        for offer in offers.split_off(offers.len().min(limits::TASKS_PER_CALL)) {
            self.call(member, Call::Decline { offer, filter });
        }
        if codec::encoded_len(&tasks) > limits::FRAME_BYTES / 2 {
            for task in tasks.drain(..) {
                self.call(member, Call::Preload(Box::new(task)));
            }
        }
        self.call(member, Call::Accept(Accept { agent, offers, tasks, levels: Vec::new(), filter }));
    }
}
