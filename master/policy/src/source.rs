//! Reading a policy from files, in any format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tender_allocator::policy::Rules;
use tender_protocol::{Amount, Digest, Resources, codec, limits};
use tender_sys::files;

use super::file::{Document, PolicyFile};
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

    /// Reads a policy's file and the site file, and parses neither.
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
    /// The contents of files that came in a request.
    pub fn new(policy: &[u8], site: Option<&str>, slot: Option<Resources>) -> Self {
        Contents {
            path: "in the request".into(),
            policy: policy.into(),
            site: site.map(|site| ("site".into(), site.into())),
            slot,
        }
    }

    /// A hash that changes with any of the files, and with the slot.
    pub fn digest(&self) -> Digest {
        let site = self.site.as_ref().map(|(_, site)| site);
        Digest::of(&codec::fixed::encode(&(&self.policy, site, &self.slot)))
    }

    /// Refuses an empty file, since an editor empties a file before it writes it, and may get no further.
    pub fn check_not_empty(&self) -> Result<()> {
        let advice = "it is empty; for the default policy, put a comment in it";
        ensure!(!self.policy.trim_ascii().is_empty(), "{}: {advice}", unusable(&self.path));
        Ok(())
    }

    /// Compiles the policy, adds its warnings to the document's notes, and describes its tree.
    pub fn explain(&self, modules: &Modules) -> Result<(Document, String)> {
        let (mut document, policy) = self.compile(modules)?;
        document.notes.extend(policy.warnings().into_iter().chain(excess_percentages(&policy)));
        Ok((document, policy.to_string()))
    }

    /// Converts the policy, and checks the names of its modules too.
    pub fn compile(&self, modules: &Modules) -> Result<(Document, Policy)> {
        let document = self.convert()?;
        let policy = Policy::parse(&document.text, modules).with_context(|| unusable(&self.path))?;
        Ok((document, policy))
    }

    /// Gives the policy as TOML, whichever format it has.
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
                let text = str::from_utf8(&self.policy).ok().context("it is not UTF-8; save it as that")?;
                let notes =
                    text.trim().is_empty().then(|| "the file is empty, so this is the default policy".into());
                Document { text: text.into(), format: "Tender's TOML", notes: notes.into_iter().collect() }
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

/// Warnings for the pools whose children's minimums, by their percentages alone, cannot all be met.
pub(super) fn excess_percentages(policy: &Policy) -> impl Iterator<Item = String> {
    let mut sums = BTreeMap::<_, Amount>::new();
    for pool in policy.declared.iter() {
        let sum = sums.entry(pool.parent()).or_default();
        *sum = *sum + policy.pool(Some(pool)).min.and_then(|min| min.percent()).unwrap_or_default();
    }
    sums.into_iter().filter(|(_, sum)| *sum > Amount::whole(100)).map(|(parent, sum)| {
        let whose = parent.map_or("the top pools".into(), |parent| format!("the pools in {parent}"));
        format!("the minimums of {whose} add up to {sum}%; they are scaled down")
    })
}
