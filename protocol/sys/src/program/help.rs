//! What the programs' `--help` has in common.

use std::fmt::Write;

use clap::builder::{StyledStr, Styles};

/// What an example does, and its command line. Each fits a terminal of 80 columns, so that neither is wrapped.
pub type Example = (&'static str, &'static str);

/// A heading in the style of clap's own.
pub fn heading(text: &str) -> String {
    let style = *Styles::default().get_header();
    format!("{style}{text}:{style:#}")
}

/// The section with which a command's help ends.
pub fn examples(examples: &[Example]) -> StyledStr {
    let mut text = StyledStr::from(heading(if examples.len() == 1 { "Example" } else { "Examples" }));
    for (purpose, command_line) in examples {
        let _ = write!(text, "\n  # {purpose}\n  {command_line}");
    }
    text
}
