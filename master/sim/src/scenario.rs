//! The scenario file.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tender_policy::autoscale;
use tender_protocol::text::Text;
use tender_protocol::{
    Attributes, Constraint, Name, Offering, PoolPath, Priority, Resources, Time, User, limits,
};

use super::trace::Trace;

pub(super) const WORKER_PREFIX: &str = "worker-auto-";

/// A length of time, or a time since the start.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "Text<humantime::Duration>")]
pub(super) struct Span(pub(super) Duration);

impl Span {
    pub(super) fn time(self) -> Time {
        Time(0) + self.0
    }
}

impl From<Text<humantime::Duration>> for Span {
    fn from(text: Text<humantime::Duration>) -> Self {
        Span(text.0.into())
    }
}

/// A whole scenario file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scenario {
    pub(super) policy: Option<PathBuf>,
    pub(super) hadoop_site: Option<PathBuf>,
    pub(super) slot: Option<Text<Resources>>,
    pub(super) until: Option<Span>,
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
    pub(super) resources: Option<String>,
    pub(super) boot: Option<Span>,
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
pub(super) struct AgentTable {
    name: Name,
    count: Option<usize>,
    pub(super) resources: Text<Offering>,
    pub(super) attributes: Option<Text<Attributes>>,
    pub(super) start: Option<Span>,
    pub(super) stop: Option<Span>,
}

/// One `[[frameworks]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FrameworkTable {
    pub(super) name: Name,
    pub(super) tasks: u64,
    pub(super) resources: Text<Resources>,
    pub(super) duration: Option<Span>,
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
        }
        Ok(scenario)
    }

    /// Each agent, with its name.
    pub(super) fn agents(&self) -> Result<Vec<(Name, &AgentTable)>> {
        let (mut agents, mut names) = (Vec::new(), BTreeSet::new());
        for table in &self.agents {
            let count = table.count.unwrap_or(1);
            for index in 0..count {
                let name: Name = match count {
                    1 => table.name.clone(),
                    _ => format!("{}-{index}", table.name).parse()?,
                };
                let suffix = name.as_str().strip_prefix(WORKER_PREFIX);
                let is_a_workers = suffix.is_some_and(|number| number.parse::<u64>().is_ok());
                ensure!(
                    self.autoscale.is_none() || !is_a_workers,
                    "{name} is a name that the autoscaler gives; choose another"
                );
                ensure!(names.insert(name.clone()), "two agents are named {name}");
                agents.push((name, table));
            }
        }
        Ok(agents)
    }
}

impl FrameworkTable {
    pub(super) fn user(&self) -> Result<User> {
        let of_name =
            || self.name.as_str().parse().with_context(|| format!("give the framework {} a user", self.name));
        self.user.as_ref().map_or_else(of_name, |user| Ok(user.0.clone()))
    }
}
