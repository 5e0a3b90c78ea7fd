//! The placeholders in a sweep's command. A value goes into an argument as it is, and never into a shell's script.

use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

/// The programs that hand the value of their `-c` to a shell.
const SHELL_CALLERS: [&str; 5] = ["su", "runuser", "sg", "flock", "script"];
const SHELLS: [&str; 11] =
    ["sh", "bash", "rbash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"];

/// A part of one of the command's words. A placeholder has a name at first, and then a column.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Part<Column> {
    Text(String),
    Placeholder(Column),
}

/// Whether what stands between braces is meant for a column's name, and is not JSON or a part of a script.
pub(super) fn is_like_a_name(text: &str) -> bool {
    !text.contains(['$', '"', '\'', ';', ',', '=', '|', '\n'])
}

/// The names that the command seems to have placeholders for.
pub(super) fn names_in(command: &[String]) -> Vec<&str> {
    let parts = command.iter().flat_map(|word| split(word, is_like_a_name));
    parts.filter_map(|part| if let Part::Placeholder(name) = part { Some(name) } else { None }).collect()
}

/// The columns whose variables a script in the command expands, and has no default for.
pub(super) fn variables_in(command: &[String]) -> Vec<&str> {
    fn column_at(text: &str) -> Option<&str> {
        let inside_braces = text.strip_prefix('{');
        let rest = inside_braces.unwrap_or(text).strip_prefix(super::VARIABLE)?.strip_prefix('_')?;
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        rest.strip_suffix(after).filter(|_| inside_braces.is_none() || after.starts_with('}'))
    }
    command.iter().flat_map(|word| word.split('$').skip(1)).filter_map(column_at).collect()
}

/// Splits each word into its parts, and finds each placeholder's column. `variables` has those of the columns.
pub(super) fn bind(
    command: &[String],
    is_placeholder: impl Fn(&str) -> bool,
    column_of: impl Fn(&str) -> Result<usize>,
    variables: &[Option<String>],
) -> Result<Vec<Vec<Part<usize>>>> {
    let scripts =
        Vec::from_iter((0..command.len()).filter_map(|start| Some(start + script_of(&command[start..])?)));
    let bind = |position: usize, part| match part {
        Part::Text(text) => Ok(Part::Text(text)),
        Part::Placeholder(name) if scripts.contains(&position) => {
            let is_usable =
                |variable: &&String| variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let advice = match variables[column_of(name)?].as_ref().filter(is_usable) {
                Some(variable) => format!("write \"${variable}\" there"),
                None => format!("write \"$1\" there, and after the script add: sh '{{{name}}}'"),
            };
            bail!("{{{name}}} is inside a shell's script, where a value could run as a command; {advice}")
        }
        Part::Placeholder(name) => column_of(name).map(Part::Placeholder),
    };
    let words = command.iter().map(|word| split(word, &is_placeholder)).enumerate();
    words.map(|(position, parts)| parts.into_iter().map(|part| bind(position, part)).collect()).collect()
}

/// Splits a word. Braces that are no placeholder stay as they are, so JSON and `awk` programs need no escapes.
fn split(word: &str, is_placeholder: impl Fn(&str) -> bool) -> Vec<Part<&str>> {
    let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), word);
    // The plain braces that are open. The one that closes such a brace is plain too, even before another.
    let mut open = 0_usize;
    while let Some(next) = rest.chars().next() {
        let inside = rest.strip_prefix('{').and_then(|after| after.split_at_checked(after.find(['{', '}'])?));
        let name = inside
            .filter(|(name, after)| after.starts_with('}') && is_placeholder(name))
            .map(|(name, _)| name);
        let (kept, skipped) = if rest.starts_with("${") {
            (length_of_expansion(rest), 0)
        } else if rest.starts_with("{{") || (rest.starts_with("}}") && open == 0) {
            (1, 1)
        } else if let Some(name) = name {
            parts.extend([Part::Text(std::mem::take(&mut text)), Part::Placeholder(name)]);
            (0, name.len() + 2)
        } else {
            open = (open + usize::from(next == '{')).saturating_sub(usize::from(next == '}'));
            (next.len_utf8(), 0)
        };
        text += &rest[..kept];
        rest = &rest[kept + skipped..];
    }
    parts.push(Part::Text(text));
    parts
}

/// The length of the `${...}` with which the text begins, with any others inside it.
fn length_of_expansion(text: &str) -> usize {
    let mut depth = 0;
    let closes = |byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        byte == b'}' && depth == 0
    };
    text.bytes().position(closes).map_or(text.len(), |last| last + 1)
}

/// If the words begin with a shell and give it a script with `-c`, which of them is that script.
fn script_of(words: &[String]) -> Option<usize> {
    let mut words = words.iter().enumerate();
    let program = Path::new(words.next()?.1).file_name()?.to_str()?;
    if SHELL_CALLERS.contains(&program) {
        return words.find(|(_, word)| *word == "-c" || *word == "--command").map(|(flag, _)| flag + 1);
    }
    SHELLS.contains(&program).then_some(())?;
    let mut has_script = false;
    while let Some((position, word)) = words.next() {
        let takes_value = match word.strip_prefix("--") {
            Some(long) => matches!(long, "rcfile" | "init-file"),
            None if word.starts_with(['-', '+']) => {
                has_script |= word.contains('c');
                word.contains(['o', 'O'])
            }
            None => return has_script.then_some(position),
        };
        if takes_value {
            words.next();
        }
    }
    None
}
