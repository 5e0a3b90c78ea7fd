//! `flint wordcount`: counts words, and ranks them by their counts.

use std::cmp::Reverse;
use std::convert::Infallible;

use anyhow::Result;
use clap::Args;
use flint::Flint;

use super::input::Input;
use super::output::Output;
use super::word::Word;

#[derive(Args)]
pub(super) struct Job {
    #[command(flatten)]
    pub(super) input: Input,

    #[command(flatten)]
    pub(super) output: Output,
}

impl Job {
    pub(super) fn run(&self, flint: &Flint) -> Result<()> {
        let lines = self.input.text(flint)?.parse(|line| Ok::<_, Infallible>(Some(Word::split(line))));
        let counts = lines.flat_map(|words| words.map(|word| (word, 1u64))).reduce_by_key(|a, b| a + b);
        let ranked =
            counts.map(|(word, count)| ((Reverse(count), word.to_string()), ())).cache().sort_by_key();
        self.output.write(flint, &ranked.map(|((Reverse(count), word), ())| format!("{word}\t{count}")))
    }
}
