//! How the fair schedulers find an application its queue.

use anyhow::Result;
use tender_protocol::text::Text;

use super::element::Element;
use super::{Import, Properties};
use crate::entry::path_of;
use crate::file::{Declared, PoolRule};
use crate::template::{Piece, Template};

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
pub(super) fn from_mr1_site(site: &mut Properties<'_>, import: &mut Import) -> Result<()> {
    let Some(setting) = site.get("mapred.fairscheduler.poolnameproperty")? else { return Ok(()) };
    let piece = |property: &str| match property {
        "user.name" | "mapreduce.job.user.name" => Piece::User,
        "group.name" => Piece::Group,
        other => Piece::Label(other.into()),
    };
    let mut templates: Vec<Template> = vec![Piece::Requested.into(), piece(setting.text.trim()).into()];
    // Its variables are the job's properties, which are not known until it comes.
    if let Some(fallback) = site.raw(setting.text.trim())? {
        let text =
            fallback.text.trim().replace("${user.name}", "${user}").replace("${group.name}", "${group}");
        templates.push(text.parse().map_err(|why| fallback.error(why))?);
    }
    templates.push(default_pool());
    import.file.pool_rules = Some(templates.into_iter().map(PoolRule::new).collect());
    Ok(())
}

/// Translates what YARN does without a `<queuePlacementPolicy>`.
pub(super) fn from_yarn_site(site: &mut Properties<'_>, import: &mut Import) -> Result<()> {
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
    let (mut is_settled, mut can_be_last) = (false, false);
    for element in &policy.children {
        if element.name != "rule" {
            import.ignore(element);
        } else if is_settled {
            import.note(element, "is ignored, as the rules before it place every framework");
        } else if element.attribute("name") == Some("reject") {
            is_settled = true;
        } else {
            let rule = placement_rule(element)?;
            let always_matches =
                matches!(element.attribute("name"), Some("user" | "primaryGroup" | "default"));
            is_settled = always_matches && rule.if_declared.is_none() && !rule.if_usable;
            // Versions of YARN differ in whether these may come last. Where they pass a framework by, it is refused.
            can_be_last = always_matches || element.attribute("name") == Some("nestedUserQueue");
            rules.push(rule);
        }
    }
    if !(is_settled || can_be_last) {
        return Err(policy.error(
            "its last rule can leave a framework without a queue; end with a `default` or a `reject` rule",
        ));
    }
    import.file.pool_rules = Some(rules);
    Ok(())
}

/// Translates a rule. A rule inside it gives the parent of its queue.
fn placement_rule(element: &Element) -> Result<PoolRule> {
    let name = element.attribute("name").unwrap_or_default();
    let own = match name {
        "specified" => "${requested}".into(),
        "user" | "nestedUserQueue" => "${user}".into(),
        "primaryGroup" => "${group}".into(),
        "secondaryGroupExistingQueue" => "${secondary_group}".into(),
        "default" => {
            path_of(element.attribute("queue").filter(|queue| !queue.is_empty()).unwrap_or("default"))
        }
        other => return Err(element.error(format!("there is no rule {other:?}"))),
    };
    let creates = element.attribute("create").is_none_or(|create| !create.eq_ignore_ascii_case("false"));
    let if_declared = (!creates || name == "secondaryGroupExistingQueue").then_some(Declared::Pool);
    let parse = |text: String| text.parse::<Template>().map_err(|why| element.error(why));
    let Some(inner) = element.children.iter().rfind(|child| child.name == "rule") else {
        if name == "nestedUserQueue" {
            return Err(element.error("nestedUserQueue needs a rule inside it"));
        }
        return Ok(rule(parse(own)?, if_declared));
    };
    if matches!(name, "specified" | "default") {
        return Err(element.error(format!("{name} cannot have a rule inside it")));
    }
    let parent = placement_rule(inner)?;
    let path = parent.pool.iter().map(|parent| format!("{}/{own}", parent.0)).collect();
    let if_declared = if_declared.or(parent.if_declared.map(|_| Declared::Parent));
    // The rule passes a framework by if that parent is a leaf.
    Ok(PoolRule { if_usable: true, ..rule(parse(path)?, if_declared) })
}
