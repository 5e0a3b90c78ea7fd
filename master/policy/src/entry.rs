//! Which pool a new framework goes to, and whether it may.

use std::fmt;
use std::str::FromStr;

use tender_protocol::{Attributes, PoolPath, Refusal, User, limits};

use super::file::{Declared, PoolRule};
use super::values::{PoolKey, Who};
use super::{Policy, hadoop};
use tender_protocol::text::Text;

/// What is known of a framework as it subscribes.
pub struct Applicant<'a> {
    pub user: &'a User,
    /// The primary one first.
    pub groups: &'a [User],
    pub is_operator: bool,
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

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece {
    Literal(String),
    Requested,
    User,
    Group,
    SecondaryGroup,
    Label(String),
}

const VARIABLES: [(&str, Piece); 4] = [
    ("requested", Piece::Requested),
    ("user", Piece::User),
    ("group", Piece::Group),
    ("secondary_group", Piece::SecondaryGroup),
];

impl Template {
    /// None if a variable has no value; and for `${secondary_group}`, one for each such group.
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
        match self.0.contains(&Piece::SecondaryGroup) {
            true => applicant.groups.iter().skip(1).filter_map(|group| fill_with(Some(group))).collect(),
            false => fill_with(None).into_iter().collect(),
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
            let known =
                VARIABLES.into_iter().find(|(known, _)| *known == name.trim()).map(|(_, piece)| piece);
            let variable =
                known.or_else(|| Some(Piece::Label(name.trim().strip_prefix("label:")?.trim().into())));
            let advice = "use ${user}, ${group}, ${secondary_group}, ${label:NAME} or ${requested}";
            pieces.push(variable.ok_or_else(|| format!("there is no variable ${{{name}}}; {advice}"))?);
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
            Piece::Label(name) => write!(f, "${{label:{name}}}"),
            _ => VARIABLES
                .iter()
                .filter(|(_, known)| known == piece)
                .try_for_each(|(name, _)| write!(f, "${{{name}}}")),
        })
    }
}

impl Policy {
    /// The file's rules, or those that `default_pool` is short for.
    pub(super) fn pool_rules(&self) -> Vec<PoolRule> {
        self.file.pool_rules.clone().unwrap_or_else(|| {
            let default = self.file.default_pool.iter().map(|template| template.0.clone());
            let last_resort = Template::from(Piece::User);
            let mut templates: Vec<_> = [Piece::Requested.into()].into_iter().chain(default).collect();
            let always_has_value = |piece: &Piece| matches!(piece, Piece::Literal(_) | Piece::User);
            if !templates.iter().any(|template| template.0.iter().all(always_has_value)) {
                templates.push(last_resort);
            }
            templates.into_iter().map(PoolRule::new).collect()
        })
    }

    pub fn pool_for(&self, applicant: &Applicant<'_>) -> Result<PoolPath, Refusal> {
        let user = applicant.user;
        let requested = applicant.requested.map(|pool| self.meant_by(pool));
        let applicant = &Applicant { requested: requested.as_ref(), ..*applicant };
        let pool = self.first_match(applicant)?.ok_or_else(|| {
            Refusal::Forbidden(match applicant.requested {
                Some(pool) => {
                    format!("the policy has no rule that puts {user} in the pool {pool}; see `tender pools`")
                }
                None => format!("the policy has no pool for {user}; name one, from `tender pools`"),
            })
        })?;
        self.check_exists(&pool)?;
        match self.inherited(&pool, |table| table.submit.as_ref()) {
            Some(list) if !(applicant.is_operator || applicant.is_among(list)) => {
                Err(Refusal::Forbidden(format!(
                    "the policy does not let {user} submit to the pool {pool}; name another, or ask an operator"
                )))
            }
            _ => Ok(pool),
        }
    }

    /// A pool may be asked for as in Hadoop: as `root.a.b` or `a.b`, or where none is made on demand, as `b`.
    fn meant_by(&self, requested: &PoolPath) -> PoolPath {
        let is_known = |pool: &PoolPath| pool.lineage().any(|pool| self.declared.contains(&pool));
        let by_leaf = || {
            let mut named = self
                .declared
                .iter()
                .filter(|pool| pool.as_str().rsplit('/').next() == Some(requested.as_str()));
            named.next().filter(|_| named.next().is_none()).cloned()
        };
        if is_known(requested) {
            return requested.clone();
        }
        let dotted = hadoop::path_of(requested.as_str()).parse().ok().filter(is_known);
        let is_closed = self.file.undeclared_pools == Some(false);
        dotted.or_else(|| is_closed.then(by_leaf)?).unwrap_or_else(|| requested.clone())
    }

    fn first_match(&self, applicant: &Applicant<'_>) -> Result<Option<PoolPath>, Refusal> {
        for rule in self
            .pool_rules()
            .iter()
            .filter(|rule| rule.who.as_ref().is_none_or(|who| applicant.is_among(who)))
        {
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

    /// Without `undeclared_pools`, pools are made on demand only where a table such as `users/*` expects them.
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
