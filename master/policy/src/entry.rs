//! Which pool a new framework goes to, and whether it may.

use tender_protocol::text::Text;
use tender_protocol::{Attributes, Name, PoolPath, Refusal, User};

use super::file::{Declared, PoolRule};
use super::settings::Role;
use super::template::{Piece, Template};
use super::values::{PoolKey, Who};
use super::{Claims, Policy};

/// What is known of a framework as it subscribes.
pub struct Applicant<'a> {
    pub user: &'a User,
    /// The user's groups, the primary one first.
    pub groups: &'a [User],
    pub is_operator: bool,
    /// The pool that the framework asks for.
    pub requested: Option<&'a PoolPath>,
    pub labels: &'a Attributes,
}

impl Applicant<'_> {
    fn is_among(&self, list: &[Text<Who>]) -> bool {
        list.iter().any(|who| match &who.0 {
            Who::Everyone => true,
            Who::User(user) => user == self.user,
            Who::Group(group) => self.groups.contains(group),
        })
    }
}

impl Policy {
    /// The file's rules, or those that `default_pool` is short for.
    pub(super) fn pool_rules(&self) -> Vec<PoolRule> {
        self.file.pool_rules.clone().unwrap_or_else(|| {
            let default = self.file.default_pool.iter().map(|template| template.0.clone());
            let mut templates: Vec<Template> = [Piece::Requested.into()].into_iter().chain(default).collect();
            if !templates.iter().any(Template::is_always_filled) {
                templates.push(Piece::User.into());
            }
            templates.into_iter().map(PoolRule::new).collect()
        })
    }

    /// This policy, but with every framework let into the very pool that it names. A replay needs that, as the
    /// history has where a framework went, and not the groups and labels that sent it there.
    #[must_use]
    pub fn granting_requests(mut self) -> Self {
        self.grants_requests = true;
        self
    }

    /// The pool that a new framework goes to, if it may submit there. `claims` is called only if a user names a pool.
    pub fn pool_for_framework<'a>(
        &self,
        name: &Name,
        applicant: &Applicant<'_>,
        claims: impl FnOnce() -> Claims<'a>,
    ) -> Result<PoolPath, Refusal> {
        self.place(Some(name), applicant, claims)
    }

    /// Like [`Policy::pool_for_framework`], for a reservation or a volume. Rules that go by a name pass it by.
    pub fn pool_for<'a>(
        &self,
        applicant: &Applicant<'_>,
        claims: impl FnOnce() -> Claims<'a>,
    ) -> Result<PoolPath, Refusal> {
        self.place(None, applicant, claims)
    }

    fn place<'a>(
        &self,
        name: Option<&Name>,
        applicant: &Applicant<'_>,
        claims: impl FnOnce() -> Claims<'a>,
    ) -> Result<PoolPath, Refusal> {
        if let Some(pool) = applicant.requested.filter(|_| self.grants_requests) {
            return Ok(pool.clone());
        }
        let user = applicant.user;
        let requested = applicant.requested.and_then(|pool| self.resolve_request(pool));
        let applicant = &Applicant { requested: requested.as_ref(), ..*applicant };
        let mut pool = self.first_match(applicant, name)?.ok_or_else(|| {
            Refusal::Forbidden(match applicant.requested {
                Some(pool) => {
                    format!("the policy has no rule that puts {user} in the pool {pool}; see `tender pools`")
                }
                None => format!("the policy has no pool for {user}; name one, from `tender pools`"),
            })
        })?;
        self.check_exists(&pool)?;
        if self.has_own_pools && requested.is_some() && !applicant.is_operator {
            pool = self.confine(pool, applicant, &claims())?;
        }
        self.check_submitter(applicant, &pool).map(|()| pool)
    }

    /// Checks that the pool's `submit` list, if it has one, lets the applicant in.
    pub fn check_submitter(&self, applicant: &Applicant<'_>, pool: &PoolPath) -> Result<(), Refusal> {
        let (user, submitters) =
            (applicant.user, self.inherited(pool, Role::Leaf, |table| table.submit.as_ref()));
        if applicant.is_operator || submitters.is_none_or(|list| applicant.is_among(list)) {
            return Ok(());
        }
        Err(Refusal::Forbidden(format!(
            "the policy does not let {user} submit to the pool {pool}; name another, or ask an operator"
        )))
    }

    /// The pool that the default rules give a framework that names none.
    pub(super) fn default_pool(&self, applicant: &Applicant<'_>) -> Result<PoolPath, Refusal> {
        let applicant = &Applicant { requested: None, ..*applicant };
        let filled =
            self.file.default_pool.iter().flat_map(|template| template.0.fill(applicant, None)).next();
        Ok(filled.as_deref().unwrap_or(applicant.user.as_str()).parse()?)
    }

    /// The pool that a request means. A pool may be asked for as in Hadoop: as `root.a.b` or `a.b`, or where none
    /// is made on demand, as `b`.
    fn resolve_request(&self, requested: &PoolPath) -> Option<PoolPath> {
        let (text, is_yarn) = (requested.as_str(), self.file.yarn_queues);
        // YARN's clients say this when they name no queue.
        if is_yarn && text == "default" {
            return None;
        }
        let is_known = |pool: &PoolPath| pool.lineage().any(|pool| self.declared.contains(&pool));
        if is_known(requested) {
            return Some(requested.clone());
        }

        let is_closed = self.file.undeclared_pools == Some(false);
        let is_path = is_yarn && (text.starts_with("root.") || !is_closed);
        let dotted = path_of(text).parse().ok().filter(|pool| is_path || is_known(pool));
        let by_last_name = || {
            let below = || self.find_anywhere(&path_of(text)).filter(|_| is_yarn)?.parse().ok();
            self.declared.named(text).cloned().or_else(below).filter(|_| is_closed)
        };
        dotted.or_else(by_last_name).or_else(|| Some(requested.clone()))
    }

    /// The path with its first name replaced by the path of the one declared pool that has this name.
    fn find_anywhere(&self, path: &str) -> Option<String> {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        Some(format!("{}{rest}", self.declared.named(first)?))
    }

    /// The pool of the first rule that applies. If that refuses, or none applies, there is none.
    fn first_match(
        &self,
        applicant: &Applicant<'_>,
        name: Option<&Name>,
    ) -> Result<Option<PoolPath>, Refusal> {
        let applies = |rule: &PoolRule| {
            rule.who.as_ref().is_none_or(|who| applicant.is_among(who))
                && rule.name.as_ref().is_none_or(|wanted| Some(&wanted.0) == name)
        };
        for rule in self.pool_rules().into_iter().filter(applies) {
            let Some(Text(template)) = &rule.pool else { break };
            let locate = |path: String| if rule.anywhere { self.find_anywhere(&path) } else { Some(path) };
            for path in template.fill(applicant, name).into_iter().filter_map(locate) {
                let pool = match path.parse() {
                    Err(_) if rule.if_usable => continue,
                    pool => pool?,
                };
                if self.meets(&rule, &pool) {
                    return Ok(Some(pool));
                }
            }
        }
        Ok(None)
    }

    /// Whether the pool is as a rule's conditions want it.
    fn meets(&self, rule: &PoolRule, pool: &PoolPath) -> bool {
        let is_declared = match rule.if_declared {
            Some(Declared::Pool) => self.declared.contains(pool),
            Some(Declared::Parent) => pool.parent().is_some_and(|parent| self.declared.contains(&parent)),
            None => true,
        };
        is_declared && (!rule.if_usable || self.check_exists(pool).is_ok())
    }

    /// Refuses a pool that is neither declared nor made on demand, and one of YARN's queues that is no leaf. With
    /// `undeclared_pools = false`, pools are made only where a table such as `users/*` expects them.
    pub fn check_exists(&self, pool: &PoolPath) -> Result<(), Refusal> {
        let is_expected = self.made_on_demand(pool, Role::Leaf).is_some()
            || pool.parent().is_some_and(|parent| self.table(PoolKey::below(Some(parent))).is_some());
        if self.file.undeclared_pools == Some(false) && !self.declared.contains(pool) && !is_expected {
            return Err(Refusal::NotFound(format!(
                "the policy has no pool {pool}, and makes none on demand; name one from `tender pools`"
            )));
        }
        match self.declared.nearest(pool).filter(|_| self.file.yarn_queues) {
            Some(nearest) if nearest == *pool && self.declared.is_parent(pool) => {
                Err(Refusal::Invalid(format!(
                    "the pool {pool} holds other pools, and cannot take frameworks; name a pool inside it, from `tender pools`"
                )))
            }
            Some(nearest) if nearest != *pool && !self.declared.is_parent(&nearest) => {
                Err(Refusal::Invalid(format!(
                    "the pool {nearest} holds frameworks, and cannot contain pools such as {pool}; name {nearest} itself"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The path of the pool that Hadoop would name `queue`: `root.a.b` is `a/b`.
pub(super) fn path_of(queue: &str) -> String {
    queue.strip_prefix("root.").unwrap_or(queue).replace('.', "/").replace("_dot_", ".")
}
