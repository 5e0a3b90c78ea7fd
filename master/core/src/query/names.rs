//! Which framework a name means. Names need not be unique, and most are only those of programs.

use std::collections::BTreeMap;

use tender_protocol::messages::request::{Lookup, Rights};
use tender_protocol::{AgentId, FrameworkId, Name, Refusal, User};

use crate::cluster::View;
use crate::state::{Registry, no_agent};

/// How many ids a refusal lists.
const MOST_LISTED: usize = 16;

/// A framework that a name may mean.
struct Candidate<'a> {
    id: FrameworkId,
    user: &'a User,
    is_live: bool,
    is_service: bool,
}

/// Who asks what a name means, and what for.
pub struct Seeker<'a> {
    pub rights: &'a Rights,
    pub lookup: &'a Lookup,
    /// Whether a live service wins over other live frameworks.
    pub prefers_services: bool,
}

/// The framework that a name or an id means. An id wins over a name, the caller's own framework over anybody else's,
/// and a live one over one that has ended. `recorded` is each user's newest of that name in the history.
pub fn find_framework(
    registry: &Registry,
    recorded: &BTreeMap<User, FrameworkId>,
    name: &Name,
    Seeker { rights, lookup, prefers_services }: Seeker<'_>,
) -> Result<FrameworkId, Refusal> {
    if let Some(id) = name.as_str().parse().ok().filter(|id| registry.frameworks.contains_key(id)) {
        return Ok(id);
    }
    let caller = if *rights == Rights::Operator { lookup.login.as_ref() } else { rights.user() };
    let mut named = candidates(registry, recorded, name);
    let is_own = narrow(&mut named, |framework| Some(framework.user) == caller);
    let is_live = narrow(&mut named, |framework| framework.is_live);
    if is_live && prefers_services {
        narrow(&mut named, |framework| framework.is_service);
    }
    let Some(newest) = named.last() else {
        return Err(Refusal::NotFound(format!(
            "there is no framework {name}; see `tender frameworks --all`"
        )));
    };
    if !is_own && rights.user().is_some() && !lookup.is_for_listing {
        let others = list(&named);
        Err(Refusal::NotFound(format!(
            "you have no framework {name}; to name another user's framework, give its id: {others}"
        )))
    } else if named.iter().all(|other| other.id == newest.id || (!is_live && other.user == newest.user)) {
        Ok(newest.id)
    } else {
        let (count, ids) = (named.len(), list(&named));
        Err(Refusal::Invalid(format!("{count} frameworks are named {name}; give an id: {ids}")))
    }
}

/// The frameworks of this name, the oldest first.
fn candidates<'a>(
    registry: &'a Registry,
    recorded: &'a BTreeMap<User, FrameworkId>,
    name: &Name,
) -> Vec<Candidate<'a>> {
    let stored = registry.frameworks.iter().filter(|(_, framework)| framework.name == *name);
    let mut named = Vec::from_iter(stored.map(|(&id, framework)| Candidate {
        id,
        user: &framework.user,
        is_live: framework.ending.is_none(),
        is_service: framework.is_service,
    }));
    let forgotten = recorded.iter().filter(|(_, id)| !registry.frameworks.contains_key(id));
    named.extend(forgotten.map(|(user, &id)| Candidate { id, user, is_live: false, is_service: false }));
    named.sort_by_key(|framework| framework.id);
    named
}

/// Keeps only the frameworks that suit, if any does. Says whether any does.
fn narrow(named: &mut Vec<Candidate<'_>>, suits: impl Fn(&Candidate<'_>) -> bool) -> bool {
    let any_suits = named.iter().any(&suits);
    named.retain(|framework| !any_suits || suits(framework));
    any_suits
}

/// The frameworks' ids and users for a message, the newest first.
fn list(named: &[Candidate<'_>]) -> String {
    let newest = named.iter().rev().take(MOST_LISTED);
    let ids: Vec<_> = newest.map(|framework| format!("{} of {}", framework.id, framework.user)).collect();
    ids.join(", ") + if named.len() > MOST_LISTED { ", and older ones" } else { "" }
}

/// The agent that a name or an id means. An id wins over a name.
pub(crate) fn find_agent(view: &View<'_>, name: &Name) -> Result<AgentId, Refusal> {
    let by_id = name.as_str().parse().ok().filter(|id| view.registry.agents.contains_key(id));
    by_id.or_else(|| view.registry.agent_named(name)).ok_or_else(|| no_agent(name))
}
