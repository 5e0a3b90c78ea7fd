//! Offers, and the answers to them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use tender_mesos::parcels::Note;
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
use super::{Bridge, Effect, Leader};

const DEFAULT_FILTER: Duration = Duration::from_secs(5);
/// Mesos offers nothing again before its next allocation, and frameworks count on that pause.
const ALLOCATION_INTERVAL: Duration = Duration::from_secs(1);
const NO_FILTER: Filter = Filter::For(Duration::ZERO);
/// For what a framework has said that it does not want. It is offered again if more is free.
const UNWANTED: Filter = Filter::For(Duration::from_secs(600));
/// That of Mesos's agents. An offer must name one.
const AGENT_PORT: u16 = 5051;
const OFFERS_PER_EVENT: usize = 1024;

pub(super) struct Held {
    member: FrameworkId,
    host: Name,
    basket: MesosResources,
    lots: ReservationSlices,
}

/// An ACCEPT while its operations are applied.
pub(super) struct AcceptOp {
    pub(super) member: FrameworkId,
    pub(super) role: String,
    pub(super) user: User,
    pub(super) agent: AgentId,
    pub(super) host: Name,
    /// What is left.
    pub(super) basket: MesosResources,
    pub(super) lots: ReservationSlices,
    pub(super) tasks: Vec<TaskSpec>,
    /// The size of those tasks.
    pub(super) bytes: usize,
    /// How many tasks the scheduler has named.
    pub(super) tried: usize,
    pub(super) has_changed_lots: bool,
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

fn all_on(agent: AgentId) -> RangeInclusive<(AgentId, OfferId)> {
    (agent, OfferId { term: Term(0), number: 0 })
        ..=(agent, OfferId { term: Term(u64::MAX), number: u64::MAX })
}

fn filter_of(filters: Option<Filters>) -> Filter {
    match filters.and_then(|it| seconds(it.refuse_seconds?)).unwrap_or(DEFAULT_FILTER) {
        Duration::ZERO => Filter::For(ALLOCATION_INTERVAL / 4),
        length => Filter::For(length.max(ALLOCATION_INTERVAL)),
    }
}

impl Bridge {
    pub(super) fn offer(&mut self, member: FrameworkId, offer: Offer) {
        let (Offer { id, host, attributes, resources, background, .. }, agent) = (&offer, offer.epoch.agent);
        let (role, is_offered) = (self.members[&member].role.clone(), self.members[&member].is_offered);
        let wanted = background
            .as_ref()
            .filter(|it| is_offered && self.profile.takes(&role, resources.quantities(), &it.total));
        let Some(background) = wanted else {
            return self.call(
                member,
                Call::Decline { offer: *id, filter: if is_offered { UNWANTED } else { NO_FILTER } },
            );
        };
        let lots = ReservationSlices::new(background, &role, &self.profile.user);
        let own = self
            .reserving
            .range((agent, *TaskId::all_of(member).start())..=(agent, *TaskId::all_of(member).end()));
        let in_use = (own.flat_map(|(_, task)| self.tasks[task].note.reserved.clone()))
            .chain(
                background
                    .neighbours
                    .iter()
                    .filter_map(|note| Note::unpack(note))
                    .flat_map(|note| note.reserved),
            )
            .chain(
                self.offers
                    .range(all_on(agent))
                    .take_while(|_| !lots.is_empty())
                    .flat_map(|(_, held)| held.basket.reserved()),
            );
        let basket = lots.sort(resources, in_use);
        let executors =
            self.executors.range((agent, Id::default())..).take_while(|((other, _), _)| *other == agent);
        let described = mesos::Offer {
            id: offer_id((agent, *id)),
            framework_id: self.profile.id(),
            agent_id: Id::of(agent),
            hostname: host.to_string(),
            url: Url { scheme: "http", address: Address::new(host.as_str(), AGENT_PORT), path: "/slave(1)" },
            resources: basket.write(&role, self.profile.info.can(Capability::ReservationRefinement)),
            attributes: Attribute::list(attributes),
            executor_ids: executors.map(|((_, id), _)| id.clone()).collect(),
            allocation_info: Allocation { role: Some(role) },
        };
        self.offers.insert((agent, *id), Held { member, host: host.clone(), basket, lots });
        self.agents_of_offers.insert(*id, agent);
        match self.effects.last_mut() {
            Some(Effect::Event(Event::Offers { offers })) if offers.len() < OFFERS_PER_EVENT => {
                offers.push(described);
            }
            _ => self.tell(Event::Offers { offers: vec![described] }),
        }
    }

    fn remove_offer(&mut self, key: (AgentId, OfferId)) -> Option<Held> {
        self.offers.remove(&key).inspect(|_| _ = self.agents_of_offers.remove(&key.1))
    }

    pub(super) fn rescind(&mut self, id: OfferId) {
        if let Some(&agent) = self.agents_of_offers.get(&id) {
            self.remove_offer((agent, id));
            self.tell(Event::Rescind { offer_id: offer_id((agent, id)) });
        }
    }

    pub(super) fn rescind_dropped_roles(&mut self) {
        let dropped = self
            .offers
            .iter()
            .filter(|(_, held)| !self.profile.roles.contains(&self.members[&held.member].role));
        for (offer, member) in dropped.map(|(&(_, id), held)| (id, held.member)).collect::<Vec<_>>() {
            self.rescind(offer);
            self.call(member, Call::Decline { offer, filter: NO_FILTER });
        }
    }

    pub(super) fn decline(&mut self, decline: &mesos::Accept) {
        self.give_back(&decline.offer_ids, filter_of(decline.filters));
    }

    fn give_back(&mut self, ids: &[Id], filter: Filter) {
        for key in ids.iter().filter_map(parse_offer_id) {
            self.remove_offer(key)
                .inspect(|held| self.call(held.member, Call::Decline { offer: key.1, filter }));
        }
    }

    /// An error means that nothing has been done.
    pub(crate) async fn accept(&mut self, accept: mesos::Accept, leader: &impl Leader) -> Result<(), String> {
        if accept.operations.len() > limits::MESOS_OPERATIONS {
            return Err(format!("an ACCEPT can have at most {} operations", limits::MESOS_OPERATIONS));
        }
        let steps: Vec<_> =
            accept.operations.into_iter().map(OperationStep::read).collect::<Result<_, _>>()?;
        let mut deal = match self.open_deal(&accept.offer_ids) {
            Ok(deal) => deal,
            Err(why) => {
                self.give_back(&accept.offer_ids, Filter::Brief);
                steps.into_iter().for_each(|step| self.drop_step(step, why));
                return Ok(());
            }
        };
        for step in steps {
            self.apply(&mut deal, step, leader).await;
        }
        self.close_deal(deal, filter_of(accept.filters));
        Ok(())
    }

    fn open_deal(&mut self, ids: &[Id]) -> Result<AcceptOp, &'static str> {
        let known = |id| parse_offer_id(id).filter(|key| self.offers.contains_key(key));
        let keys: BTreeSet<_> =
            ids.iter().map(known).collect::<Option<_>>().ok_or("an offer is no longer valid")?;
        let latest @ &(agent, _) = keys.last().ok_or("no offer is named")?;
        let Held { member, host, lots, .. } = &self.offers[latest];
        if keys.len() < ids.len() {
            return Err("an offer is named twice");
        } else if keys.iter().any(|key| (key.0, self.offers[key].member) != (agent, *member)) {
            return Err("the offers are of several agents or roles");
        }
        let mut deal = AcceptOp {
            member: *member,
            role: self.members[member].role.clone(),
            user: self.profile.user.clone(),
            agent,
            host: host.clone(),
            basket: MesosResources::default(),
            lots: lots.clone(),
            tasks: Vec::new(),
            bytes: 0,
            tried: 0,
            has_changed_lots: false,
            offers: keys.iter().map(|&(_, id)| id).collect(),
        };
        keys.into_iter()
            .filter_map(|key| self.remove_offer(key))
            .for_each(|held| deal.basket.merge(held.basket));
        Ok(deal)
    }

    fn close_deal(&mut self, deal: AcceptOp, mut filter: Filter) {
        let AcceptOp { member, agent, mut offers, mut tasks, .. } = deal;
        if deal.has_changed_lots {
            // The member's other offers there are sorted by the old lots, and one of them may have a new volume.
            let others = self.offers.range(all_on(agent)).filter(|(_, held)| held.member == member);
            let others: Vec<_> = others.map(|(&(_, id), _)| id).collect();
            others.iter().for_each(|&id| self.rescind(id));
            offers.extend(others);
            filter = NO_FILTER;
        }
        // A call names only so many. The agent's whole room is seldom in more pieces.
        for offer in offers.split_off(offers.len().min(limits::TASKS_PER_CALL)) {
            self.call(member, Call::Decline { offer, filter });
        }
        if codec::encoded_len(&tasks) > limits::FRAME_BYTES / 2 {
            tasks.drain(..).for_each(|task| self.call(member, Call::Preload(Box::new(task))));
        }
        self.call(member, Call::Accept(Accept { agent, offers, tasks, levels: Vec::new(), filter }));
    }
}
