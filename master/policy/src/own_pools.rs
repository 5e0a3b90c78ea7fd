//! Where the pools go that users name: beneath their own, so that naming more of them buys no share.

use tender_protocol::text::Text;
use tender_protocol::{Attributes, PoolPath, Refusal, User};

use super::values::{Pattern, PoolKey};
use super::{Applicant, Policy};

/// What the cluster has stored that bears on the meaning of a pool's name.
#[derive(Default)]
pub struct Claims<'a> {
    /// The pool of each reservation and volume, with the user who made it, unless an operator did.
    pub reserved: Vec<(&'a PoolPath, Option<&'a User>)>,
    /// The user and the groups of each user's token.
    pub users: Vec<(&'a User, &'a [User])>,
    /// The pool of the service that the applicant is to replace.
    pub replaced: Option<&'a PoolPath>,
}

impl Claims<'_> {
    fn has_reserved(&self, user: &User, pool: &PoolPath) -> bool {
        self.reserved.contains(&(pool, Some(user)))
    }
}

fn is_named_after(pool: &PoolPath, user: &User) -> bool {
    pool.as_str().rsplit('/').next() == Some(user.as_str())
}

/// The path of the user's own pool in `anchor`.
fn own_pool_in(anchor: &PoolPath, user: &User) -> String {
    if is_named_after(anchor, user) { anchor.to_string() } else { format!("{anchor}/{user}") }
}

fn is_within_own(pool: &PoolPath, anchor: &PoolPath, user: &User) -> bool {
    own_pool_in(anchor, user).parse().is_ok_and(|own| pool.is_within(&own))
}

impl Policy {
    /// This policy, but with users' requests placed as an operator's are. `submit` still applies.
    #[must_use]
    pub fn without_own_pools(mut self) -> Self {
        self.has_own_pools = false;
        self
    }

    /// The pool that a user gets who asks for `requested`. Asking for the result gives the result again.
    pub(super) fn confine(
        &self,
        requested: PoolPath,
        applicant: &Applicant<'_>,
        claims: &Claims<'_>,
    ) -> Result<PoolPath, Refusal> {
        let user = applicant.user;
        let default = self.default_pool(applicant)?;
        let is_in_own =
            |anchor: &PoolPath| self.has_own_in(anchor, user) && is_within_own(&requested, anchor, user);
        if is_in_own(&default) {
            return Ok(requested);
        }
        let beneath_own = if self.has_own_in(&default, user) {
            format!("{}/{requested}", own_pool_in(&default, user))
        } else {
            default.to_string()
        };
        // A service that is applied again stays in the pool that it names, and stays with its volumes when an
        // operator has declared that name since.
        if let Some(present) = claims.replaced
            && (*present == requested
                || (present.as_str() == beneath_own && claims.has_reserved(user, present)))
        {
            return Ok(present.clone());
        }

        let is_granted = |pool: &PoolPath| *pool == default || claims.has_reserved(user, pool);
        let anchors: Vec<_> =
            requested.lineage().filter(|pool| is_granted(pool) || self.is_public(pool, claims)).collect();
        let Some(anchor) = anchors.last() else { return parse_confined(&beneath_own, &requested) };
        if !is_granted(anchor) {
            self.check_is_not_anothers(anchor, user, claims)?;
        }
        if *anchor == requested || anchors.iter().any(is_in_own) {
            return Ok(requested);
        }
        if !self.has_own_in(anchor, user) {
            return Ok(anchor.clone());
        }
        let own = own_pool_in(anchor, user);
        let rest = &requested.as_str()[anchor.as_str().len()..];
        let pool = parse_confined(&format!("{own}{rest}"), &requested)?;
        // Where only one level of pools is made on demand, the user's own stands for all that they name.
        if self.check_exists(&pool).is_ok() { Ok(pool) } else { parse_confined(&own, &requested) }
    }

    /// Whether `anchor` is the user's own, or the policy invites pools beneath it. In any other, a pool for one user
    /// would count as much as all the rest together, and would escape their queue and their user limits.
    fn has_own_in(&self, anchor: &PoolPath, user: &User) -> bool {
        is_named_after(anchor, user) || self.has_table_below(Some(anchor.clone()))
    }

    /// Whether a table such as `users/*` is for the pools right below this one.
    fn has_table_below(&self, pool: Option<PoolPath>) -> bool {
        self.file.on_demand.contains_key(&Text(Pattern { anchor: pool.clone(), depth: 1 }))
            || self.table(PoolKey::below(pool)).is_some()
    }

    /// Whether a user can have got this pool only by naming it beneath their own.
    pub(super) fn is_beneath_an_own_pool(&self, pool: &PoolPath) -> bool {
        let default_depth = self.file.default_pool.as_ref().map_or(1, |template| template.0.depth());
        let is_shared = self.has_table_below(pool.parent());
        self.has_own_pools
            && !self.declared.contains(pool)
            && !is_shared
            && pool.lineage().count() > default_depth
    }

    /// Whether the pool's name means the same for every user.
    fn is_public(&self, pool: &PoolPath, claims: &Claims<'_>) -> bool {
        // Without pools on demand, a table such as `users/*` is what lets users into `users`.
        let is_closed = self.file.undeclared_pools == Some(false);
        let is_declared = if is_closed { self.declared.contains(pool) } else { self.stated.contains(pool) };
        let mut makers = claims.reserved.iter().filter(|(its, _)| *its == pool).map(|&(_, maker)| maker);
        is_declared || makers.any(|maker| maker.is_none_or(|user| !self.could_be_own(pool, user, claims)))
    }

    /// Whether the pool could be the user's default, or in one of their own. What a user has reserved in any other
    /// dates from when all names were public, and others may rely on it.
    fn could_be_own(&self, pool: &PoolPath, user: &User, claims: &Claims<'_>) -> bool {
        let mut tokens = claims.users.iter().filter(|(name, _)| *name == user);
        pool.as_str().split('/').any(|part| part == user.as_str())
            || tokens.any(|(_, groups)| self.default_pool_of(user, groups).as_ref() == Some(pool))
    }

    /// Refuses a pool in another user's own, unless a `submit` list within that says who may join it.
    fn check_is_not_anothers(
        &self,
        pool: &PoolPath,
        user: &User,
        claims: &Claims<'_>,
    ) -> Result<(), Refusal> {
        let has_list = |pool: &PoolPath| {
            self.table(PoolKey::of(pool.clone())).is_some_and(|table| table.submit.is_some())
        };
        for &(other, groups) in claims.users.iter().filter(|(other, _)| *other != user) {
            let Some(default) = self.default_pool_of(other, groups) else { continue };
            let is_theirs = |pool: &PoolPath| is_within_own(pool, &default, other);
            if is_theirs(pool) && !pool.lineage().any(|above| is_theirs(&above) && has_list(&above)) {
                return Err(Refusal::Forbidden(format!(
                    "the pool {pool} is {other}'s own; name another pool, or ask an operator to give it a `submit` list with {user} in it"
                )));
            }
        }
        Ok(())
    }

    /// The default pool of a user's frameworks that have no labels.
    fn default_pool_of(&self, user: &User, groups: &[User]) -> Option<PoolPath> {
        let labels = &Attributes::default();
        self.default_pool(&Applicant { user, groups, is_operator: false, requested: None, labels }).ok()
    }
}

fn parse_confined(path: &str, requested: &PoolPath) -> Result<PoolPath, Refusal> {
    path.parse().map_err(|why| {
        Refusal::Invalid(format!(
            "no operator has declared the pool {requested}, so it would be created inside your own pool, but {why}; name a shorter one"
        ))
    })
}
