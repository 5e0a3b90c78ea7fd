//! Files that an agent fetches from a URL.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{Digest, FileName, Invalid, SandboxPath, invalid};

/// A file that the agent fetches into the sandbox before the task starts.
///
/// It is written as an `http` or `https` URL. After a `#` come options, with `&` between them:
///
/// | Option | Meaning |
/// |---|---|
/// | `sha256=HEX` | The task fails unless the file has this hash |
/// | `extract` | Unpack the archive in the sandbox, and do not keep it |
/// | `executable` | Make the file executable |
/// | `name=NAME` | Use this in place of the last part of the URL's path |
///
/// ```
/// # use tender_protocol::RemoteFile;
/// let model: RemoteFile = "https://example.org/model?v=2#name=model.tar.gz&extract".parse()?;
/// # Ok::<(), tender_protocol::Invalid>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RemoteFile {
    #[doc(hidden)]
    pub url: String,
    #[doc(hidden)]
    pub name: FileName,
    #[doc(hidden)]
    pub sha256: Option<Digest>,
    #[doc(hidden)]
    pub archive: Option<Archive>,
    #[doc(hidden)]
    pub executable: bool,
    /// Where in the sandbox it goes, if not at the top.
    #[doc(hidden)]
    pub folder: Option<SandboxPath>,
    /// Whether an archive stays, beside what it unpacks to.
    #[doc(hidden)]
    pub is_kept: bool,
}

/// The format of an archive that an agent can unpack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=TarZstd)]
pub enum Archive {
    /// A `.zip` file.
    Zip,
    /// A `.tar` file that is not compressed.
    Tar,
    /// A `.tar.gz` or `.tgz` file.
    TarGzip,
    /// A `.tar.bz2` or `.tbz2` file.
    TarBzip2,
    /// A `.tar.xz` or `.txz` file.
    TarXz,
    /// A `.tar.zst` file.
    TarZstd,
}

const ENDINGS: [(&str, Archive); 9] = [
    (".zip", Archive::Zip),
    (".tar", Archive::Tar),
    (".tar.gz", Archive::TarGzip),
    (".tgz", Archive::TarGzip),
    (".tar.bz2", Archive::TarBzip2),
    (".tbz2", Archive::TarBzip2),
    (".tar.xz", Archive::TarXz),
    (".txz", Archive::TarXz),
    (".tar.zst", Archive::TarZstd),
];

impl Archive {
    /// The format that the ending of a file's name stands for.
    pub fn named(name: &FileName) -> Result<Self, Invalid> {
        let lower = name.as_str().to_lowercase();
        ENDINGS.iter().find(|(ending, _)| lower.ends_with(ending)).map(|&(_, archive)| archive).ok_or_else(|| {
            let endings = ENDINGS.map(|(ending, _)| ending).join(" ");
            invalid!("to be extracted, {name} must end in one of {endings}; give it such a name with #name=NAME&extract")
        })
    }
}

/// What follows the `://`, if the scheme is `http` or `https`.
fn after_scheme(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known)).then_some(rest)
}

impl RemoteFile {
    /// A file that is stored as it comes. The URL can also be `file://` and a path on the agent's machine, which is
    /// read as the task's user.
    #[doc(hidden)]
    pub fn new(url: String, name: FileName) -> Self {
        RemoteFile { url, name, sha256: None, archive: None, executable: false, folder: None, is_kept: false }
    }
}

impl FromStr for RemoteFile {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (url, options) = text.trim().split_once('#').unwrap_or((text.trim(), ""));
        let rest = after_scheme(url).ok_or_else(|| invalid!("a URL must begin with http:// or https://"))?;
        let path = rest.split('?').next().and_then(|rest| rest.split_once('/')).map_or("", |(_, path)| path);
        let last =
            percent_encoding::percent_decode_str(path.rsplit('/').next().unwrap_or(path)).decode_utf8_lossy();
        let (mut name, mut sha256, mut extract, mut executable) = (&*last, None, false, false);
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match (option, option.split_once('=')) {
                ("extract", _) => extract = true,
                ("executable", _) => executable = true,
                (_, Some(("sha256", hash))) => sha256 = Some(hash.parse()?),
                (_, Some(("name", given))) => name = given,
                _ => {
                    return Err(invalid!(
                        "{option:?} is none of sha256=HEX, extract, executable and name=NAME"
                    ));
                }
            }
        }
        let name =
            name.parse().map_err(|why| invalid!("the file needs a name, as in URL#name=NAME: {why}"))?;
        let archive = extract.then(|| Archive::named(&name)).transpose()?;
        Ok(RemoteFile { sha256, archive, executable, ..RemoteFile::new(url.into(), name) })
    }
}

impl fmt::Display for RemoteFile {
    /// Without a password or a query, which may be secret: whoever can list tasks can read why one failed.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = after_scheme(&self.url).and_then(|rest| rest.split(['/', '?']).next());
        let authority = authority.unwrap_or("the agent's disk");
        write!(f, "{} from {}", self.name, authority.rsplit('@').next().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_and_the_format_come_from_the_path_unless_given() {
        let read = |text: &str| text.parse::<RemoteFile>().map(|file| (file.to_string(), file.archive));
        assert_eq!(
            read("HTTPS://ana:pw@h:1/a/my%20data.TGZ?key=s/x#extract"),
            Ok(("my data.TGZ from h:1".into(), Some(Archive::TarGzip)))
        );
        assert_eq!(
            read("http://h/get?id=1#name=a.zip&extract"),
            Ok(("a.zip from h".into(), Some(Archive::Zip)))
        );
        assert_eq!(read("http://h/a.zip"), Ok(("a.zip from h".into(), None)));
        for bad in [
            "file:///etc/passwd",
            "http://h",
            "http://h/a/",
            "http://h/..%2Fx",
            "http://h/a#name=../x",
            "http://h/a#extract",
            "http://h/a#sha256=0",
            "http://h/a#md5=0",
        ] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
