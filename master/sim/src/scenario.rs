//! The scenario file.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tender_policy::autoscale;
use tender_protocol::text::{HumanDuration, Text};
use tender_protocol::{
    Attributes, Constraint, DemandId, GangTimeout, Name, Offering, PoolPath, Priority, Resources, Time,
    Topology, User, limits,
};

use super::machine::Machine;
use super::plan::{AgentPlan, Batch, End, JobPlan, Plan, Role, Scaling, WORKER_PREFIX, is_numbered_after};
use super::trace::Trace;

/// A length of time, or a time since the start.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "Text<HumanDuration>")]
pub(super) struct Span(pub(super) Duration);

impl Span {
    fn time(self) -> Time {
        Time(0) + self.0
    }
}

impl From<Text<HumanDuration>> for Span {
    fn from(Text(HumanDuration(length)): Text<HumanDuration>) -> Self {
        Span(length)
    }
}

/// A whole scenario file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scenario {
    pub(super) policy: Option<PathBuf>,
    pub(super) hadoop_site: Option<PathBuf>,
    pub(super) slot: Option<Text<Resources>>,
    until: Option<Span>,
    agents: Vec<AgentTable>,
    pub(super) frameworks: Vec<FrameworkTable>,
    pub(super) autoscale: Option<AutoscaleTable>,
    pub(super) trace: Option<Trace>,
}

/// The scenario's `[autoscale]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AutoscaleTable {
    pub(super) policy: PathBuf,
    /// The resources of each worker.
    resources: Option<String>,
    boot: Option<Span>,
}

impl AutoscaleTable {
    /// Checks that every worker has a size, since there is no machine here whose resources could be detected.
    pub(super) fn check(&self, policy: &autoscale::Policy) -> Result<()> {
        let resources = self.resources.as_deref().unwrap_or_default();
        let is_sized =
            !resources.parse::<Offering>().context("the resources of [autoscale]")?.total.is_empty();
        let have_own_sizes =
            policy.groups.iter().all(|group| group.max == 0 || !group.declaration.resources.is_empty());
        ensure!(is_sized || have_own_sizes, "[autoscale] needs resources, to say how large a worker is");
        Ok(())
    }
}

/// One `[[agents]]` table, which stands for `count` equal agents.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentTable {
    name: Name,
    count: Option<usize>,
    resources: Text<Offering>,
    attributes: Option<Text<Attributes>>,
    start: Option<Span>,
    stop: Option<Span>,
}

/// One `[[frameworks]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FrameworkTable {
    pub(super) name: Name,
    pub(super) tasks: u64,
    pub(super) resources: Text<Resources>,
    pub(super) duration: Option<Span>,
    pub(super) max_time: Option<Span>,
    pub(super) start: Option<Span>,
    pub(super) user: Option<Text<User>>,
    #[serde(default)]
    pub(super) groups: Vec<Text<User>>,
    pub(super) pool: Option<Text<PoolPath>>,
    pub(super) priority: Option<Text<Priority>>,
    pub(super) labels: Option<Text<Attributes>>,
    #[serde(default)]
    pub(super) constraints: Vec<Text<Constraint>>,
    #[serde(default)]
    pub(super) gang: bool,
    pub(super) gang_timeout: Option<Span>,
    pub(super) soft_gang_timeout: Option<Span>,
    pub(super) same: Option<Name>,
    #[serde(default)]
    pub(super) one_per_agent: bool,
}

impl Scenario {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let scenario: Scenario = toml::from_str(text)?;
        let count =
            scenario.agents.iter().fold(0, |sum: usize, table| sum.saturating_add(table.count.unwrap_or(1)));
        let most = limits::Stored::NEWEST.agents;
        ensure!(count <= most, "a cluster can have at most {most} agents");
        for table in &scenario.agents {
            let start = table.start.map_or(Time(0), Span::time);
            ensure!(
                table.stop.is_none_or(|stop| stop.time() > start),
                "the agent {} stops before it starts",
                table.name
            );
        }
        for table in &scenario.frameworks {
            let timeouts = table.gang_timeout.iter().chain(&table.soft_gang_timeout).count();
            ensure!(
                timeouts <= usize::from(table.gang),
                "the framework {} can have one gang timeout, and only with gang = true",
                table.name
            );
            ensure!(
                table.gang || (table.same.is_none() && !table.one_per_agent),
                "the framework {} can have same and one_per_agent only with gang = true",
                table.name
            );
        }
        Ok(scenario)
    }

    /// What is to be played out. `autoscale` is the text of the autoscaling policy.
    pub(super) fn plan(&self, autoscale: Option<String>) -> Result<Plan> {
        let scaling = self.autoscale.as_ref().zip(autoscale).map(|(table, policy)| Scaling {
            policy,
            resources: table.resources.clone().unwrap_or_default(),
            detected: Resources::default(),
            boot: table.boot.map_or(Duration::ZERO, |span| span.0),
        });
        Ok(Plan {
            jobs: self.frameworks.iter().map(FrameworkTable::plan).collect::<Result<_>>()?,
            agents: self.agents()?,
            scaling,
            orders: Vec::new(),
            end: self.until.map_or(End::AtRest, |until| End::At(until.time())),
        })
    }

    fn agents(&self) -> Result<Vec<AgentPlan>> {
        let (mut agents, mut names) = (Vec::new(), BTreeSet::new());
        for table in &self.agents {
            let count = table.count.unwrap_or(1);
            for index in 0..count {
                let name: Name = match count {
                    1 => table.name.clone(),
                    _ => format!("{}-{index}", table.name).parse()?,
                };
                ensure!(
                    self.autoscale.is_none() || !is_numbered_after(&name, WORKER_PREFIX),
                    "{name} is reserved for the autoscaler's workers; choose another name"
                );
                ensure!(names.insert(name.clone()), "two agents are named {name}");
                let attributes = table.attributes.clone().map(|text| text.0).unwrap_or_default();
                agents.push(AgentPlan {
                    machine: Machine::new(name, table.resources.0.clone(), attributes),
                    start: table.start.map_or(Time(0), Span::time),
                    stop: table.stop.map(Span::time),
                });
            }
        }
        Ok(agents)
    }
}

impl FrameworkTable {
    fn plan(&self) -> Result<JobPlan> {
        let start = self.start.map_or(Time(0), Span::time);
        let batch = Batch {
            wanted: start,
            count: self.tasks,
            length: self.duration.map(|span| span.0),
            shape: 0,
            role: if self.gang { Role::GangHead } else { Role::Single },
            is_resumable: false,
        };
        let hard = self.gang_timeout.map(|span| GangTimeout::Hard(span.0));
        let soft = self.soft_gang_timeout.map(|span| GangTimeout::Soft(span.0));
        let plan = JobPlan {
            name: self.name.clone(),
            user: self.user()?,
            groups: self.groups.iter().map(|group| group.0.clone()).collect(),
            pool: self.pool.as_ref().map(|pool| pool.0.clone()),
            priority: self.priority.as_ref().map(|priority| priority.0).unwrap_or_default(),
            labels: self.labels.as_ref().map(|labels| labels.0.clone()).unwrap_or_default(),
            constraints: self.constraints.iter().map(|constraint| constraint.0.clone()).collect(),
            gang_timeout: hard.or(soft),
            topology: Topology { same: self.same.clone(), one_per_agent: self.one_per_agent },
            max_time: self.max_time.map(|span| span.0),
            start,
            shapes: vec![self.resources.0.clone()],
            batches: vec![batch],
        };
        let demand = plan.demand(0, self.tasks);
        let check = if self.gang { plan.gang(vec![(DemandId(0), demand)]).check() } else { demand.check() };
        check.with_context(|| format!("the framework {}", self.name))?;
        Ok(plan)
    }

    fn user(&self) -> Result<User> {
        let of_name =
            || self.name.as_str().parse().with_context(|| format!("give the framework {} a user", self.name));
        self.user.as_ref().map_or_else(of_name, |user| Ok(user.0.clone()))
    }
}
