//! Which framework a name means. Names need not be unique, and most are only those of programs.

use tender_protocol::messages::request::{Lookup, Rights};
use tender_protocol::{AgentId, FrameworkId, Name, Refusal};

use crate::cluster::{SessionId, View};
use crate::state::{StoredFramework, no_agent};

/// How many ids a refusal lists.
const MOST_LISTED: usize = 16;

type Named<'a> = (FrameworkId, &'a StoredFramework);

/// The framework that a name or an id means. An id wins over a name, the caller's own framework over anybody else's,
/// and a live one over one that has ended. Among live ones a service wins, if `prefers_services`.
pub(crate) fn find_framework(
    view: &View<'_>,
    session: SessionId,
    name: &Name,
    lookup: &Lookup,
    prefers_services: bool,
) -> Result<FrameworkId, Refusal> {
    if let Some(id) = name.as_str().parse().ok().filter(|id| view.registry.frameworks.contains_key(id)) {
        return Ok(id);
    }
    let rights = view.sessions.rights(session)?;
    let caller = if *rights == Rights::Operator { lookup.login.as_ref() } else { rights.user() };
    let all = view.registry.frameworks.iter().map(|(&id, framework)| (id, framework));
    let mut named: Vec<_> = all.filter(|(_, framework)| framework.name == *name).collect();
    let is_own = narrow(&mut named, |framework| Some(&framework.user) == caller);
    let is_live = narrow(&mut named, |framework| framework.ending.is_none());
    if is_live && prefers_services {
        narrow(&mut named, |framework| framework.is_service);
    }
    let Some(&(newest, framework)) = named.last() else {
        return Err(Refusal::NotFound(format!("there is no framework {name}; see `tender frameworks`")));
    };
    if !is_own && rights.user().is_some() && !lookup.is_for_listing {
        let others = list(&named);
        Err(Refusal::NotFound(format!(
            "you have no framework {name}; for another user's, give its id: {others}"
        )))
    } else if named.iter().all(|&(id, other)| id == newest || (!is_live && other.user == framework.user)) {
        Ok(newest)
    } else {
        let (count, ids) = (named.len(), list(&named));
        Err(Refusal::Invalid(format!("{count} frameworks are named {name}; give an id: {ids}")))
    }
}

/// Keeps only the frameworks that suit, if any does. Says whether any does.
fn narrow(named: &mut Vec<Named<'_>>, suits: impl Fn(&StoredFramework) -> bool) -> bool {
    let any_suits = named.iter().any(|(_, framework)| suits(framework));
    named.retain(|(_, framework)| !any_suits || suits(framework));
    any_suits
}

/// The frameworks' ids and users for a message, the newest first.
fn list(named: &[Named<'_>]) -> String {
    let newest = named.iter().rev().take(MOST_LISTED);
    let ids: Vec<_> = newest.map(|(id, framework)| format!("{id} of {}", framework.user)).collect();
    ids.join(", ") + if named.len() > MOST_LISTED { ", and older ones" } else { "" }
}

/// The agent that a name or an id means. An id wins over a name.
pub(crate) fn find_agent(view: &View<'_>, name: &Name) -> Result<AgentId, Refusal> {
    let by_id = name.as_str().parse().ok().filter(|id| view.registry.agents.contains_key(id));
    by_id.or_else(|| view.registry.agent_named(name)).ok_or_else(|| no_agent(name))
}
