//! The `<allocations>` file of the fair schedulers of MapReduce v1, YARN and Spark.

use std::time::Duration;

use anyhow::Result;
use tender_allocator::policy::Measure;
use tender_protocol::{Amount, Kind, PoolPath, Quantities};

use super::acl::Acl;
use super::element::Element;
use super::resources::Parts;
use super::{Import, Properties, placement_rules};
use crate::policy::file::{PoolTable, module_name};
use crate::policy::values::{FairBy, PoolKey, Size, Timeout, UpTo, UserKey};
use crate::text::Text;

/// Elements that only YARN's files have.
const YARN_ELEMENTS: [&str; 14] = [
    "queue",
    "minResources",
    "maxResources",
    "maxRunningApps",
    "schedulingPolicy",
    "aclSubmitApps",
    "aclAdministerApps",
    "userMaxAppsDefault",
    "queueMaxAppsDefault",
    "queueMaxResourcesDefault",
    "defaultQueueSchedulingPolicy",
    "defaultQueueSchedulingMode",
    "defaultFairSharePreemptionTimeout",
    "queuePlacementPolicy",
];
const DEFAULT_ORDER: [&str; 3] =
    ["defaultPoolSchedulingMode", "defaultQueueSchedulingPolicy", "defaultQueueSchedulingMode"];
const ORDER: [&str; 2] = ["schedulingMode", "schedulingPolicy"];
const ACLS: [&str; 2] = ["aclSubmitApps", "aclAdministerApps"];
const SLOTS: [&str; 4] = ["minMaps", "minReduces", "maxMaps", "maxReduces"];
const QUEUES: [&str; 2] = ["queue", "pool"];

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    MapReduce,
    Yarn,
    Spark,
}

struct Reader<'a> {
    dialect: Dialect,
    slot: &'a Quantities,
    preempts: bool,
    default_order: &'static str,
    import: &'a mut Import,
}

/// What a queue's children need to know of it.
struct Parent {
    path: Option<PoolPath>,
    order: &'static str,
    acl: Acl,
    limits_new_children: bool,
}

fn named<'a>(element: &'a Element, names: &'a [&str]) -> impl DoubleEndedIterator<Item = &'a Element> {
    element.children.iter().filter(|child| names.contains(&child.name.as_str()))
}

/// Returns the name of the format.
pub(super) fn import(
    root: &Element,
    site: &mut Properties,
    slot: &Quantities,
    import: &mut Import,
) -> Result<&'static str> {
    let (dialect, format, prefix) = if root.holds(&YARN_ELEMENTS) {
        (Dialect::Yarn, "YARN's fair scheduler file", "yarn.scheduler.fair")
    } else if root.holds(&["minShare"]) {
        (Dialect::Spark, "Spark's fair scheduler file", "spark")
    } else {
        (Dialect::MapReduce, "MapReduce's fair scheduler file", "mapred.fairscheduler")
    };
    let mut switch = |name| {
        let of_mr1 = site.switch(&format!("mapred.fairscheduler.{name}"))?;
        anyhow::Ok(site.switch(&format!("yarn.scheduler.fair.{name}"))?.or(of_mr1).unwrap_or(false))
    };
    let preempts = switch("preemption")? & !switch("preemption.only.log")?;
    import.file.size_based = switch("sizebasedweight")?.then_some(true);
    if !preempts && dialect != Dialect::Spark {
        import.note_preemption_is_off(&format!("{prefix}.preemption"));
    }
    if dialect == Dialect::Yarn {
        import.file.fair_by = Some(Text(FairBy(Measure::One(Kind::Mem))));
        let grace = site
            .take("yarn.scheduler.fair.waitTimeBeforeKill")
            .map(|it| it.duration(Duration::from_millis(1)));
        let grace = grace.transpose()?.flatten().unwrap_or(Duration::from_secs(15));
        import.file.preempt_grace = preempts.then(|| Text(grace.into()));
    }
    match dialect {
        _ if root.holds(&["queuePlacementPolicy"]) => {}
        Dialect::Spark => placement_rules::use_default_pool(import),
        Dialect::MapReduce | Dialect::Yarn => {
            placement_rules::from_yarn_site(site, import)?;
            placement_rules::from_mr1_site(site, import)?;
        }
    }
    let default_order = if dialect == Dialect::Spark { "fifo" } else { "fair" };
    Reader { dialect, slot, preempts, default_order, import }.read(root)?;
    Ok(format)
}

impl Reader<'_> {
    fn read(mut self, allocations: &Element) -> Result<()> {
        self.default_order =
            self.order(named(allocations, &DEFAULT_ORDER).next_back())?.unwrap_or(self.default_order);
        let mut defaults = PoolTable::default();
        for element in &allocations.children {
            self.top_setting(element, &mut defaults)?;
        }

        let is_root = |queue: &&Element| {
            self.dialect == Dialect::Yarn
                && queue.attribute("name").is_some_and(|name| name.eq_ignore_ascii_case("root"))
        };
        let explicit_root = named(allocations, &QUEUES).find(is_root);
        if let Some(sibling) =
            named(allocations, &QUEUES).find(|queue| explicit_root.is_some() && !is_root(queue))
        {
            return Err(sibling.error("it is beside the root queue; put it inside"));
        }
        let root = self.root(explicit_root.unwrap_or(&Element::default()), &mut defaults)?;
        self.import.file.order = module_name(root.order);
        defaults.order = module_name(self.default_order).filter(|_| self.default_order != root.order);
        defaults.submit = root.acl.setting_below(None);
        if defaults != PoolTable::default() {
            *self.import.file.pool(PoolKey::below(None)) = defaults;
        }
        named(explicit_root.unwrap_or(allocations), &QUEUES).try_for_each(|queue| self.queue(queue, &root))
    }

    fn top_setting(&mut self, element: &Element, defaults: &mut PoolTable) -> Result<()> {
        match element.name.as_str() {
            "user" => self.user(element)?,
            "userMaxJobsDefault" | "userMaxAppsDefault" => {
                self.import.file.user(UserKey(None)).max_running = Some(element.count()?.into());
            }
            "poolMaxJobsDefault" | "queueMaxAppsDefault" => {
                defaults.max_running = Some(element.count()?.into())
            }
            "queueMaxResourcesDefault" => defaults.max = self.maximum(element)?,
            "defaultMinSharePreemptionTimeout" => defaults.preempt_after = self.timeout(element)?,
            "defaultFairSharePreemptionTimeout" | "fairSharePreemptionTimeout" => {
                defaults.fair_preempt_after = self.timeout(element)?;
            }
            "defaultFairSharePreemptionThreshold" => defaults.fair_preempt_below = self.threshold(element)?,
            "queuePlacementPolicy" => placement_rules::from_placement_policy(element, self.import)?,
            name if QUEUES.contains(&name) || DEFAULT_ORDER.contains(&name) => {}
            _ => self.import.ignore(element),
        }
        Ok(())
    }

    fn user(&mut self, user: &Element) -> Result<()> {
        let name = user.attribute("name").unwrap_or_default().parse().map_err(|why| user.error(why))?;
        let key = UserKey(Some(name));
        for element in &user.children {
            match element.name.as_str() {
                "maxRunningJobs" | "maxRunningApps" => {
                    self.import.file.user(key.clone()).max_running = Some(element.count()?.into())
                }
                _ => self.import.ignore(element),
            }
        }
        Ok(())
    }

    /// What the root queue passes down becomes a default for all pools.
    fn root(&mut self, root: &Element, defaults: &mut PoolTable) -> Result<Parent> {
        for element in &root.children {
            let name = element.name.as_str();
            if name == "maxChildResources" {
                defaults.max = self.maximum(element)?;
            } else if !(self.inherited_setting(element, defaults)?
                || [QUEUES, ORDER, ACLS].as_flattened().contains(&name))
            {
                self.import.note(element, "of the root queue is ignored");
            }
        }
        let order = match self.dialect {
            Dialect::Yarn => self.parents_order(root)?,
            Dialect::MapReduce | Dialect::Spark => "fair",
        };
        let acl = Acl::of_root(&named(root, &ACLS).collect::<Vec<_>>())?;
        Ok(Parent {
            path: None,
            order,
            acl,
            limits_new_children: root.children.iter().any(|it| it.name == "maxChildResources"),
        })
    }

    fn queue(&mut self, queue: &Element, parent: &Parent) -> Result<()> {
        let path = self.path(queue, parent)?;
        let is_parent = self.dialect == Dialect::Yarn
            && (queue.attribute("type") == Some("parent") || queue.holds(&QUEUES));
        let order = match is_parent {
            true => self.parents_order(queue)?,
            false => self.order(named(queue, &ORDER).next_back())?.unwrap_or(self.default_order),
        };
        let acl = parent.acl.of_child(&named(queue, &ACLS).collect::<Vec<_>>(), self.import)?;
        let mut table = self.import.file.pool(PoolKey::of(path.clone())).clone();
        table.order = module_name(order).filter(|_| order != self.default_order);
        table.submit = acl.setting_below(Some(&parent.acl));
        // YARN does not hand a queue's order down.
        let mut below = PoolTable {
            order: module_name(self.default_order).filter(|_| is_parent && table.order.is_some()),
            ..PoolTable::default()
        };

        for element in &queue.children {
            match element.name.as_str() {
                "weight" => table.weight = self.lenient(element, element.number())?,
                "minShare" => table.min = self.lenient(element, element.count())?.and_then(cores),
                "minResources" => table.min = self.minimum(element, parent.order)?,
                "maxResources" => table.max = self.maximum(element)?,
                "maxChildResources" => below.max = self.maximum(element)?,
                "maxRunningJobs" | "maxRunningApps" => table.max_running = Some(element.count()?.into()),
                name if ORDER.contains(&name) || ACLS.contains(&name) || SLOTS.contains(&name) => {}
                name if is_parent && QUEUES.contains(&name) => {}
                _ if self.inherited_setting(element, &mut table)? => {}
                _ => self.import.note(element, format_args!("of {path} is ignored")),
            }
        }
        self.slots(queue, &mut table)?;
        if parent.limits_new_children && table.max.is_none() {
            table.max = "100%".parse().ok().map(Text);
        }

        let this = Parent {
            path: Some(path.clone()),
            order,
            acl,
            limits_new_children: below.max.is_some() || parent.limits_new_children,
        };
        *self.import.file.pool(PoolKey::of(path.clone())) = table;
        if below != PoolTable::default() {
            *self.import.file.pool(PoolKey::below(Some(path))) = below;
        }
        named(queue, &QUEUES).filter(|_| is_parent).try_for_each(|child| self.queue(child, &this))
    }

    fn path(&self, queue: &Element, parent: &Parent) -> Result<PoolPath> {
        let mut name = queue.attribute("name").ok_or_else(|| queue.error("it has no name"))?.to_owned();
        if self.dialect == Dialect::Yarn {
            if name.contains('.') {
                return Err(
                    queue.error(format!("the name {name:?} has a dot; put one queue inside the other"))
                );
            }
            name = name.replace("_dot_", ".");
        }
        let path = parent.path.as_ref().map_or(name.clone(), |parent| format!("{parent}/{name}"));
        path.parse().map_err(|why| queue.error(why))
    }

    /// Says whether the element is such a setting.
    fn inherited_setting(&mut self, element: &Element, table: &mut PoolTable) -> Result<bool> {
        match element.name.as_str() {
            "minSharePreemptionTimeout" => table.preempt_after = self.timeout(element)?,
            "fairSharePreemptionTimeout" => table.fair_preempt_after = self.timeout(element)?,
            "fairSharePreemptionThreshold" => table.fair_preempt_below = self.threshold(element)?,
            "allowPreemptionFrom" => table.preemptible = Some(element.switch()?).filter(|allowed| !allowed),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn order(&mut self, element: Option<&Element>) -> Result<Option<&'static str>> {
        let Some(element) = element else { return Ok(None) };
        let known = ["fair", "fifo", "drf"].into_iter().find(|order| *order == element.lowercase());
        let unknown = || element.error(format!("{:?} is not fair, fifo or drf", element.text.trim()));
        self.lenient(element, known.ok_or_else(unknown))
    }

    fn parents_order(&mut self, queue: &Element) -> Result<&'static str> {
        match self.order(named(queue, &ORDER).next_back())? {
            Some("fifo") => Err(queue.error("a queue that has others inside it cannot be fifo")),
            None if self.default_order == "fifo" => Ok("fair"),
            order => Ok(order.unwrap_or(self.default_order)),
        }
    }

    /// Spark takes the default in place of a bad value.
    fn lenient<T>(&mut self, element: &Element, value: Result<T>) -> Result<Option<T>> {
        if self.dialect == Dialect::Spark && value.is_err() {
            self.import.note(
                element,
                format_args!("is ignored, as in Spark, since {:?} is not valid", element.text.trim()),
            );
            return Ok(None);
        }
        value.map(Some)
    }

    fn slots(&mut self, pool: &Element, table: &mut PoolTable) -> Result<()> {
        let [min_maps, min_reduces, max_maps, max_reduces] =
            SLOTS.map(|name| pool.children.iter().rfind(|child| child.name == name));
        let count = |element: Option<&Element>| element.map_or(Ok(0), Element::count);
        let size = |slots| Some(Text(Size::Bound(Size::Slots(slots).resolve(self.slot))));
        let min = count(min_maps)?.saturating_add(count(min_reduces)?);
        if min > 0 {
            table.min = size(min);
        }
        let max = count(max_maps)?.saturating_add(count(max_reduces)?);
        match (max_maps, max_reduces) {
            (Some(_), Some(_)) => table.max = size(max),
            (Some(only), None) | (None, Some(only)) => {
                self.import.note(
                    only,
                    "is ignored: a maximum is maxMaps + maxReduces slots, and the other has no limit",
                );
            }
            (None, None) => {}
        }
        Ok(())
    }

    fn minimum(&mut self, element: &Element, siblings_order: &str) -> Result<Option<Text<Size>>> {
        let mut parts = Parts::parse(element)?;
        if siblings_order == "fair"
            && parts.has(&Kind::Mem)
            && parts.drop_if(&Kind::Cpus, |cpus| cpus > Amount::ZERO)
        {
            self.import.note(element, "has vcores that are ignored, as YARN's `fair` goes by memory alone");
        }
        parts.into_minimum(element)
    }

    fn maximum(&mut self, element: &Element) -> Result<Option<Text<Size>>> {
        let mut parts = Parts::parse(element)?;
        if parts.has(&Kind::Mem) && parts.drop_if(&Kind::Cpus, |cpus| cpus == Amount::ZERO) {
            self.import.note(element, "has 0 vcores, which is taken to mean no limit on CPUs");
        }
        parts.into_maximum(element)
    }

    fn timeout(&mut self, element: &Element) -> Result<Option<Text<Timeout>>> {
        let timeout = Text(Timeout(element.duration(Duration::from_secs(1))?));
        Ok(self.if_preempting(element, timeout))
    }

    fn threshold(&mut self, element: &Element) -> Result<Option<UpTo<1>>> {
        let number = element.float()?;
        let clamped = Amount::try_from(number.clamp(0.0, 1.0)).map_err(|why| element.error(why))?;
        if self.preempts && !(0.0..=1.0).contains(&number) {
            self.import.note(element, format_args!("is a fraction, so {number} counts as {clamped}"));
        }
        Ok(self.if_preempting(element, UpTo(clamped)))
    }

    fn if_preempting<T>(&mut self, element: &Element, value: T) -> Option<T> {
        if !self.preempts {
            self.import.note(element, "is ignored while preemption is off");
        }
        self.preempts.then_some(value)
    }
}

fn cores(count: u32) -> Option<Text<Size>> {
    (count > 0).then(|| Text(Size::Bound([(Kind::Cpus, Amount::whole(count.into()))].into_iter().collect())))
}
