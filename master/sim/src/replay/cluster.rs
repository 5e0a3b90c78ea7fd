//! The machines of a replay: today's agents, and workers like today's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tender_policy::autoscale;
use tender_protocol::messages::autoscale::{AutoscaleView, Group, Mode};
use tender_protocol::messages::views::{AgentState, AgentView, PolicyView, ReservationView, TaskView};
use tender_protocol::{AgentId, Amount, Kind, Name, Offering, Quantities, Resources, Time};

use super::caveats::Caveats;
use crate::machine::Machine;
use crate::plan::{AgentPlan, Scaling, is_numbered_after};

/// A cluster as it is today. The history has no earlier agents or policies.
pub struct Cluster {
    /// All agents, with the autoscaler's workers.
    pub agents: Vec<AgentView>,
    /// What is reserved on the agents.
    pub reservations: Vec<ReservationView>,
    /// The policy in force.
    pub policy: PolicyView,
    /// The autoscaler.
    pub autoscale: AutoscaleView,
}

/// What a replay's tasks can run on.
pub(super) struct Machines {
    pub(super) agents: Vec<AgentPlan>,
    pub(super) scaling: Option<Scaling>,
    /// The ids that `agents` have in the cluster.
    ids: BTreeSet<AgentId>,
    /// Each size that an agent or a worker has.
    sizes: BTreeSet<Quantities>,
    /// How the names of the cluster's real workers begin.
    worker_prefix: Option<String>,
}

impl Machines {
    /// `autoscale` is the YAML of another autoscaling policy than the one in force.
    pub(super) fn new(
        cluster: &Cluster,
        autoscale: Option<String>,
        boot: Duration,
        caveats: &mut Caveats,
    ) -> Result<Self> {
        let view = &cluster.autoscale;
        let (workers, others): (Vec<_>, Vec<_>) =
            cluster.agents.iter().partition(|agent| is_a_workers(&agent.name, view.worker_prefix.as_deref()));
        let (fixed, absent): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|agent| agent.state != AgentState::Unreachable && agent.drain.is_none());
        caveats.absent_agents = absent.len() as u64;

        let mut reservations = BTreeMap::<_, Vec<_>>::new();
        for reservation in &cluster.reservations {
            reservations.entry(reservation.agent).or_default().push(reservation);
        }
        let plan = |agent: &&AgentView| {
            let offering = offering(&agent.total, &reservations.remove(&agent.id).unwrap_or_default());
            let machine = Machine::new(agent.name.clone(), offering, agent.attributes.clone());
            AgentPlan { machine, start: Time(0), stop: None }
        };
        let mut machines = Machines {
            agents: fixed.iter().map(plan).collect(),
            scaling: None,
            ids: fixed.iter().map(|agent| agent.id).collect(),
            sizes: fixed.iter().map(|agent| agent.total.clone()).collect(),
            worker_prefix: view.worker_prefix.clone(),
        };

        if autoscale.is_none() && view.mode == Mode::DryRun {
            caveats.note("The autoscaler is in a dry run, but in the replay it starts and stops workers.");
        }
        if let Some(policy) = autoscale.or_else(|| (view.mode != Mode::Off).then(|| view.text.clone())) {
            let (resources, detected) = worker_defaults(view, &workers, &fixed);
            machines.add_workers(Scaling { policy, resources, detected, boot }, caveats)?;
        } else if !workers.is_empty() {
            caveats.note(
                "The workers are left out, as autoscaling is off; --autoscale names a policy for them.",
            );
        }
        Ok(machines)
    }

    fn add_workers(&mut self, scaling: Scaling, caveats: &mut Caveats) -> Result<()> {
        let policy =
            autoscale::Policy::parse(&scaling.policy).context("cannot use the autoscaling policy")?;
        for group in Group::ALL.into_iter().filter(|&group| policy.group(group).max > 0) {
            let declared = &policy.group(group).declaration.resources;
            let resources = if declared.is_empty() { &scaling.resources } else { declared };
            let size = Offering::new(scaling.detected.clone(), resources)?.total.quantities().clone();
            ensure!(
                size.get(&Kind::Cpus) > Amount::ZERO,
                "the size of a {group} worker is not known; give an autoscaling policy in which that group has resources"
            );
            caveats.note(format!("A {group} worker is taken to have {size}."));
            self.sizes.insert(size);
        }
        if scaling.boot.is_zero() {
            caveats.note(
                "Workers join at once, as the history does not say how long they took; --boot sets that.",
            );
        }
        self.scaling = Some(scaling);
        Ok(())
    }

    /// Whether a task of this shape fits on some idle agent or worker.
    pub(super) fn can_hold(&self, shape: &Quantities) -> bool {
        self.sizes.iter().rev().any(|size| size.contains(shape))
    }

    /// Whether the task ran on one of the agents, or may have on a worker. A stopped worker's name can be unknown.
    pub(super) fn has_host_of(&self, task: &TaskView) -> bool {
        let prefix = self.worker_prefix.as_deref();
        self.ids.contains(&task.agent)
            || task.agent_name.as_ref().is_none_or(|name| is_a_workers(name, prefix))
    }
}

/// Whether the cluster's autoscaler, whose workers have this prefix, gives such a name.
fn is_a_workers(name: &Name, prefix: Option<&str>) -> bool {
    prefix.is_some_and(|prefix| is_numbered_after(name, prefix))
}

/// What an agent offers. Listings only count ports, and an agent must name them, so the numbers are made up.
fn offering(total: &Quantities, reservations: &[&ReservationView]) -> Offering {
    let last_port = (total.get(&Kind::Ports).milli() / 1000).checked_sub(1);
    let ports = last_port.map(|last| 0..=u16::try_from(last).unwrap_or(u16::MAX));
    let total = Resources::from(total.clone()).with_ports(ports.into_iter().collect());
    let (mut unreserved, mut reserved) = (total.clone(), BTreeMap::<_, Resources>::new());
    for ReservationView { pool, resources, .. } in reservations {
        if let Some(part) = unreserved.take(&resources.quantities().clone().into()) {
            *reserved.entry(pool.clone()).or_default() += &part;
        }
    }
    Offering { total, reserved }
}

/// What the provider gives a worker whose group declares no resources, and what a worker has where its declaration is
/// silent. Both are inferred from the workers that have been seen, or failing that from the largest agent.
fn worker_defaults(
    view: &AutoscaleView,
    workers: &[&AgentView],
    fixed: &[&AgentView],
) -> (String, Resources) {
    let in_force = autoscale::Policy::parse(&view.text).ok();
    let is_undeclared =
        |group| in_force.as_ref().is_some_and(|it| it.group(group).declaration.resources.is_empty());
    let sized = || view.groups.iter().filter(|group| !group.size.is_empty());
    let resources = sized().find(|it| is_undeclared(it.group)).map(|group| group.size.to_string());

    let largest = fixed.iter().map(|agent| &agent.total).max();
    let seen = sized().map(|group| &group.size).chain(workers.iter().map(|worker| &worker.total));
    let examples: Vec<_> = seen.chain(largest).collect();
    let mut detected = Offering::default_ports();
    for kind in [Kind::Cpus, Kind::Mem, Kind::Disk] {
        let amount = examples.iter().map(|size| size.get(&kind)).find(|&amount| amount > Amount::ZERO);
        detected = detected.with(kind, amount.unwrap_or_default());
    }
    (resources.unwrap_or_default(), detected)
}
