//! `flint sort`: sorts lines by their bytes.

use anyhow::Result;
use clap::Args;
use flint::Flint;

use super::input::Input;
use super::output::Output;

#[derive(Args)]
pub(super) struct Job {
    #[command(flatten)]
    pub(super) input: Input,

    #[command(flatten)]
    pub(super) output: Output,
}

impl Job {
    pub(super) fn run(&self, flint: &Flint) -> Result<()> {
        let sorted = self.input.text(flint)?.lines().map(|line| (line, ())).sort_by_key();
        self.output.write(flint, &sorted.map(|(line, ())| line))
    }
}
