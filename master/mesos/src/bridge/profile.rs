//! What a framework says of itself, and what is stored of that with each member.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_core::state::StoredFramework;
use tender_mesos::json::is_blank;
use tender_mesos::resources::ANY_ROLE;
use tender_mesos::scheduler::{Capability, FrameworkInfo, Minimum, Subscription};
use tender_mesos::values::Id;
use tender_protocol::compat::Alias;
use tender_protocol::messages::scheduler;
use tender_protocol::{Amount, Invalid, Kind, Name, PoolPath, Priority, Quantities, User, codec, limits};

/// How long Mesos remembers an agent that is unreachable. Its tasks are not killed if it returns.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(14 * 24 * 3600);
/// The smallest offer that Mesos makes. Either amount will do, unless the framework has its own minimums.
const LEAST_OFFER: [(Kind, Amount); 2] =
    [(Kind::Cpus, Amount::from_milli(10)), (Kind::Mem, Amount::whole(32))];
/// The largest `FrameworkInfo`, since each executor is sent a copy.
const INFO_BYTES: usize = 32 << 10;

/// The validated content of a `SUBSCRIBE` or an `UPDATE_FRAMEWORK`.
#[derive(Clone)]
pub(crate) struct Profile {
    /// The framework's description, in which the id is always set.
    pub(super) info: FrameworkInfo,
    /// The user that the framework acts as.
    pub(super) user: User,
    pub(crate) roles: BTreeSet<String>,
    pub(super) suppressed: BTreeSet<String>,
    /// The framework's name in Tender, and its failover timeout.
    pub(crate) settings: (Name, Duration),
    /// The smallest offers that each role wants. An offer must reach one of them, if there are any.
    minimums: BTreeMap<String, Vec<Quantities>>,
}

/// What the registry holds of one member of a Mesos framework.
pub(crate) struct Membership {
    pub(crate) role: String,
    pub(crate) settings: (Name, Duration),
    user: User,
    identity: Identity,
}

/// The fields of a `FrameworkInfo` that cannot change.
#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    user: String,
    principal: Option<String>,
    checkpoint: bool,
}

/// The note of a member's alias.
#[derive(Serialize, Deserialize)]
enum AliasNote {
    V1 { role: String, identity: Identity },
}

impl Membership {
    /// Reads a stored framework's membership, or gives `None` for a native framework.
    pub(crate) fn of(member: &StoredFramework) -> Option<Self> {
        let AliasNote::V1 { role, identity } = codec::fixed::decode(&member.alias.as_ref()?.note).ok()?;
        let settings = (member.name.clone(), member.failover_timeout);
        Some(Membership { role, settings, user: member.user.clone(), identity })
    }
}

/// Makes a name of as much of the text as can be one.
pub(super) fn name_from(text: &str) -> Option<Name> {
    let printable = text.replace(char::is_control, " ");
    printable[..printable.floor_char_boundary(limits::NAME_BYTES)].parse().ok()
}

/// Converts seconds to a duration of at most a year, or gives `None` if they are negative.
pub(super) fn seconds(count: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(count.min(limits::LONGEST_WAIT.as_secs_f64())).ok()
}

impl Profile {
    pub(crate) fn new(subscription: Subscription, user: User) -> Result<Self, String> {
        let Subscription { framework_info: mut info, suppressed_roles, offer_constraints } = subscription;
        let id = info.id.clone().unwrap_or_default();
        id.check("a framework")?;
        if !offer_constraints.as_ref().is_none_or(is_blank) {
            return Err("Tender does not support `offer_constraints`; decline the offers instead".into());
        }
        if tender_mesos::json::write(&info).to_string().len() > INFO_BYTES {
            return Err(format!("`framework_info` can have at most {INFO_BYTES} bytes"));
        }
        // The capabilities are looked through for every update.
        info.capabilities.sort();
        info.capabilities.dedup();
        let failover_timeout =
            seconds(info.failover_timeout).ok_or("`failover_timeout` cannot be negative")?;
        let name =
            name_from(&info.name).or_else(|| name_from(&id.value)).ok_or("the framework has no name")?;
        let mut minimums = BTreeMap::new();
        for (role, filter) in &info.offer_filters {
            let given = filter.min_allocatable_resources.iter().flat_map(|minimums| &minimums.quantities);
            let parsed: Result<_, _> = given.map(quantities).collect();
            minimums.insert(role.clone(), parsed.map_err(|why| format!("in `offer_filters`: {why}"))?);
        }
        let roles = roles_of(&info)?;
        let suppressed = suppressed_roles.into_iter().collect();
        let profile = Profile { info, user, roles, suppressed, settings: (name, failover_timeout), minimums };
        profile.check_roles(&profile.suppressed).map(|()| profile)
    }

    pub(crate) fn id(&self) -> Id {
        self.info.id.clone().unwrap_or_default()
    }

    pub(super) fn check_roles(&self, named: &BTreeSet<String>) -> Result<(), String> {
        let foreign = named.difference(&self.roles).next();
        foreign.map_or(Ok(()), |role| Err(format!("the framework has no role {role:?}")))
    }

    /// Fails if a stored member has another user or identity than this profile.
    pub(crate) fn check_same_as(&self, member: &Membership) -> Result<(), String> {
        match (member.user == self.user, member.identity == self.identity()) {
            (true, true) => Ok(()),
            (false, true) => Err("the framework is another user's".into()),
            (_, false) => Err("a framework's `user`, `principal` and `checkpoint` cannot change".into()),
        }
    }

    /// Describes a new member for a role to the core.
    pub(crate) fn member_info(&self, role: &str, key: u64) -> scheduler::FrameworkInfo {
        let note =
            codec::fixed::encode(&AliasNote::V1 { role: role.into(), identity: self.identity() }).into();
        let (name, failover_timeout) = self.settings.clone();
        scheduler::FrameworkInfo {
            name,
            pool: role.parse().ok(),
            user: Some(self.user.clone()),
            login: self.user.clone(),
            failover_timeout,
            priority: Priority::Normal,
            labels: Default::default(),
            agent_wait: UNREACHABLE_TIMEOUT,
            key,
            is_service: false,
            alias: Some(Alias { name: self.id().value, note }),
        }
    }

    /// Whether a role wants to see an offer of so much, from an agent that has `total`.
    pub(super) fn accepts_offer(&self, role: &str, offered: &Quantities, total: &Quantities) -> bool {
        let is_enough = match self.minimums.get(role) {
            Some(minimums) => minimums.is_empty() || minimums.iter().any(|minimum| offered.contains(minimum)),
            None => LEAST_OFFER.iter().any(|(kind, least)| offered.get(kind) >= *least),
        };
        is_enough && (self.info.can(Capability::GpuResources) || total.get(&Kind::Gpus) == Amount::ZERO)
    }

    pub(super) fn accepts_same_offers_as(&self, other: &Profile) -> bool {
        self.minimums == other.minimums
            && self.info.can(Capability::GpuResources) == other.info.can(Capability::GpuResources)
    }

    fn identity(&self) -> Identity {
        let FrameworkInfo { user, principal, checkpoint, .. } = &self.info;
        Identity { user: user.clone(), principal: principal.clone(), checkpoint: *checkpoint }
    }
}

fn quantities(minimum: &Minimum) -> Result<Quantities, Invalid> {
    minimum.quantities.iter().map(|(kind, amount)| Ok((kind.parse()?, amount.value.try_into()?))).collect()
}

fn roles_of(info: &FrameworkInfo) -> Result<BTreeSet<String>, String> {
    let roles: BTreeSet<_> = match (info.can(Capability::MultiRole), info.role.as_deref()) {
        // Libraries print the default of a field that was never set.
        (true, None | Some(ANY_ROLE)) => info.roles.iter().cloned().collect(),
        (true, _) => return Err("a framework with MULTI_ROLE has `roles`, and no `role`".into()),
        (false, role) if info.roles.is_empty() => [role.unwrap_or(ANY_ROLE).into()].into(),
        (false, _) => return Err("`roles` needs the capability MULTI_ROLE".into()),
    };
    if roles.len() < info.roles.len() {
        return Err("`roles` has a role twice".into());
    }
    for role in roles.iter().filter(|role| *role != ANY_ROLE) {
        role.parse::<PoolPath>().map_err(|why| format!("a role is not valid: {why}"))?;
    }
    Ok(roles)
}
