//! Reading a policy from files, in any format.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tender_protocol::{Digest, Resources, codec, limits};
use tender_sys::files;

use super::file::PolicyFile;
use super::{Modules, Policy, hadoop};

/// What a Hadoop or Spark policy file leaves unsaid.
#[derive(Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct Source {
    /// With a Hadoop policy: mapred-site.xml or yarn-site.xml, for preemption, the default pool and size-based weights
    #[arg(long, value_name = "FILE")]
    pub hadoop_site: Option<PathBuf>,

    /// With a Hadoop policy: what one map or reduce slot stands for [default: cpus:1]
    #[arg(long, value_name = "RESOURCES")]
    pub slot: Option<Resources>,
}

/// The bytes of a policy's files.
#[derive(Clone, PartialEq)]
pub struct Contents {
    path: PathBuf,
    policy: Vec<u8>,
    site: Option<(PathBuf, Vec<u8>)>,
    slot: Option<Resources>,
}

/// A policy as TOML.
pub struct Document {
    /// The file itself, if that was TOML.
    pub text: String,
    /// The format that it was read as.
    pub format: &'static str,
    /// What did not carry over from another format.
    pub notes: Vec<String>,
}

fn unusable(path: &Path) -> String {
    format!("cannot use the policy file {}", path.display())
}

impl Source {
    /// Reads a policy, and checks all but the names of its modules.
    pub fn load(&self, path: &Path) -> Result<Document> {
        self.read(path)?.convert()
    }

    /// Reads a policy, and says how it is understood: its tree, and then what it ignores or warns of.
    pub fn check(&self, path: &Path) -> Result<(Document, String)> {
        self.read(path)?.explain(&Modules::default())
    }

    pub fn read(&self, path: &Path) -> Result<Contents> {
        let read = |path: &Path| {
            files::read_limited(path, limits::POLICY_BYTES as u64).with_context(|| unusable(path))
        };
        let site =
            self.hadoop_site.as_ref().map(|site| anyhow::Ok((site.clone(), read(site)?))).transpose()?;
        Ok(Contents { path: path.into(), policy: read(path)?, site, slot: self.slot.clone() })
    }
}

impl Contents {
    pub fn new(policy: &[u8], site: Option<&str>, slot: Option<Resources>) -> Self {
        Contents {
            path: "in the request".into(),
            policy: policy.into(),
            site: site.map(|site| ("site".into(), site.into())),
            slot,
        }
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&codec::fixed::encode(&(
            &self.policy,
            self.site.as_ref().map(|(_, site)| site),
            &self.slot,
        )))
    }

    /// An editor empties a file before it writes it, and may get no further.
    pub fn check_not_empty(&self) -> Result<()> {
        let advice = "it is empty; for the default policy, put a comment in it";
        ensure!(!self.policy.trim_ascii().is_empty(), "{}: {advice}", unusable(&self.path));
        Ok(())
    }

    pub fn explain(&self, modules: &Modules) -> Result<(Document, String)> {
        let (mut document, policy) = self.compile(modules)?;
        document.notes.extend(policy.warnings().into_iter().chain(policy.excess_percentages()));
        Ok((document, policy.to_string()))
    }

    pub fn compile(&self, modules: &Modules) -> Result<(Document, Policy)> {
        let document = self.convert()?;
        let policy = Policy::parse(&document.text, modules).with_context(|| unusable(&self.path))?;
        Ok((document, policy))
    }

    pub fn convert(&self) -> Result<Document> {
        let site = self.site.as_ref().map(|(path, site)| {
            hadoop::Properties::parse(site)
                .with_context(|| format!("cannot use the site file {}", path.display()))
        });
        let site = site.transpose()?;
        let convert = || {
            let is_xml = self.policy.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'<');
            let document = if is_xml {
                hadoop::import(&self.policy, site, self.slot.as_ref())?
            } else {
                ensure!(
                    site.is_none() && self.slot.is_none(),
                    "it is TOML, and a site file or a slot goes only with Hadoop's XML"
                );
                let text = String::from_utf8(self.policy.clone())
                    .ok()
                    .context("it is not UTF-8; save it as that")?;
                let notes =
                    text.trim().is_empty().then(|| "the file is empty, so this is the default policy".into());
                Document { text, format: "Tender's TOML", notes: notes.into_iter().collect() }
            };
            ensure!(
                document.text.len() <= limits::POLICY_BYTES,
                "as TOML it is larger than {} bytes",
                limits::POLICY_BYTES
            );
            PolicyFile::parse(&document.text).map(|_| document)
        };
        convert().with_context(|| unusable(&self.path))
    }
}
