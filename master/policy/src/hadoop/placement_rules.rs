//! How Hadoop's schedulers find an application its queue.

use anyhow::Result;
use tender_protocol::text::Text;

use super::element::Element;
use super::{Import, Properties};
use crate::entry::{Piece, Template, path_of};
use crate::file::{Declared, PoolRule};
use crate::values::Who;

fn rule(pool: impl Into<Template>, if_declared: Option<Declared>) -> PoolRule {
    PoolRule { if_declared, ..PoolRule::new(pool.into()) }
}

fn default_pool() -> Template {
    Piece::Literal("default".into()).into()
}

/// Sends frameworks that name no pool to `default`, as Spark and MR1's Capacity Scheduler do.
pub(super) fn use_default_pool(import: &mut Import) {
    import.file.default_pool = Some(Text(default_pool()));
}

/// Translates MR1's naming of the pool after a property of the job. Any but the user and the group becomes a label.
pub(super) fn from_mr1_site(site: &mut Properties, import: &mut Import) -> Result<()> {
    let Some(setting) = site.take("mapred.fairscheduler.poolnameproperty") else { return Ok(()) };
    let piece = |property: &str| match property {
        "user.name" | "mapreduce.job.user.name" => Piece::User,
        "group.name" => Piece::Group,
        other => Piece::Label(other.into()),
    };
    let mut templates: Vec<Template> = vec![Piece::Requested.into(), piece(setting.text.trim()).into()];
    if let Some(fallback) = site.take(setting.text.trim()) {
        let text =
            fallback.text.trim().replace("${user.name}", "${user}").replace("${group.name}", "${group}");
        templates.push(text.parse().map_err(|why| fallback.error(why).context("in the site file"))?);
    }
    templates.push(default_pool());
    import.file.pool_rules = Some(templates.into_iter().map(PoolRule::new).collect());
    Ok(())
}

/// Translates what YARN does without a `<queuePlacementPolicy>`.
pub(super) fn from_yarn_site(site: &mut Properties, import: &mut Import) -> Result<()> {
    let by_user = site.switch("yarn.scheduler.fair.user-as-default-queue")?.unwrap_or(true);
    if site.switch("yarn.scheduler.fair.allow-undeclared-pools")? == Some(false) {
        let declared = [Piece::Requested].into_iter().chain(by_user.then_some(Piece::User));
        let rules = declared.map(|piece| rule(piece, Some(Declared::Pool)));
        import.file.pool_rules = Some(rules.chain([rule(default_pool(), None)]).collect());
    } else if !by_user {
        use_default_pool(import);
    }
    Ok(())
}

/// Translates YARN's `<queuePlacementPolicy>`.
pub(super) fn from_placement_policy(policy: &Element, import: &mut Import) -> Result<()> {
    let mut rules = Vec::new();
    let mut is_settled = false;
    for element in &policy.children {
        if element.name != "rule" {
            import.ignore(element);
        } else if is_settled {
            import.note(element, "is ignored, as no framework gets past those before it");
        } else if element.attribute("name") == Some("reject") {
            is_settled = true;
        } else {
            let rule = placement_rule(element)?;
            let always_matches =
                matches!(element.attribute("name"), Some("user" | "primaryGroup" | "default"));
            is_settled = always_matches && rule.if_declared.is_none();
            rules.push(rule);
        }
    }
    if !is_settled {
        return Err(
            policy.error("its last rule can pass a framework by; end with a `default` or a `reject` rule")
        );
    }
    import.file.pool_rules = Some(rules);
    Ok(())
}

fn placement_rule(element: &Element) -> Result<PoolRule> {
    let creates = element.attribute("create").is_none_or(|create| !create.eq_ignore_ascii_case("false"));
    let mut if_declared = (!creates).then_some(Declared::Pool);
    let template = match element.attribute("name").unwrap_or_default() {
        "specified" => "${requested}".into(),
        "user" => "${user}".into(),
        "primaryGroup" => "${group}".into(),
        "default" => {
            path_of(element.attribute("queue").filter(|queue| !queue.is_empty()).unwrap_or("default"))
        }
        "secondaryGroupExistingQueue" => {
            if_declared = Some(Declared::Pool);
            "${secondary_group}".into()
        }
        "nestedUserQueue" => {
            let inner = element.children.iter().find(|child| child.name == "rule");
            let inner = inner.ok_or_else(|| element.error("nestedUserQueue needs a rule inside it"))?;
            let inner = placement_rule(inner)?;
            if_declared = if_declared.or(inner.if_declared.map(|_| Declared::Parent));
            format!("{}/${{user}}", inner.pool.0)
        }
        other => return Err(element.error(format!("there is no rule {other:?}"))),
    };
    Ok(rule(template.parse::<Template>().map_err(|why| element.error(why))?, if_declared))
}

/// Translates the Capacity Scheduler's `queue-mappings`. `leaf_named` gives the path of a queue that is named by
/// its last part.
pub(super) fn from_mappings(
    mappings: &Element,
    overrides_requests: bool,
    leaf_named: impl Fn(&str) -> Option<String>,
    import: &mut Import,
) -> Result<()> {
    let mut rules = Vec::new();
    for mapping in mappings.text.split(',').map(str::trim).filter(|mapping| !mapping.is_empty()) {
        let malformed = || mappings.error(format!("{mapping:?} is neither u:USER:QUEUE nor g:GROUP:QUEUE"));
        let (who, queue) = match mapping.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["u", "%user", queue] => (None, queue),
            ["u", user, queue] => (Some(Who::User(user.parse().map_err(|_| malformed())?)), queue),
            ["g", group, queue] => (Some(Who::Group(group.parse().map_err(|_| malformed())?)), queue),
            _ => return Err(malformed()),
        };
        let template = leaf_named(queue)
            .unwrap_or_else(|| path_of(queue))
            .replace("%user", "${user}")
            .replace("%primary_group", "${group}")
            .replace("%secondary_group", "${secondary_group}");
        let if_declared = if template.contains('/') { Declared::Parent } else { Declared::Pool };
        let rule = rule(template.parse::<Template>().map_err(|why| mappings.error(why))?, Some(if_declared));
        rules.push(PoolRule { who: who.map(|who| vec![Text(who)]), ..rule });
    }
    rules.insert(if overrides_requests { rules.len() } else { 0 }, rule(Piece::Requested, None));
    rules.push(rule(default_pool(), None));
    import.file.pool_rules = Some(rules);
    Ok(())
}
