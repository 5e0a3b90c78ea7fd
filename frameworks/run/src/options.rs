//! The flags of `tender run`, and reading what they name on the submitter's machine.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use tender_framework_base::detach::Detach;
use tender_framework_base::stdin::{self, Source};
use tender_framework_base::{environment, images, say};
use tender_sdk::program::{about, read_limited};

use crate::feeder::Feeder;
use crate::headings::{CONTAINERS, FILES, STREAMS, SWEEPS};
use crate::hints::Hints;
use crate::members::TORCH_VARIABLES;
use crate::setup::Setup;
use crate::spec::JobSpec;
use crate::sweep::{self, Sweep};

/// The most standard input that is stored with a detached job.
const STORED_INPUT_BYTES: u64 = 256 << 20;
/// How long the input of a detached job may take before its submitter is told what the wait is for.
const INPUT_PATIENCE: Duration = Duration::from_secs(2);

/// The flags of `tender run`.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Run on a private cluster on this machine, which stops when the command ends
    #[arg(long, conflicts_with = "detached")]
    pub local: bool,

    #[command(flatten)]
    spec: JobSpec,

    /// A file or directory to copy into each task's sandbox; may be repeated
    #[arg(long = "file", value_name = "PATH", display_order = 0, help_heading = FILES)]
    files: Vec<PathBuf>,

    /// Run the tasks in your current directory and with your environment. The agents must share this machine's files
    #[arg(long, conflicts_with_all = ["image", "dir"], display_order = 0, help_heading = FILES)]
    here: bool,

    /// When a task ends, copy its --collect paths to DIR/INDEX/PATH
    #[arg(long, value_name = "DIR", requires = "collect", help_heading = FILES)]
    into: Option<PathBuf>,

    /// Run a task for each line of this file, or of standard input if FILE is -. The line replaces {} in the command, and is in TENDER_ITEM
    #[arg(long, value_name = "FILE", conflicts_with_all = ["count", "each_row"], display_order = 0, help_heading = SWEEPS)]
    each: Option<PathBuf>,

    /// Run a task for each row of this CSV or TSV file. Each cell replaces {COLUMN} in the command, and is in TENDER_ITEM_COLUMN
    #[arg(long, value_name = "FILE", conflicts_with = "count", display_order = 0, help_heading = SWEEPS)]
    each_row: Option<PathBuf>,

    /// Print only errors, without the tasks' output or the progress
    #[arg(short, long, help_heading = STREAMS)]
    quiet: bool,

    /// Give the task a terminal, as an interactive shell needs
    #[arg(short, long, conflicts_with_all = ["detached", "count", "each", "each_row", "indexes", "together", "retries", "tag", "quiet", "no_stdin"], help_heading = STREAMS)]
    tty: bool,

    /// Do not forward standard input to the first task
    #[arg(long, help_heading = STREAMS)]
    no_stdin: bool,

    /// A file with your login for the image's registry, such as ~/.docker/config.json [default: the agent's login]
    #[arg(long, value_name = "FILE", requires = "image", conflicts_with = "registry_secret", help_heading = CONTAINERS)]
    registry_auth: Option<PathBuf>,

    #[command(flatten)]
    detach: Detach,
}

/// Where a job's scheduler runs.
pub enum Mode {
    /// In this process.
    Attached(Box<Attached>),
    /// On the cluster, as a driver.
    Detached(Detach),
}

/// What only a job that runs from this process has.
pub struct Attached {
    pub(crate) feeder: Feeder,
    /// Whether the cluster is a private one, which never grows.
    pub(crate) is_local: bool,
}

impl Options {
    /// Reads all that the job takes from this machine. It blocks, for a detached job until its input has ended.
    pub fn read(self) -> Result<(Setup, Mode)> {
        let sweep = self.sweep()?;
        let source = self.source()?;
        let Options { local, detach, here, files, into, tty, mut spec, registry_auth, quiet, .. } = self;
        let is_detached = detach.detach || spec.starts_later();
        ensure!(
            is_detached || spec.collect.is_empty() || into.is_some(),
            "--collect needs a place to copy to; give --into DIR"
        );
        if let Some(image) = &spec.image {
            spec.login = images::read_login(image, registry_auth.as_deref())?;
        }
        if here {
            take_surroundings(&mut spec)?;
        }
        if tty {
            spec.env.insert(0, ("TERM".into(), stdin::terminal_kind()));
        }
        if spec.timezone.is_none() && spec.timetable().is_some() {
            spec.timezone = name_of_local_zone()?;
        }
        let mut setup = Setup { files, is_quiet: quiet, ..Setup::new(spec, sweep)? };
        setup.into = into.map(std::path::absolute).transpose().context("cannot use --into")?;
        if let (None, None, Some(first)) = (&setup.spec.dir, &setup.spec.image, setup.indexes().first()) {
            setup.hints = Hints::find(&setup.words(first), &setup.files);
        }
        if !is_detached {
            return Ok((
                setup,
                Mode::Attached(Box::new(Attached { feeder: Feeder::new(source, tty), is_local: local })),
            ));
        }
        if matches!(source, Source::File(..) | Source::Stream) {
            setup.stored_input = read_to_store(&source)?;
        }
        Ok((setup, Mode::Detached(detach)))
    }

    fn sweep(&self) -> Result<Option<Sweep>> {
        let Some(path) = self.each.as_ref().or(self.each_row.as_ref()) else { return Ok(None) };
        let read = || {
            let text = sweep::decode(&if is_stdin(path) {
                read_at_most(io::stdin(), sweep::FILE_BYTES)?
            } else {
                read_limited(path, sweep::FILE_BYTES)?
            })?;
            if self.each.is_some() {
                return Sweep::of_lines(&text, &self.spec.command);
            }
            let (sweep, note) = Sweep::of_rows(&text, &self.spec.command)?;
            if let Some(note) = note {
                say(format_args!("in {}, {note}", path.display()));
            }
            Ok(sweep)
        };
        read().map(Some).with_context(|| format!("cannot sweep over {}", path.display()))
    }

    /// The input of the first task.
    fn source(&self) -> Result<Source> {
        if self.no_stdin || self.each.iter().chain(&self.each_row).any(|path| is_stdin(path)) {
            return Ok(Source::Empty);
        }
        Source::of_this_process().context("cannot use the standard input")
    }
}

/// The name by which the masters know this machine's time zone, unless that is UTC and has no name.
fn name_of_local_zone() -> Result<Option<String>> {
    let (zone, now) = (jiff::tz::TimeZone::system(), jiff::Timestamp::now());
    let is_utc = zone.to_offset(now).is_zero() && zone.following(now).next().is_none();
    let name = zone.iana_name().map(String::from);
    ensure!(
        name.is_some() || is_utc,
        "this machine's time zone has no name; give one, as in --timezone Europe/Berlin"
    );
    Ok(name)
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdin")
}

/// Gives the job this process's directory and environment. The job's own variables win.
fn take_surroundings(spec: &mut JobSpec) -> Result<()> {
    let dir = std::env::current_dir().map_err(about("cannot find", Path::new("the current directory")))?;
    spec.dir =
        Some(dir.into_os_string().into_string().ok().context("the path of this directory is not UTF-8")?);
    let mut own = environment::portable();
    own.retain(|(name, _)| name != "HOME" || spec.user.is_none());
    // Members that took on the submitter's place in some other job would each run alone.
    own.retain(|(name, _)| !(spec.gang && TORCH_VARIABLES.contains(&name.as_str())));
    own.retain(|(name, value)| !(spec.mpi && crate::mpi::is_of_launcher(name, value)));
    spec.env.splice(..0, own);
    Ok(())
}

/// Reads the whole input of a detached job.
fn read_to_store(source: &Source) -> Result<Vec<u8>> {
    // Whatever has started this process may have left it a pipe that it never closes.
    let (_reading, is_done) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if is_done.recv_timeout(INPUT_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            say(
                "reading the standard input to its end, to store it with the job; if the job needs no input, give --no-stdin",
            );
        }
    });
    read_at_most(source.reader()?, STORED_INPUT_BYTES).context("cannot store the standard input with the job")
}

fn read_at_most(source: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    ensure!(
        source.take(limit + 1).read_to_end(&mut content)? as u64 <= limit,
        "it is larger than {}",
        ByteSize(limit)
    );
    Ok(content)
}
