//! Reading a policy from files, in any format.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tender_allocator::policy::Rules;
use tender_protocol::{Amount, Digest, Resources, codec, limits};
use tender_sys::files;

use super::file::{Document, PolicyFile};
use super::references::{Lookup, Referenced};
use super::{Modules, Policy, hadoop};

/// What a Hadoop or Spark policy file leaves unsaid.
#[derive(Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct Source {
    /// With a Hadoop policy: the mapred-site.xml or yarn-site.xml that sets preemption, the default pool and size-based
    /// weights
    #[arg(long, value_name = "FILE", help_heading = Source::HEADING)]
    pub hadoop_site: Option<PathBuf>,

    /// With a Hadoop policy: the resources that one map or reduce slot stands for [default: cpus:1]
    #[arg(long, value_name = "RESOURCES", help_heading = Source::HEADING)]
    pub slot: Option<Resources>,
}

/// The bytes of a policy's files, and of all that they refer to.
#[derive(Clone, PartialEq)]
pub struct Contents {
    path: PathBuf,
    policy: Vec<u8>,
    site: Option<(PathBuf, Vec<u8>)>,
    slot: Option<Resources>,
    referenced: Referenced,
}

fn unusable(path: &Path) -> String {
    format!("cannot use the policy file {}", path.display())
}

impl Source {
    /// The heading of these flags in `--help`, which a flag that names the policy's file shares.
    pub const HEADING: &str = "Policy";

    /// Reads a policy, and checks all but the names of its modules.
    pub fn load(&self, path: &Path) -> Result<Document> {
        self.read(path)?.convert()
    }

    /// Reads a policy, and says how it is understood: its tree, and then what it ignores or warns of.
    pub fn check(&self, path: &Path) -> Result<(Document, String)> {
        self.read(path)?.explain(&Modules::default())
    }

    /// Reads a policy's file and the site file, with the files and the environment's variables that they refer to.
    /// What is wrong within them shows only once they are converted.
    pub fn read(&self, path: &Path) -> Result<Contents> {
        self.read_again(path, None)
    }

    /// Like [`Source::read`], but parses nothing if all is as it was in an `earlier` reading.
    pub fn read_again(&self, path: &Path, earlier: Option<&Contents>) -> Result<Contents> {
        let read = |path: &Path| {
            files::read_limited(path, limits::POLICY_BYTES as u64).with_context(|| unusable(path))
        };
        let site =
            self.hadoop_site.as_ref().map(|site| anyhow::Ok((site.clone(), read(site)?))).transpose()?;
        let referenced = earlier.map(|earlier| earlier.referenced.clone()).unwrap_or_default();
        let mut contents =
            Contents { path: path.into(), policy: read(path)?, site, slot: self.slot.clone(), referenced };
        if earlier != Some(&contents) || !contents.referenced.is_current() {
            // Only the translation can tell what is referred to, as a variable may name a file.
            let referenced = RefCell::new(Referenced::default());
            if contents.is_xml() {
                let _ = contents.import(&|reference| referenced.borrow_mut().fetch(reference));
            }
            contents.referenced = referenced.into_inner();
        }
        Ok(contents)
    }
}

impl Contents {
    /// The contents of files that came in a request. They can refer to nothing on this machine.
    pub fn new(policy: &[u8], site: Option<&str>, slot: Option<Resources>) -> Self {
        Contents {
            path: "in the request".into(),
            policy: policy.into(),
            site: site.map(|site| ("site".into(), site.into())),
            slot,
            referenced: Referenced::default(),
        }
    }

    /// A hash that changes with any of the files, with what they refer to, and with the slot.
    pub fn digest(&self) -> Digest {
        let site = self.site.as_ref().map(|(_, site)| site);
        let mut bytes = codec::fixed::encode(&(&self.policy, site, &self.slot));
        // Masters store the hash, so that of files which refer to nothing is the same in every release.
        for found in self.referenced.contents() {
            bytes.extend(codec::fixed::encode(&found.as_ref().ok()));
        }
        Digest::of(&bytes)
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
        let convert = || {
            let document = if self.is_xml() {
                self.import(&|reference| self.referenced.recall(&reference))?
            } else {
                ensure!(
                    self.site.is_none() && self.slot.is_none(),
                    "it is TOML, and a site file or a slot can be used only with Hadoop's XML"
                );
                let text =
                    str::from_utf8(&self.policy).ok().context("it is not UTF-8; save it in that encoding")?;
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

    fn is_xml(&self) -> bool {
        self.policy.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'<')
    }

    fn import(&self, lookup: Lookup<'_>) -> Result<Document> {
        let site = self.site.as_ref().map(|(path, xml)| hadoop::File { path, xml });
        hadoop::import(hadoop::File { path: &self.path, xml: &self.policy }, site, self.slot.as_ref(), lookup)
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
