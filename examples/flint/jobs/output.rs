//! Where the jobs' results go.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use flint::{Dataset, Flint};

#[derive(Args)]
pub(super) struct Output {
    /// Output only the first N lines of the result
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    /// Write to this file, which appears only when it is complete. With --detach, the file is on the driver's machine.
    /// If the path is relative, `tender get ID FILE` prints the file, even after the autoscaler has stopped that machine
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Output {
    /// The file to write, unless the lines go to standard output.
    pub(super) fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|file| file.as_os_str() != "-")
    }

    pub(super) fn write(&self, flint: &Flint, lines: &Dataset<String>) -> Result<()> {
        // A driver's sandbox starts without the directories that the submitter has.
        if let Some(dir) = self.file().filter(|file| file.is_relative()).and_then(Path::parent)
            && tender_sdk::Driver::is_this_process()
        {
            std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        }
        match (self.top, self.file()) {
            (None, Some(file)) => Ok(lines.save(file)?),
            (Some(top), Some(file)) => Ok(flint.parallelize(lines.take(top)?, 1).save(file)?),
            (None, None) => print(lines.stream()?),
            (Some(top), None) => print(lines.take(top)?.into_iter().map(Ok)),
        }
    }
}

pub(super) fn print(lines: impl Iterator<Item = Result<String, flint::Error>>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    for line in lines {
        writeln!(out, "{}", line?).context("cannot print the result")?;
    }
    out.flush().context("cannot print the result")
}
