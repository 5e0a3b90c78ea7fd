//! Finding capacity for the replicas that the plan wants, and launching them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tender_sdk::{
    AgentId, Constraint, Demand, DemandId, Kind, Name, Offer, Scheduler, Task, TaskId, Volume, VolumeId,
    Waiting,
};

use super::exclusions::Exclusions;
use super::spread::Spread;
use super::versions::Version;

/// How many replicas with volumes wait at a time. Each needs a demand of its own, and a framework has only so many.
const MAX_DEMANDS: usize = 128;
/// How long a value of the spread that was found to be full is taken to stay so.
const FULL_EXPIRY: Duration = Duration::from_secs(5);
/// How long an agent that is not to have the next replica is declined.
const DECLINE_TIME: Duration = Duration::from_millis(500);
/// How long there must have been no capacity before an old replica gives up its own.
const CAPACITY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long there must have been no capacity before an excluded agent is tried again.
const EXCLUSION_TIMEOUT: Duration = Duration::from_secs(15);

/// Declares demand for the replicas that are to start, and launches them in the offers that suit them.
pub(super) struct Placer {
    scheduler: Scheduler,
    spread: Spread,
    exclusions: Exclusions,
    /// The names of the agents that have been offered.
    names: HashMap<AgentId, Name>,
    /// The value that each agent has for the spread.
    values: HashMap<AgentId, Option<Name>>,
    /// The waiting indexes that can go to any agent.
    unbound: VecDeque<u32>,
    unbound_demand: DemandId,
    /// The waiting indexes whose volumes exist and so fix their agent, each with its own demand.
    bound: BTreeMap<u32, (Vec<Volume>, DemandId)>,
    /// When the spread last forgot which values are full.
    tightened_at: Instant,
    /// Why the replicas wait, and since when.
    wait: Option<(Waiting, Instant)>,
    /// Whether the last launch had to wait for capacity, so that the next need not find that out anew.
    lacked_capacity: bool,
}

/// What came of the attempt to place the replica with an index.
pub(super) enum Placed {
    Launched(u32, TaskId, AgentId),
    Failed(u32, anyhow::Error),
}

/// A replica's task name, from which a successor learns its index and version.
pub(super) fn replica_name(index: u32, version: u32) -> String {
    format!("{index}@v{version}")
}

/// Parses what [`replica_name`] has written.
pub(super) fn index_and_version(name: &str) -> Option<(u32, u32)> {
    let (index, version) = name.split_once("@v")?;
    Some((index.parse().ok()?, version.parse().ok()?))
}

/// Whether the wait would go on even if other tasks ended.
fn is_unschedulable(waiting: &Waiting) -> bool {
    waiting.needs_another_agent()
        || matches!(
            waiting.on_present_agents(),
            Waiting::Draining(_) | Waiting::Reserved(_) | Waiting::VolumeMissing(_)
        )
}

fn ids(volumes: &[Volume]) -> Vec<VolumeId> {
    volumes.iter().map(|volume| volume.id).collect()
}

impl Placer {
    pub(super) fn new(scheduler: Scheduler, spread: Option<Name>, version: &Version) -> Result<Self> {
        Ok(Placer {
            unbound_demand: scheduler.declare(Demand::new(0, version.template.resources.clone()))?,
            scheduler,
            spread: Spread::new(spread),
            exclusions: Exclusions::default(),
            names: HashMap::new(),
            values: HashMap::new(),
            unbound: VecDeque::new(),
            bound: BTreeMap::new(),
            tightened_at: Instant::now(),
            wait: None,
            lacked_capacity: false,
        })
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.unbound.is_empty() || !self.bound.is_empty()
    }

    pub(super) fn cause_of_wait(&self) -> Option<&Waiting> {
        self.wait.as_ref().map(|(waiting, _)| waiting)
    }

    /// Whether the end of an old replica could let a new one start.
    pub(super) fn lacks_capacity(&self) -> bool {
        let is_for_capacity = |waiting: &Waiting| {
            !is_unschedulable(waiting)
                && !matches!(waiting, Waiting::Recovering | Waiting::ForWorkers | Waiting::ForItsTurn)
        };
        self.cause_of_wait().is_some_and(is_for_capacity)
            && (self.lacked_capacity || self.has_waited(CAPACITY_TIMEOUT))
    }

    /// Whether nothing that ends would let a new replica start, and it has been so for longer than an agent's restart.
    pub(super) fn is_stuck(&self) -> bool {
        self.cause_of_wait().is_some_and(is_unschedulable) && self.has_waited(3 * CAPACITY_TIMEOUT)
    }

    fn has_waited(&self, duration: Duration) -> bool {
        self.wait.as_ref().is_some_and(|(_, since)| since.elapsed() >= duration)
    }

    /// Excludes an agent that could not start a replica. Says whether another agent may do better, so that the failure
    /// is no crash.
    pub(super) fn excuse(&mut self, agent: AgentId, version: &Version) -> bool {
        let name = self.names.get(&agent).filter(|_| version.template.volumes.is_empty());
        name.is_some_and(|name| self.exclusions.excuse(version.number, name.clone()))
    }

    /// Declares demand for these indexes, in place of the last ones, and returns those whose volumes are at fault.
    /// `staying` has the agent of each current replica.
    pub(super) async fn request(
        &mut self,
        indexes: Vec<u32>,
        staying: Vec<AgentId>,
        version: &Version,
    ) -> Result<Vec<Placed>> {
        let mut unbound = VecDeque::new();
        let mut bound = BTreeMap::new();
        let mut failures = Vec::new();
        let limit = if version.template.volumes.is_empty() { usize::MAX } else { MAX_DEMANDS };
        for index in indexes.into_iter().take(limit) {
            match self.volumes_of(index, None, version).await {
                Ok(Some(volumes)) if !volumes.is_empty() => _ = bound.insert(index, volumes),
                Ok(_) => unbound.push_back(index),
                Err(error) => failures.push(Placed::Failed(index, error)),
            }
        }
        let mut values = Vec::new();
        for agent in staying.into_iter().chain(bound.values().map(|volumes| volumes[0].agent)) {
            if let Some(value) = self.value_of(agent).await? {
                values.push(value);
            }
        }
        self.spread.recount(values);
        self.unbound = unbound;
        for (_, (_, demand)) in self.bound.extract_if(.., |index, _| !bound.contains_key(index)) {
            self.scheduler.withdraw(demand);
        }
        for (index, volumes) in bound {
            self.bind(index, volumes, version)?;
        }
        if !self.is_waiting() {
            self.wait = None;
            self.spread.tighten();
        }
        self.declare_unbound(version)?;
        Ok(failures)
    }

    /// An agent's value for the spread. The master is asked once for an agent that has not been offered.
    async fn value_of(&mut self, agent: AgentId) -> Result<Option<Name>> {
        if !self.values.contains_key(&agent) {
            let found = self.scheduler.agent(agent).await?;
            let value = found.and_then(|(name, attributes)| self.spread.value_of(&name, &attributes));
            self.values.insert(agent, value);
        }
        Ok(self.values[&agent].clone())
    }

    /// Finds a replica's volumes, and makes the missing ones beside the others or else on `agent`. It returns `None` if
    /// there is nowhere to make them.
    async fn volumes_of(
        &self,
        index: u32,
        agent: Option<AgentId>,
        version: &Version,
    ) -> Result<Option<Vec<Volume>>> {
        let mut found = Vec::new();
        for mount in &version.template.volumes {
            found.push(self.scheduler.volume(&mount.name_for(index)).await?);
        }
        let home = found.iter().flatten().map(|volume| volume.agent).next().or(agent);
        let mut volumes = Vec::new();
        for (mount, found) in version.template.volumes.iter().zip(found) {
            let name = mount.name_for(index);
            volumes.push(match (found, mount.size, home) {
                (Some(volume), ..) => volume,
                (None, None, _) => bail!("the pool has no volume {name}; see `tender volume list`"),
                (None, Some(_), None) => return Ok(None),
                (None, Some(size), Some(home)) => {
                    let created = self.scheduler.create_volume(home, &name, size).await;
                    created.with_context(|| format!("cannot make the volume {name}"))?
                }
            });
        }
        Ok(Some(volumes))
    }

    /// Declares the demand of a replica whose volumes exist.
    fn bind(&mut self, index: u32, volumes: Vec<Volume>, version: &Version) -> Result<()> {
        let demand = version.template.demand(1, version.template.shape(&ids(&volumes)));
        let id = match self.bound.get(&index) {
            Some(&(_, id)) => self.scheduler.redeclare(id, demand).map(|()| id)?,
            None => self.scheduler.declare(demand)?,
        };
        self.bound.insert(index, (volumes, id));
        Ok(())
    }

    /// Declares the demand of the unbound replicas, which includes the disk for the volumes that are to be made.
    fn declare_unbound(&self, version: &Version) -> Result<()> {
        let template = &version.template;
        let sizes = template.volumes.iter().filter_map(|volume| volume.size);
        let disk = sizes.fold(template.resources.get(&Kind::Disk), |sum, size| sum + size);
        let shape = template.resources.clone().with(Kind::Disk, disk);
        let mut anywhere = template.demand(self.unbound.len(), shape);
        if template.volumes.iter().any(|volume| volume.size.is_some()) {
            anywhere = anywhere.constraint(Constraint::not_preemptible());
        }
        let preferences =
            self.spread.constraints().into_iter().chain(self.exclusions.constraint(version.number));
        let best = preferences.fold(anywhere.clone(), Demand::constraint);
        let demand = if best.check().is_ok() { best } else { anywhere };
        Ok(self.scheduler.redeclare(self.unbound_demand, demand)?)
    }

    /// Launches waiting replicas in an offer, or makes the volumes of one on its agent. It returns `None` if the offer
    /// does not suit.
    pub(super) async fn handle_offer(
        &mut self,
        offer: Offer,
        version: &Version,
    ) -> Result<Option<Vec<Placed>>> {
        let value = self.spread.value_of(offer.agent_name(), offer.attributes());
        self.values.insert(offer.agent(), value.clone());
        self.names.insert(offer.agent(), offer.agent_name().parse()?);
        if let Some((index, (volumes, id))) =
            self.bound.extract_if(.., |_, (_, id)| Some(*id) == offer.demand()).next()
        {
            let placed = self.launch(offer, vec![index], &volumes, version);
            self.scheduler.withdraw(id);
            return Ok(Some(placed));
        }
        // The offered capacity may be meant for a replica whose volumes have just been made there.
        let is_promised = self.bound.values().any(|(volumes, _)| volumes[0].agent == offer.agent());
        if offer.demand() != Some(self.unbound_demand) || is_promised || !self.spread.suits(value.as_ref()) {
            offer.decline_for(DECLINE_TIME);
            return Ok(None);
        }
        let count = if value.is_none() && version.template.volumes.is_empty() { offer.tasks() } else { 1 };
        let indexes: Vec<_> = self.unbound.drain(..count.min(self.unbound.len())).collect();
        if let Some(value) = value {
            self.spread.add(value);
        }
        let placed = match indexes[..] {
            [index] if !version.template.volumes.is_empty() => {
                let agent = offer.agent();
                offer.decline_for(Duration::ZERO);
                match self.volumes_of(index, Some(agent), version).await {
                    Ok(volumes) => {
                        self.bind(index, volumes.unwrap_or_default(), version)?;
                        Vec::new()
                    }
                    Err(error) => vec![Placed::Failed(index, error)],
                }
            }
            _ => self.launch(offer, indexes, &[], version),
        };
        if self.tightened_at.elapsed() >= FULL_EXPIRY {
            self.tightened_at = Instant::now();
            self.spread.tighten();
        }
        self.declare_unbound(version)?;
        Ok(Some(placed))
    }

    /// Launches a replica for each index in the offer.
    fn launch(
        &mut self,
        offer: Offer,
        indexes: Vec<u32>,
        volumes: &[Volume],
        version: &Version,
    ) -> Vec<Placed> {
        let agent = offer.agent();
        let volumes = ids(volumes);
        let task = |&index: &u32| {
            let task = Task::command(version.template.command(index, &volumes));
            task.resources(version.template.shape(&volumes)).name(replica_name(index, version.number))
        };
        let tasks = offer.filter_for(Duration::ZERO).accept(indexes.iter().map(task));
        self.lacked_capacity = self.lacks_capacity();
        self.wait = None;
        indexes.into_iter().zip(tasks).map(|(index, task)| Placed::Launched(index, task, agent)).collect()
    }

    /// Asks the master why the replicas wait, and settles for a worse spread or agent if that may help.
    pub(super) async fn review(&mut self, version: &Version) -> Result<()> {
        match self.scheduler.why().await? {
            Some(Waiting::ForItsTurn) => {}
            Some(_) if !self.unbound.is_empty() && !self.spread.constraints().is_empty() => {
                self.spread.relax();
                self.declare_unbound(version)?;
            }
            Some(waiting)
                if self.exclusions.constraint(version.number).is_some()
                    && (is_unschedulable(&waiting) || self.has_waited(EXCLUSION_TIMEOUT)) =>
            {
                self.exclusions.relax();
                self.declare_unbound(version)?;
            }
            waiting => {
                // The wait goes on being timed for as long as it is of the same kind.
                let kind = waiting.as_ref().map(is_unschedulable);
                let same_wait = self.wait.as_ref().filter(|(last, _)| Some(is_unschedulable(last)) == kind);
                let since = same_wait.map_or_else(Instant::now, |&(_, since)| since);
                self.wait = waiting.map(|waiting| (waiting, since));
            }
        }
        Ok(())
    }
}
