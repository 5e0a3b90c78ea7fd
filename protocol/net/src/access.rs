//! Access files, which say where a cluster is and hold a token for it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use tender_protocol::Digest;
use tender_protocol::messages::{MasterList, Secret};
use tender_protocol::text::line_at;
use tender_sys::files;

const FORMAT: u32 = 1;
const LARGEST_FILE: u64 = 1 << 20;

/// All that is needed to use a cluster: where its masters are, how to recognise them, and a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    file: AccessFile,
    pub(super) ca: CertificateDer<'static>,
    /// Where the addresses of masters that the file does not list are noted. The file itself is never written.
    memo: Option<PathBuf>,
}

/// The masters that were last heard of, as they are noted on disk.
#[derive(Serialize, Deserialize)]
struct Memo {
    format: u32,
    revision: (u64, u64),
    masters: Vec<String>,
}

/// The content of an access file. Unknown keys are allowed, so that a file from a newer master works with an older
/// client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct AccessFile {
    #[serde(default = "first_format")]
    format: u32,
    masters: Vec<String>,
    token: Secret,
    ca: String,
}

fn first_format() -> u32 {
    1
}

fn state_dir() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("tender"))
}

/// An access file that is missing or cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct AccessError(String);

impl Access {
    #[doc(hidden)]
    pub const VARIABLE: &str = "TENDER_ACCESS";

    /// Reads an access file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, AccessError> {
        let path = path.as_ref();
        let access: Access = files::read_text(path, LARGEST_FILE)
            .map_err(|error| AccessError(error.to_string()))
            .and_then(|text| text.parse())
            .map_err(|why| AccessError(format!("cannot use the access file {}: {why}", path.display())))?;
        if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 != 0) {
            tracing::warn!("other users can read the token in {0}; run: chmod 600 {0}", path.display());
        }
        let memo = state_dir().map(|dir| dir.join("masters").join(access.cluster().to_string()));
        Ok(Access { memo, ..access })
    }

    /// Reads the file that `TENDER_ACCESS` names, or else that of a `tender dev` started without `--dir`.
    pub fn discover() -> Result<Self, AccessError> {
        let named = std::env::var_os(Self::VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let dev = || Some(Self::dev_dir()?.join("access.toml")).filter(|path| path.exists());
        let hint = "no cluster is configured: give its access file with --access FILE or in TENDER_ACCESS, or start a local cluster with `tender dev`";
        Self::load(named.or_else(dev).ok_or_else(|| AccessError(hint.into()))?)
    }

    /// The masters' addresses, each a host and a port.
    pub fn masters(&self) -> &[String] {
        &self.file.masters
    }

    /// Where `tender dev` keeps its cluster by default.
    pub fn dev_dir() -> Option<PathBuf> {
        Some(state_dir()?.join("dev"))
    }

    #[doc(hidden)]
    pub fn new(masters: Vec<String>, ca_pem: String, token: Secret) -> Result<Self, AccessError> {
        let has_port =
            |address: &String| address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if masters.is_empty() || !masters.iter().all(has_port) {
            let why = "`masters` must list addresses with ports, such as \"host:5050\"";
            return Err(AccessError(why.into()));
        }
        let ca = CertificateDer::from_pem_slice(ca_pem.as_bytes())
            .map_err(|error| AccessError(format!("`ca` is not a certificate in PEM form: {error}")))?;
        Ok(Access { file: AccessFile { format: FORMAT, masters, token, ca: ca_pem }, ca, memo: None })
    }

    #[doc(hidden)]
    pub fn token(&self) -> &Secret {
        &self.file.token
    }

    /// Tells one cluster from another.
    #[doc(hidden)]
    pub fn cluster(&self) -> Digest {
        Digest::of(&self.ca)
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_token(mut self, token: Secret) -> Self {
        self.file.token = token;
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_masters(mut self, masters: Vec<String>) -> Self {
        self.file.masters = masters;
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_memo(self, path: PathBuf) -> Self {
        Access { memo: Some(path), ..self }
    }

    /// Where it is noted what the masters' names last resolved to.
    pub(super) fn names_memo(&self) -> Option<PathBuf> {
        Some(self.memo.as_ref()?.with_extension("addresses"))
    }

    /// The masters of the last time that they were not all in the file. A wrong note costs only an attempt.
    pub(super) fn recall(&self) -> MasterList {
        let text = self.memo.as_ref().and_then(|path| files::read_text(path, LARGEST_FILE).ok());
        let memo = text.and_then(|text| toml::from_str::<Memo>(&text).ok());
        memo.map(|memo| MasterList { revision: memo.revision, addresses: memo.masters }).unwrap_or_default()
    }

    /// This access, also listing the masters that have been noted since its file was written.
    #[doc(hidden)]
    #[must_use]
    pub fn with_noted_masters(mut self) -> Self {
        let noted = self.recall().addresses;
        self.file.masters.retain(|master| !noted.contains(master));
        self.file.masters.extend(noted);
        self
    }

    /// Notes the masters for later runs, or removes the note if the file lists them all.
    pub(super) fn remember(&self, MasterList { revision, addresses: masters }: &MasterList) {
        let Some((path, dir)) = self.memo.as_ref().and_then(|path| Some((path, path.parent()?))) else {
            return;
        };
        // A failure does no harm: without the note, the file's own addresses still work.
        let _ = if masters.iter().all(|master| self.masters().contains(master)) {
            std::fs::remove_file(path)
        } else {
            let memo =
                toml::to_string(&Memo { format: FORMAT, revision: *revision, masters: masters.clone() });
            let memo = memo.expect("it holds only strings and a number");
            files::make_dir(dir, files::PRIVATE)
                .and_then(|()| files::write_private(path, memo.as_bytes()).map(drop))
        };
    }

    /// The content of the access file, token included.
    pub fn to_toml(&self) -> String {
        toml::to_string_pretty(&self.file).expect("it holds only strings and a number")
    }
}

impl std::str::FromStr for Access {
    type Err = AccessError;

    /// Reads the content of an access file.
    fn from_str(text: &str) -> Result<Self, AccessError> {
        let file: AccessFile = toml::from_str(text).map_err(|error| {
            // The error's own display quotes the line, which may hold the token.
            let span = error.span().filter(|span| span.start > 0);
            let place = span.map(|span| format!("line {}: ", line_at(text, span.start)));
            AccessError(place.unwrap_or_default() + error.message())
        })?;
        tender_protocol::codec::check_format(file.format, FORMAT)
            .map_err(|error| AccessError(error.to_string()))?;
        let masters = file.masters.iter().map(|address| address.trim().to_owned()).collect();
        let ca = file.ca.lines().map(|line| line.trim().to_owned() + "\n").collect();
        Access::new(masters, ca, Secret(file.token.0.trim().to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "format = 1\nmasters = [\"m:5050\"]\ntoken = \"s3cret\"\nca = \"\"\"\n\
        -----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n\"\"\"\n";

    #[test]
    fn a_copy_made_on_windows_or_by_pasting_is_the_same_file() {
        let clean: Access = FILE.parse().unwrap();
        assert_eq!(clean.to_toml(), FILE);
        for copy in [format!("\u{feff}{}", FILE.replace('\n', "\r\n")), FILE.replace('\n', " \n  ")] {
            let copy: Access = copy.parse().unwrap();
            assert_eq!((copy.masters(), copy.token()), (clean.masters(), clean.token()));
            assert_eq!(copy.cluster(), Digest::of(&[1, 2, 3]));
        }
    }

    #[test]
    fn errors_name_the_cause_and_never_the_token() {
        for (from, to, named) in [
            ("s3cret\"", "s3cret", "line 3"),
            ("format = 1", "format = 2", "newer release"),
            ("m:5050", "m", "with ports"),
            ("BEGIN", "BEGAN", "`ca`"),
            ("token", "toke", "missing field `token`"),
        ] {
            let message = FILE.replace(from, to).parse::<Access>().unwrap_err().to_string();
            assert!(message.contains(named) && !message.contains("s3cret"), "{message}");
        }
    }
}
