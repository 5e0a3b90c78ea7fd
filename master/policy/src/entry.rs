//! Which pool a new framework goes to, and whether it may.

use std::fmt;
use std::str::FromStr;

use tender_protocol::text::Text;
use tender_protocol::{Attributes, PoolPath, Refusal, User, limits};

use super::file::{Declared, PoolRule};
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

/// A pool's path with variables in it, such as `teams/${group}/${user}`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Template(Vec<Piece>);

/// A part of a [`Template`]: text, or a variable.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece {
    Literal(String),
    Requested,
    User,
    Group,
    SecondaryGroup,
    Label(String),
}

impl Template {
    /// How many levels the template spells out.
    pub(super) fn depth(&self) -> usize {
        let slashes =
            |piece: &Piece| if let Piece::Literal(text) = piece { text.matches('/').count() } else { 0 };
        1 + self.0.iter().map(slashes).sum::<usize>()
    }

    /// The paths that the template stands for: none if a variable has no value, and with `${secondary_group}` one
    /// for each such group.
    fn fill(&self, applicant: &Applicant<'_>) -> Vec<String> {
        let fill_with = |secondary: Option<&User>| {
            let values = self.0.iter().map(|piece| match piece {
                Piece::Literal(text) => Some(text.as_str()),
                Piece::Requested => applicant.requested.map(PoolPath::as_str),
                Piece::User => Some(applicant.user.as_str()),
                Piece::Group => applicant.groups.first().map(User::as_str),
                Piece::SecondaryGroup => secondary.map(User::as_str),
                Piece::Label(name) => applicant.labels.get(name),
            });
            values.collect::<Option<String>>()
        };
        if self.0.contains(&Piece::SecondaryGroup) {
            applicant.groups.iter().skip(1).filter_map(|group| fill_with(Some(group))).collect()
        } else {
            fill_with(None).into_iter().collect()
        }
    }
}

impl From<Piece> for Template {
    fn from(piece: Piece) -> Self {
        Template(vec![piece])
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > limits::NAME_BYTES {
            return Err(format!("it is longer than {} bytes", limits::NAME_BYTES));
        }
        let mut parts = text.split("${");
        let mut example = parts.next().unwrap_or_default().to_owned();
        let mut pieces = vec![Piece::Literal(example.clone())];
        for part in parts {
            let (name, rest) = part.split_once('}').ok_or("a ${ lacks its }")?;
            let advice = "use ${user}, ${group}, ${secondary_group}, ${label:NAME} or ${requested}";
            pieces.push(match name.trim() {
                "requested" => Piece::Requested,
                "user" => Piece::User,
                "group" => Piece::Group,
                "secondary_group" => Piece::SecondaryGroup,
                other if let Some(label) = other.strip_prefix("label:") => Piece::Label(label.trim().into()),
                _ => return Err(format!("there is no variable ${{{name}}}; {advice}")),
            });
            pieces.push(Piece::Literal(rest.into()));
            example += &format!("x{rest}");
        }
        example.parse::<PoolPath>().map_err(|why| why.to_string().replace(&example, text))?;
        Ok(Template(pieces))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Literal(text) => f.write_str(text),
            Piece::Requested => f.write_str("${requested}"),
            Piece::User => f.write_str("${user}"),
            Piece::Group => f.write_str("${group}"),
            Piece::SecondaryGroup => f.write_str("${secondary_group}"),
            Piece::Label(name) => write!(f, "${{label:{name}}}"),
        })
    }
}

impl Policy {
    /// The file's rules, or those that `default_pool` is short for.
    pub(super) fn pool_rules(&self) -> Vec<PoolRule> {
        self.file.pool_rules.clone().unwrap_or_else(|| {
            let default = self.file.default_pool.iter().map(|template| template.0.clone());
            let mut templates: Vec<Template> = [Piece::Requested.into()].into_iter().chain(default).collect();
            let always_has_value = |piece: &Piece| matches!(piece, Piece::Literal(_) | Piece::User);
            if !templates.iter().any(|template| template.0.iter().all(always_has_value)) {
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
    pub fn pool_for<'a>(
        &self,
        applicant: &Applicant<'_>,
        claims: impl FnOnce() -> Claims<'a>,
    ) -> Result<PoolPath, Refusal> {
        if let Some(pool) = applicant.requested.filter(|_| self.grants_requests) {
            return Ok(pool.clone());
        }
        let user = applicant.user;
        let requested = applicant.requested.map(|pool| self.resolve_request(pool));
        let applicant = &Applicant { requested: requested.as_ref(), ..*applicant };
        let mut pool = self.first_match(applicant)?.ok_or_else(|| {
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
        let (user, submitters) = (applicant.user, self.inherited(pool, |table| table.submit.as_ref()));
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
        let filled = self.file.default_pool.iter().flat_map(|template| template.0.fill(applicant)).next();
        Ok(filled.as_deref().unwrap_or(applicant.user.as_str()).parse()?)
    }

    /// The pool that a request means. A pool may be asked for as in Hadoop: as `root.a.b` or `a.b`, or where none
    /// is made on demand, as `b`.
    fn resolve_request(&self, requested: &PoolPath) -> PoolPath {
        let is_known = |pool: &PoolPath| pool.lineage().any(|pool| self.declared.contains(&pool));
        let by_leaf = || {
            let is_named = |pool: &&PoolPath| pool.as_str().rsplit('/').next() == Some(requested.as_str());
            let mut named = self.declared.iter().filter(is_named);
            named.next().filter(|_| named.next().is_none()).cloned()
        };
        if is_known(requested) {
            return requested.clone();
        }
        let dotted = path_of(requested.as_str()).parse().ok().filter(is_known);
        let is_closed = self.file.undeclared_pools == Some(false);
        dotted.or_else(|| is_closed.then(by_leaf)?).unwrap_or_else(|| requested.clone())
    }

    /// The pool of the first rule that applies.
    fn first_match(&self, applicant: &Applicant<'_>) -> Result<Option<PoolPath>, Refusal> {
        let applies = |rule: &PoolRule| rule.who.as_ref().is_none_or(|who| applicant.is_among(who));
        for rule in self.pool_rules().into_iter().filter(applies) {
            for path in rule.pool.0.fill(applicant) {
                let pool: PoolPath = path.parse()?;
                let is_met = match rule.if_declared {
                    Some(Declared::Pool) => self.declared.contains(&pool),
                    Some(Declared::Parent) => {
                        pool.parent().is_some_and(|parent| self.declared.contains(&parent))
                    }
                    None => true,
                };
                if is_met {
                    return Ok(Some(pool));
                }
            }
        }
        Ok(None)
    }

    /// Refuses a pool that is neither declared nor made on demand. With `undeclared_pools = false`, pools are made
    /// only where a table such as `users/*` expects them.
    pub fn check_exists(&self, pool: &PoolPath) -> Result<(), Refusal> {
        let is_expected =
            pool.parent().is_some_and(|parent| self.table(PoolKey::below(Some(parent))).is_some());
        if self.file.undeclared_pools != Some(false) || self.declared.contains(pool) || is_expected {
            return Ok(());
        }
        Err(Refusal::NotFound(format!(
            "the policy has no pool {pool}, and makes none on demand; name one from `tender pools`"
        )))
    }
}

/// The path of the pool that Hadoop would name `queue`: `root.a.b` is `a/b`.
pub(super) fn path_of(queue: &str) -> String {
    queue.strip_prefix("root.").unwrap_or(queue).replace('.', "/").replace("_dot_", ".")
}
