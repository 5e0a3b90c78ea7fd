//! Finding room for the copies that the plan wants, and launching them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tender_sdk::{
    AgentId, Amount, Constraint, Demand, DemandId, Kind, Name, Offer, Scheduler, Task, TaskId, Volume,
    VolumeId, Waiting,
};

use super::exclusions::ExcludedAgents;
use super::spread::Spread;
use super::versions::Version;

/// Each copy that has volumes needs a demand of its own, and a framework has only so many.
const MOST_DEMANDS: usize = 128;
/// How long what has been found to be full is taken to stay so.
const MEMORY_OF_FULL: Duration = Duration::from_secs(5);
/// How long an agent that is not to have the next copy is not offered for it.
const PASS_OVER: Duration = Duration::from_millis(500);
/// How long there must have been no room before an old copy gives up its own.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long there must have been none before an agent that could not start a copy is tried again.
const SHUNNING: Duration = Duration::from_secs(15);

pub(super) struct Placer {
    scheduler: Scheduler,
    spread: Spread,
    shunned: ExcludedAgents,
    /// Those of the agents that have been offered.
    names: HashMap<AgentId, Name>,
    /// The value that each agent has for the spread.
    values: HashMap<AgentId, Option<Name>>,
    /// The indexes that can go to any agent, and their demand.
    free: (VecDeque<u32>, DemandId),
    /// Those whose volumes exist.
    bound: BTreeMap<u32, (Vec<Volume>, DemandId)>,
    tightened: Instant,
    /// Why the copies wait, and since when.
    wait: Option<(Waiting, Instant)>,
    /// Whether the last launch had to wait for room, so that the next need not find that out anew.
    was_short: bool,
}

/// What came of an offer, or of a look at the volumes.
pub(super) enum Placed {
    Launched(u32, TaskId, AgentId),
    Failed(u32, anyhow::Error),
}

pub(super) fn copy_name(index: u32, version: u32) -> String {
    format!("{index}@v{version}")
}

pub(super) fn index_and_version(name: &str) -> Option<(u32, u32)> {
    let (index, version) = name.split_once("@v")?;
    Some((index.parse().ok()?, version.parse().ok()?))
}

fn is_in_vain(waiting: &Waiting) -> bool {
    waiting.needs_another_agent()
        || matches!(waiting, Waiting::Draining(_) | Waiting::Reserved(_) | Waiting::VolumeMissing(_))
}

fn ids(volumes: &[Volume]) -> Vec<VolumeId> {
    volumes.iter().map(|volume| volume.id).collect()
}

impl Placer {
    pub(super) fn new(scheduler: Scheduler, spread: Option<Name>, version: &Version) -> Result<Self> {
        let demand = scheduler.declare(Demand::new(0, version.template.resources.clone()))?;
        let (shunned, names, values, bound, wait) = Default::default();
        let (spread, free) = (Spread::new(spread), (VecDeque::new(), demand));
        Ok(Placer {
            scheduler,
            spread,
            shunned,
            names,
            values,
            free,
            bound,
            tightened: Instant::now(),
            wait,
            was_short: false,
        })
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.free.0.is_empty() || !self.bound.is_empty()
    }

    pub(super) fn cause_of_wait(&self) -> Option<&Waiting> {
        self.wait.as_ref().map(|(waiting, _)| waiting)
    }

    /// Whether the end of an old copy could let a new one start.
    pub(super) fn lacks_room(&self) -> bool {
        let is_long = |since: &Instant| self.was_short || since.elapsed() >= PATIENCE;
        self.wait.as_ref().is_some_and(|(waiting, since)| {
            is_long(since)
                && !is_in_vain(waiting)
                && !matches!(waiting, Waiting::Recovering | Waiting::ForWorkers | Waiting::ForItsTurn)
        })
    }

    /// Whether nothing that ends would let a new copy start, and it has been so for longer than an agent's restart.
    pub(super) fn is_hopeless(&self) -> bool {
        self.wait
            .as_ref()
            .is_some_and(|(waiting, since)| is_in_vain(waiting) && since.elapsed() >= 3 * PATIENCE)
    }

    /// A copy could not be started on the agent. Says whether another may do better, so that it is no crash.
    pub(super) fn excuse(&mut self, agent: AgentId, version: &Version) -> bool {
        let name = self.names.get(&agent).filter(|_| version.template.volumes.is_empty());
        name.is_some_and(|name| self.shunned.excuse(version.number, name.clone()))
    }

    /// Asks for room for these indexes, in place of the last ones. `staying` has the agent of each current copy.
    pub(super) async fn want(
        &mut self,
        indexes: Vec<u32>,
        staying: Vec<AgentId>,
        version: &Version,
    ) -> Result<Vec<Placed>> {
        let (mut free, mut bound, mut failures) = (VecDeque::new(), BTreeMap::new(), Vec::new());
        let most = if version.template.volumes.is_empty() { usize::MAX } else { MOST_DEMANDS };
        for index in indexes.into_iter().take(most) {
            match self.volumes_of(index, None, version).await {
                Ok(Some(volumes)) if !volumes.is_empty() => _ = bound.insert(index, volumes),
                Ok(_) => free.push_back(index),
                Err(error) => failures.push(Placed::Failed(index, error)),
            }
        }
        let mut values = Vec::new();
        for agent in staying.into_iter().chain(bound.values().map(|volumes| volumes[0].agent)) {
            values.extend(self.value_of(agent).await?);
        }
        self.spread.recount(values);
        self.free.0 = free;
        self.bound
            .extract_if(.., |index, _| !bound.contains_key(index))
            .for_each(|(_, (_, id))| self.scheduler.withdraw(id));
        bound.into_iter().try_for_each(|(index, volumes)| self.bind(index, volumes, version))?;
        if !self.is_waiting() {
            self.wait = None;
            self.spread.tighten();
        }
        self.declare_free(version).map(|()| failures)
    }

    async fn value_of(&mut self, agent: AgentId) -> Result<Option<Name>> {
        if !self.values.contains_key(&agent) {
            let found = self.scheduler.agent(agent).await?;
            self.values
                .insert(agent, found.and_then(|(name, attributes)| self.spread.value_of(&name, &attributes)));
        }
        Ok(self.values[&agent].clone())
    }

    /// Makes those that are missing beside the others, or else on `agent`. Nothing if there is nowhere to make them.
    async fn volumes_of(
        &self,
        index: u32,
        agent: Option<AgentId>,
        version: &Version,
    ) -> Result<Option<Vec<Volume>>> {
        let mut found = Vec::new();
        for wanted in &version.template.volumes {
            found.push(self.scheduler.volume(&wanted.name_for(index)).await?);
        }
        let home = found.iter().flatten().map(|volume| volume.agent).next().or(agent);
        let mut volumes = Vec::new();
        for (wanted, found) in version.template.volumes.iter().zip(found) {
            let name = wanted.name_for(index);
            volumes.push(match (found, wanted.size, home) {
                (Some(volume), ..) => volume,
                (None, None, _) => anyhow::bail!("the pool has no volume {name}; see `tender volume list`"),
                (None, Some(_), None) => return Ok(None),
                (None, Some(size), Some(home)) => self
                    .scheduler
                    .create_volume(home, &name, size)
                    .await
                    .with_context(|| format!("cannot make the volume {name}"))?,
            });
        }
        Ok(Some(volumes))
    }

    fn bind(&mut self, index: u32, volumes: Vec<Volume>, version: &Version) -> Result<()> {
        let demand = version.template.demand(1, version.template.shape(&ids(&volumes)));
        let id = match self.bound.get(&index) {
            Some(&(_, id)) => self.scheduler.redeclare(id, demand).map(|()| id)?,
            None => self.scheduler.declare(demand)?,
        };
        self.bound.insert(index, (volumes, id));
        Ok(())
    }

    /// An agent must also have room for the volumes that are to be made there.
    fn declare_free(&self, version: &Version) -> Result<()> {
        let template = &version.template;
        let sizes = template.volumes.iter().filter_map(|volume| volume.size);
        let disk = sizes.fold(template.resources.get(&Kind::Disk), |sum: Amount, size| sum + size);
        let shape = template.resources.clone().with(Kind::Disk, disk);
        let mut anywhere = template.demand(self.free.0.len(), shape);
        if template.volumes.iter().any(|volume| volume.size.is_some()) {
            anywhere = anywhere.constraint(Constraint::not_preemptible());
        }
        let wishes = self.spread.constraints().into_iter().chain(self.shunned.constraint(version.number));
        let best = wishes.fold(anywhere.clone(), Demand::constraint);
        let demand = if best.check().is_ok() { best } else { anywhere };
        Ok(self.scheduler.redeclare(self.free.1, demand)?)
    }

    /// Nothing if it is declined.
    pub(super) async fn take(&mut self, offer: Offer, version: &Version) -> Result<Option<Vec<Placed>>> {
        let value = self.spread.value_of(offer.agent_name(), offer.attributes());
        self.values.insert(offer.agent(), value.clone());
        self.names.insert(offer.agent(), offer.agent_name().parse()?);
        if let Some((index, (volumes, id))) =
            self.bound.extract_if(.., |_, (_, id)| Some(*id) == offer.demand()).next()
        {
            let placed = self.launch(offer, vec![index], &volumes, version);
            self.scheduler.withdraw(id);
            return placed.map(Some);
        }
        // The room may be that of a copy whose volumes have just been made there.
        let is_promised = self.bound.values().any(|(volumes, _)| volumes[0].agent == offer.agent());
        if offer.demand() != Some(self.free.1) || is_promised || !self.spread.suits(value.as_ref()) {
            offer.decline_for(PASS_OVER);
            return Ok(None);
        }
        let many = if value.is_none() && version.template.volumes.is_empty() { offer.tasks() } else { 1 };
        let indexes: Vec<_> = self.free.0.drain(..many.min(self.free.0.len())).collect();
        value.into_iter().for_each(|value| self.spread.add(value));
        let placed = match indexes[..] {
            [index] if !version.template.volumes.is_empty() => {
                let agent = offer.agent();
                offer.decline_for(Duration::ZERO);
                match self.volumes_of(index, Some(agent), version).await {
                    Ok(volumes) => {
                        self.bind(index, volumes.unwrap_or_default(), version).map(|()| Vec::new())?
                    }
                    Err(error) => vec![Placed::Failed(index, error)],
                }
            }
            _ => self.launch(offer, indexes, &[], version)?,
        };
        if self.tightened.elapsed() >= MEMORY_OF_FULL {
            self.tightened = Instant::now();
            self.spread.tighten();
        }
        self.declare_free(version).map(|()| Some(placed))
    }

    fn launch(
        &mut self,
        offer: Offer,
        indexes: Vec<u32>,
        volumes: &[Volume],
        version: &Version,
    ) -> Result<Vec<Placed>> {
        let (agent, volumes) = (offer.agent(), ids(volumes));
        let task = |&index: &u32| {
            let task = Task::command(version.template.command(index, &volumes)?);
            Ok(task.resources(version.template.shape(&volumes)).name(copy_name(index, version.number)))
        };
        let tasks =
            offer.filter_for(Duration::ZERO).accept(indexes.iter().map(task).collect::<Result<Vec<_>>>()?);
        self.was_short = self.lacks_room();
        self.wait = None;
        Ok(indexes.into_iter().zip(tasks).map(|(index, task)| Placed::Launched(index, task, agent)).collect())
    }

    /// Asks the master why the copies wait, and settles for a worse spread or agent if that may help.
    pub(super) async fn review(&mut self, version: &Version) -> Result<()> {
        match self.scheduler.why().await? {
            Some(Waiting::ForItsTurn) => {}
            Some(_) if !self.free.0.is_empty() && !self.spread.constraints().is_empty() => {
                self.spread.relax();
                self.declare_free(version)?;
            }
            Some(waiting)
                if self.shunned.constraint(version.number).is_some()
                    && (is_in_vain(&waiting)
                        || self.wait.as_ref().is_some_and(|(_, since)| since.elapsed() >= SHUNNING)) =>
            {
                self.shunned.relax();
                self.declare_free(version)?;
            }
            waiting => {
                let alike = self
                    .wait
                    .take()
                    .filter(|(last, _)| Some(is_in_vain(last)) == waiting.as_ref().map(is_in_vain));
                let since = alike.map_or_else(Instant::now, |(_, since)| since);
                self.wait = waiting.map(|waiting| (waiting, since));
            }
        }
        Ok(())
    }
}
