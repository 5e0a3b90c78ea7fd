//! `capacity-scheduler.xml`, of YARN and of MapReduce v1.

use std::collections::BTreeSet;
use std::ops::Not;
use std::time::Duration;

use anyhow::{Result, bail};
use tender_allocator::policy::Measure;
use tender_protocol::text::{HumanDuration, Text};
use tender_protocol::{Amount, Kind, PoolPath};

use super::acl::Acl;
use super::element::Element;
use super::resources::Parts;
use super::{Import, Properties, module_name, placement_rules};
use crate::entry::path_of;
use crate::file::PoolTable;
use crate::values::{FairBy, PoolKey, Size, Timeout, UpTo, UserKey};

const YARN: &str = "yarn.scheduler.capacity.";
const MR1: &str = "mapred.capacity-scheduler.";
const MONITOR: &str = "yarn.resourcemanager.scheduler.monitor.enable";
/// How far from 100 the capacities of siblings may add up to.
const TOLERANCE: f64 = 0.05;

/// The translation of one file, with the properties that it has not read yet.
struct Reader<'a> {
    properties: Properties,
    import: &'a mut Import,
}

/// Translates the file, and gives the name of its format.
pub(super) fn import(
    properties: Properties,
    site: &mut Properties,
    import: &mut Import,
) -> Result<&'static str> {
    import.file.order = module_name("capacity");
    import.file.undeclared_pools = Some(false);
    let mut reader = Reader { properties, import };
    let format = if !reader.properties.names_after(YARN).is_empty() {
        reader.read_yarn(site)?;
        "YARN's capacity scheduler file"
    } else if !reader.properties.names_after(MR1).is_empty() {
        reader.read_mr1()?;
        "MapReduce's capacity scheduler file"
    } else {
        bail!("it has no property of the Capacity Scheduler; a site file goes with --hadoop-site");
    };
    for setting in reader.properties.rest() {
        import.ignore(&setting);
    }
    Ok(format)
}

impl Reader<'_> {
    /// Takes the property with this key after YARN's prefix.
    fn yarn(&mut self, key: &str) -> Option<Element> {
        self.properties.take(&format!("{YARN}{key}"))
    }

    fn read_yarn(&mut self, site: &mut Properties) -> Result<()> {
        let calculator = self.yarn("resource-calculator").unwrap_or_default().lowercase();
        let is_dominant = calculator.ends_with("dominantresourcecalculator");
        let measure = if is_dominant { Measure::Dominant } else { Measure::One(Kind::Mem) };
        self.import.file.fair_by = Some(Text(FairBy(measure)));
        let lists = self.access_lists("root");
        let acl = Acl::of_root(&lists.iter().collect::<Vec<_>>())?;
        let mut defaults = PoolTable { submit: acl.setting_below(None), ..PoolTable::default() };
        defaults.max_running =
            self.yarn("max-parallel-apps").map(|limit| limit.count().map(u64::from)).transpose()?;
        self.read_preemption(site, &mut defaults)?;
        self.import.set_defaults(None, defaults);
        self.read_user_limits()?;
        // The root is the whole cluster, whatever these say.
        self.yarn("root.capacity");
        self.yarn("root.maximum-capacity");
        if !self.read_children("root", &acl, false)? {
            bail!("{YARN}root.queues is not set");
        }

        let overrides =
            self.properties.switch(&format!("{YARN}queue-mappings-override.enable"))? == Some(true);
        let pools: Vec<_> = self.import.file.pools.keys().filter_map(|key| key.0.pool.clone()).collect();
        let leaf_named = |name: &str| {
            let (first, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
            let pool = pools.iter().find(|pool| pool.as_str().rsplit('/').next() == Some(first))?;
            Some(format!("{pool}{}", rest.replace('.', "/")))
        };
        match self.yarn("queue-mappings") {
            Some(mappings) => placement_rules::from_mappings(&mappings, overrides, leaf_named, self.import)?,
            None => placement_rules::use_default_pool(self.import),
        }
        Ok(())
    }

    fn read_preemption(&mut self, site: &mut Properties, defaults: &mut PoolTable) -> Result<()> {
        let prefix = "yarn.resourcemanager.monitor.capacity.preemption.";
        if site.switch(MONITOR)? != Some(true) || site.switch(&format!("{prefix}observe_only"))? == Some(true)
        {
            self.import.note_preemption_is_off(MONITOR);
            return Ok(());
        }
        let interval = site.millis(&format!("{prefix}monitoring_interval"), 3)?;
        let grace = site.millis(&format!("{prefix}max_wait_before_kill"), 15)?;
        defaults.preempt_after = Some(Text(Timeout(Some(interval))));
        self.import.file.preempt_grace = Some(Text(HumanDuration(grace)));
        Ok(())
    }

    fn read_user_limits(&mut self) -> Result<()> {
        for key in self.properties.names_after(&format!("{YARN}user.")) {
            let Some(user) = key.strip_suffix("max-parallel-apps") else { continue };
            let Some(limit) = self.yarn(&format!("user.{key}")) else { continue };
            let user = user.strip_suffix('.').map(str::parse).transpose().map_err(|why| limit.error(why))?;
            self.import.limit_user(UserKey(user), &limit)?;
        }
        Ok(())
    }

    fn access_lists(&mut self, queue: &str) -> Vec<Element> {
        let keys = ["acl_submit_applications", "acl_administer_queue"];
        keys.iter().filter_map(|key| self.yarn(&format!("{queue}.{key}"))).collect()
    }

    /// Reads the queues inside `parent`, and says whether it has any.
    fn read_children(&mut self, parent: &str, acl: &Acl, is_stopped: bool) -> Result<bool> {
        let Some(list) = self.yarn(&format!("{parent}.queues")) else { return Ok(false) };
        let names: BTreeSet<_> =
            list.text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        let mut percentages = Vec::new();
        for name in &names {
            let queue = format!("{parent}.{name}");
            let path = path_of(&queue).parse().map_err(|why| list.error(why))?;
            let capacity = self.yarn(&format!("{queue}.capacity"));
            let capacity =
                capacity.ok_or_else(|| list.error(format!("{YARN}{queue}.capacity is not set")))?;
            percentages.push(capacity.float().ok());
            self.read_queue(&queue, path, &capacity, acl, is_stopped)?;
        }
        // Children that all have nothing are how YARN writes a queue that is not in use.
        match percentages.into_iter().sum::<Option<f64>>() {
            Some(sum) if sum > 0.0 && (sum - 100.0).abs() > TOLERANCE => {
                Err(list.error(format!("the capacities of these queues add up to {sum:.2}, and not to 100")))
            }
            _ => Ok(!names.is_empty()),
        }
    }

    fn read_queue(
        &mut self,
        queue: &str,
        path: PoolPath,
        capacity: &Element,
        parents_acl: &Acl,
        is_stopped: bool,
    ) -> Result<()> {
        let lists = self.access_lists(queue);
        let acl = parents_acl.of_child(&lists.iter().collect::<Vec<_>>(), self.import)?;
        let mut own = |key: &str| self.yarn(&format!("{queue}.{key}"));
        let is_stopped = own("state").is_some_and(|state| state.lowercase() == "stopped") || is_stopped;
        let is_fair = own("ordering-policy").is_some_and(|policy| policy.lowercase() == "fair");
        let mut table = PoolTable {
            submit: if is_stopped { Some(Vec::new()) } else { acl.setting_below(Some(parents_acl)) },
            max_running: own("max-parallel-apps").map(|limit| limit.count().map(u64::from)).transpose()?,
            preemptible: own("disable_preemption").map(|flag| flag.switch().map(bool::not)).transpose()?,
            order: module_name("fair").filter(|_| is_fair),
            ..PoolTable::default()
        };
        set_capacity(&mut table, Some(capacity), own("maximum-capacity").as_ref())?;
        let creates_children =
            own("auto-create-child-queue.enabled").map(|flag| flag.switch()).transpose()? == Some(true);
        if creates_children {
            self.import.pool(PoolKey::below(Some(path.clone())));
        }
        if !(self.read_children(queue, &acl, is_stopped)? || creates_children) {
            let mut own = |key: &str| self.yarn(&format!("{queue}.{key}"));
            set_user_limit(&mut table, own("minimum-user-limit-percent"), own("user-limit-factor"))?;
        }
        *self.import.pool(PoolKey::of(path)) = table;
        Ok(())
    }

    fn read_mr1(&mut self) -> Result<()> {
        placement_rules::use_default_pool(self.import);
        let keys = self.properties.names_after(&format!("{MR1}queue."));
        let queues: BTreeSet<_> = keys.iter().filter_map(|key| Some(key.rsplit_once('.')?.0)).collect();
        let [percent, factor, reclaim] =
            ["minimum-user-limit-percent", "user-limit-factor", "reclaim-time-limit"]
                .map(|key| self.properties.take(&format!("{MR1}default-{key}")));
        let mut sum = 0.0;
        for queue in queues {
            let mut own = |key| self.properties.take(&format!("{MR1}queue.{queue}.{key}"));
            let mut table = PoolTable::default();
            let capacity = own("capacity").or_else(|| own("guaranteed-capacity"));
            set_capacity(&mut table, capacity.as_ref(), own("maximum-capacity").as_ref())?;
            let percent = own("minimum-user-limit-percent").or(percent.clone());
            set_user_limit(&mut table, percent, own("user-limit-factor").or(factor.clone()))?;
            if let Some(reclaim) = own("reclaim-time-limit").or(reclaim.clone()) {
                table.preempt_after = Some(Text(Timeout(reclaim.duration(Duration::from_secs(1))?)));
            }
            if let Some(capacity) = capacity {
                sum += capacity.float()?.max(0.0);
                if sum > 100.0 + TOLERANCE {
                    return Err(capacity.error("with it, the capacities add up to more than 100"));
                }
            }
            *self.import.pool(PoolKey::of(queue.parse()?)) = table;
        }
        Ok(())
    }
}

/// Sets a pool's minimum or weight, and its maximum.
fn set_capacity(table: &mut PoolTable, capacity: Option<&Element>, maximum: Option<&Element>) -> Result<()> {
    let size = |element: &Element| match element.text.trim() {
        text if text.starts_with('[') => Parts::parse(element)?.into_minimum(element),
        _ if element.float()? == -1.0 => Ok(None),
        _ => format!("{}%", element.number::<100>()?.0)
            .parse()
            .map(|size| Some(Text(size)))
            .map_err(|why| element.error(why)),
    };
    let percent = |size: &Option<Text<Size>>| {
        if let Some(Text(Size::Bound(bound))) = size { bound.percent() } else { None }
    };
    if let Some(capacity) = capacity {
        match capacity.lowercase().strip_suffix('w') {
            Some(weight) => {
                table.weight = Some(Element { text: weight.into(), ..capacity.clone() }.number()?);
            }
            None => table.min = size(capacity)?,
        }
    }
    if let Some(maximum) = maximum {
        table.max = size(maximum)?;
        match percent(&table.max) {
            Some(max) if Some(max) < percent(&table.min) => {
                return Err(maximum.error("it is below the queue's capacity"));
            }
            Some(max) if max == Amount::whole(100) => table.max = None,
            _ => {}
        }
    }
    Ok(())
}

/// Sets a pool's limits on each user. Hadoop's default factor of 1 keeps a lone user from borrowing, and -1 lifts
/// that.
fn set_user_limit(table: &mut PoolTable, percent: Option<Element>, factor: Option<Element>) -> Result<()> {
    table.user_limit_percent = percent.map(|percent| percent.number()).transpose()?;
    table.user_limit_factor = match factor {
        Some(factor) if factor.float()? == -1.0 => None,
        Some(factor) => Some(factor.number()?),
        None => Some(UpTo(Amount::whole(1))),
    };
    Ok(())
}
