//! Text that is checked once, where it is parsed or decoded, and can be trusted from then on.

use crate::{Invalid, invalid, limits};

/// Defines a shared string that has passed a check, which parsing and decoding both make.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:path) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $check(text).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::Invalid;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use checked_text;

checked_text!(
    /// One short line of printable text.
    Name, check_name
);
checked_text!(
    /// The name of a user or group, as Unix knows it. It is safe as a file name and as a pool's name.
    User, check_user
);
checked_text!(
    /// The path of a pool from the root of the tree, such as `prod/etl`.
    PoolPath, check_pool
);

checked_text!(
    /// The name of a file or directory, with no slash in it.
    FileName, check_file_name
);

impl PoolPath {
    /// This pool's ancestors from the top down, and then itself: `a`, `a/b`, `a/b/c`.
    #[doc(hidden)]
    pub fn lineage(&self) -> impl Iterator<Item = PoolPath> {
        let ancestors = self.0.match_indices('/').map(|(end, _)| PoolPath(self.0[..end].into()));
        ancestors.chain([self.clone()])
    }

    /// Whether this is `pool`, or a pool below it.
    pub fn is_within(&self, pool: &PoolPath) -> bool {
        self.0.strip_prefix(pool.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The pool above this one; nothing for a top pool.
    pub fn parent(&self) -> Option<PoolPath> {
        self.0.rsplit_once('/').map(|(parent, _)| PoolPath(parent.into()))
    }
}

fn check_name(text: &str) -> Result<(), Invalid> {
    if text.is_empty() {
        Err(invalid!("a name cannot be empty"))
    } else if text.len() > limits::NAME_BYTES {
        Err(invalid!("a name of {} bytes is too long; the limit is {}", text.len(), limits::NAME_BYTES))
    } else if text.contains(char::is_control) {
        Err(invalid!("the name {text:?} holds a control character"))
    } else {
        Ok(())
    }
}

fn check_file_name(text: &str) -> Result<(), Invalid> {
    check_name(text)?;
    if matches!(text, "." | "..") || text.contains('/') {
        return Err(invalid!("{text:?} cannot be the name of a file or folder"));
    }
    Ok(())
}

fn check_user(text: &str) -> Result<(), Invalid> {
    check_name(text)?;
    if text.starts_with(['.', '-']) || !text.chars().all(|c| c.is_alphanumeric() || "._-@$\\".contains(c)) {
        return Err(invalid!("{text:?} is not a user name: use letters and digits, and after them . _ - @"));
    }
    Ok(())
}

fn check_pool(text: &str) -> Result<(), Invalid> {
    check_name(text)?;
    let is_bad = |part: &str| {
        matches!(part, "" | "." | ".." | "*") || part.starts_with('-') || part.contains(char::is_whitespace)
    };
    if text.split('/').any(is_bad) {
        Err(invalid!("{text:?} is not a pool: write names without spaces, joined by /, such as prod/etl"))
    } else if text.split('/').count() > limits::POOL_DEPTH {
        Err(invalid!("the pool {text:?} is more than {} levels deep", limits::POOL_DEPTH))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn a_user_cannot_name_another_folder() {
        for bad in ["", ".", "..", "a/b", "-rf", "a b", "a\0"] {
            assert!(bad.parse::<User>().is_err(), "{bad:?}");
        }
        assert!("ana.b@corp".parse::<User>().is_ok());
    }

    #[test]
    fn pools_are_paths() {
        let pool: PoolPath = "a/b/c".parse().unwrap();
        assert_eq!(pool.lineage().map(|p| p.to_string()).collect::<Vec<_>>(), ["a", "a/b", "a/b/c"]);
        assert_eq!(
            ["a", "a/b/c", "a/b/cd", "a/b/c/d"].map(|above| pool.is_within(&above.parse().unwrap())),
            [true, true, false, false]
        );
        for bad in ["/a", "a/", "a//b", "a/../b", "*", "a b", "1/2/3/4/5/6/7/8/9"] {
            assert!(bad.parse::<PoolPath>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn decoding_checks_names_too() {
        for bad in ["\x1b[2J".to_owned(), "x".repeat(limits::NAME_BYTES + 1)] {
            assert!(codec::fixed::decode::<Name>(&codec::fixed::encode(&bad)).is_err());
        }
    }
}
