//! A daemon's settings. Each flag can also be an environment variable, or a key in a TOML file; the first of these
//! three wins.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, ValueHint, value_parser};
use clap_complete::Shell;
use tender_protocol::text::line_at;
use toml::{Spanned, Value};

use crate::files;

const CONFIG: &str = "config";
const COMPLETIONS: &str = "completions";
/// The flags that make a daemon do something else and exit, and so are never settings.
const ACTIONS: [&str; 2] = [COMPLETIONS, "restore"];
const LARGEST_FILE: u64 = 1 << 20;

/// Parses the flags, the variables and the file. The variable for `--agent-timeout` is `PREFIX_AGENT_TIMEOUT`. Like
/// [`Parser::parse`], it exits on an error, and once it has printed the help or the completions.
pub fn parse_with_settings<Arguments: Parser>(prefix: &str) -> Arguments {
    let completions =
        Arg::new(COMPLETIONS).long(COMPLETIONS).value_name("SHELL").value_parser(value_parser!(Shell));
    let completions = completions.help("Print a shell's completion script for these flags, and exit");
    let command = with_variables(Arguments::command().arg(completions), prefix);
    let given = command.clone().mut_args(|arg| arg.required(false)).get_matches();
    if let Some(&shell) = given.get_one(COMPLETIONS) {
        std::process::exit(super::print_completions(shell, command).is_err().into());
    }
    finish(with_config(command, &given))
}

/// Like [`parse_with_settings`], but only the flags of one subcommand have variables and a file. `command` is that of
/// `Arguments`.
pub fn parse_with_settings_of<Arguments: Parser>(
    command: Command,
    subcommand: &str,
    prefix: &str,
) -> Arguments {
    let command = command.mut_subcommand(subcommand, |command| with_variables(command, prefix));
    let given = command.clone().get_matches();
    match given.subcommand_matches(subcommand) {
        Some(given) => finish(command.mut_subcommand(subcommand, |command| with_config(command, given))),
        None => Arguments::from_arg_matches(&given).unwrap_or_else(|error| error.exit()),
    }
}

fn finish<Arguments: Parser>(command: Command) -> Arguments {
    Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

/// Applies the file that `--config` names, if it is given. It exits if the file cannot be used.
fn with_config(command: Command, given: &ArgMatches) -> Command {
    let Some(path) = given.get_one::<PathBuf>(CONFIG) else { return command };
    let text = files::read_text(path, LARGEST_FILE).map_err(|error| error.to_string());
    text.and_then(|text| with_file(command, &text, path.parent().unwrap_or(path))).unwrap_or_else(|why| {
        super::fail(format_args!("cannot use the config file {}: {why}", path.display()), super::EXIT_USAGE);
        std::process::exit(super::EXIT_USAGE.into())
    })
}

/// Adds `--config`, and gives each flag its environment variable.
fn with_variables(command: Command, prefix: &str) -> Command {
    let config = Arg::new(CONFIG).long(CONFIG).value_name("FILE").value_parser(value_parser!(PathBuf));
    let config = config
        .help("A TOML file that has any of these flags as keys. Flags and environment variables override it");
    command.arg(config).mut_args(|arg| {
        let Some(flag) = arg.get_long().filter(|flag| !ACTIONS.contains(flag)) else { return arg };
        let variable = format!("{prefix}_{}", flag.to_uppercase().replace('-', "_"));
        // `NAME=` is how a unit or a compose file unsets one.
        let is_blank = std::env::var_os(&variable).is_some_and(|value| value.is_empty());
        let arg = if is_switch(&arg) { arg.value_parser(BoolishValueParser::new()) } else { arg };
        if is_blank { arg } else { arg.env(variable).hide_env_values(true) }
    })
}

fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// Makes the file's values the defaults. Its paths are relative to `dir`.
fn with_file(mut command: Command, text: &str, dir: &Path) -> Result<Command, String> {
    // The error's own display quotes the line, which may hold a secret.
    let at = |offset, why: &str| format!("line {}: {}", line_at(text, offset), why.trim_end());
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text)
        .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
    let mut seen = BTreeSet::new();
    for (key, value) in table {
        let fault = |why: String| at(key.span().start, &format!("`{}`: {why}", key.get_ref().escape_debug()));
        let arg = setting_named(&command, key.get_ref()).map_err(fault)?.clone();
        if !seen.insert(arg.get_id().clone()) {
            return Err(fault("it is also given in another spelling".into()));
        }
        let values = values_for(&arg, value, dir).map_err(fault)?;
        command = command.mut_arg(arg.get_id(), |arg| arg.required(false).default_values(values));
    }
    Ok(command)
}

/// Finds the flag that a key in the file stands for.
fn setting_named<'a>(command: &'a Command, key: &str) -> Result<&'a Arg, String> {
    let named = command.get_arguments().filter_map(|arg| Some((arg.get_long()?.replace('-', "_"), arg)));
    let settings: BTreeMap<_, _> =
        named.filter(|(name, _)| name != CONFIG && !ACTIONS.contains(&name.as_str())).collect();
    settings.get(&key.trim().to_lowercase().replace('-', "_")).copied().ok_or_else(|| {
        format!("there is no such setting; there are {}", Vec::from_iter(settings.into_keys()).join(", "))
    })
}

/// Turns a value in the file into what would follow its flag.
fn values_for(arg: &Arg, value: Value, dir: &Path) -> Result<Vec<OsString>, String> {
    let values = match value {
        Value::Array(items) if matches!(arg.get_action(), ArgAction::Append) => items,
        one => vec![one],
    };
    let read = |value| {
        let text = match value {
            Value::String(text) => text,
            Value::Array(_) | Value::Table(_) => {
                return Err("write it as one string, as after the flag".into());
            }
            other => other.to_string(),
        };
        check(arg, &text)?;
        let is_path = match arg.get_value_hint() {
            ValueHint::CommandName => text.contains('/'),
            hint => hint == ValueHint::AnyPath,
        };
        Ok(if is_path { dir.join(text).into() } else { text.into() })
    };
    values.into_iter().map(read).collect()
}

/// Tries the value alone, so that an error is laid to the file and not to a flag.
fn check(arg: &Arg, text: &str) -> Result<(), String> {
    let alone =
        Arg::new("value").value_parser(arg.get_value_parser().clone()).ignore_case(arg.is_ignore_case_set());
    let outcome = Command::new("").arg(alone).try_get_matches_from(["", "--", text]);
    outcome.map(drop).map_err(|error| {
        let possible = arg.get_value_parser().possible_values().into_iter().flatten();
        let choices: Vec<_> = possible.filter(|choice| !choice.is_hide_set()).collect();
        match std::error::Error::source(&error) {
            Some(cause) if choices.is_empty() => cause.to_string(),
            None if choices.is_empty() => "it cannot be empty".into(),
            _ => format!(
                "choose {}",
                Vec::from_iter(choices.iter().map(|choice| choice.get_name())).join(" or ")
            ),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Parser, Debug, PartialEq)]
    struct Flags {
        #[arg(long)]
        dir: PathBuf,
        #[arg(long, default_value_t = 1)]
        max_pids: u32,
        #[arg(long)]
        env: Vec<String>,
        #[arg(long)]
        any_user: bool,
    }

    fn read(file: &str, flags: &[&str]) -> Result<Flags, String> {
        let command = with_variables(<Flags as clap::CommandFactory>::command(), "NO_SUCH");
        let matches =
            with_file(command, file, "/etc".as_ref())?.try_get_matches_from([&[""], flags].concat());
        Ok(<Flags as clap::FromArgMatches>::from_arg_matches(&matches.unwrap()).unwrap())
    }

    #[test]
    fn a_file_gives_what_no_flag_does_however_it_was_saved() {
        let file = "dir = 'state'\nmax_pids = 7\nenv = ['a=1', 'b=2']\nany_user = true\n";
        let expected = Flags {
            dir: "/etc/state".into(),
            max_pids: 7,
            env: vec!["a=1".into(), "b=2".into()],
            any_user: true,
        };
        let saved =
            format!("\u{feff}{}", file.replace('\n', " \r\n").replace("max_pids = 7", "Max-Pids='7'"));
        assert_eq!([file, &saved].map(|file| read(file, &[]).unwrap() == expected), [true; 2]);
        let with_flags = read(file, &["--dir", "here", "--env", "c=3"]).unwrap();
        assert_eq!(with_flags, Flags { dir: "here".into(), env: vec!["c=3".into()], ..expected });
    }

    #[test]
    fn an_error_names_the_line_the_key_and_the_cause() {
        for (line, named) in [
            ("pids = 1", "line 2: `pids`: there is no such setting; there are any_user, dir, env, max_pids"),
            ("max_pids = 'x'", "line 2: `max_pids`: invalid digit"),
            ("max_pids = [1]", "line 2: `max_pids`: write it as one string"),
            ("any_user = 'maybe'", "line 2: `any_user`: choose true or false"),
            ("DIR = 'y'", "another spelling"),
            ("config = 'y'", "no such setting"),
            ("env = 'secret", "line 2: "),
        ] {
            let message = read(&format!("dir = 'x'\n{line}"), &[]).unwrap_err();
            assert!(message.contains(named) && !message.contains("secret"), "{message}");
        }
    }
}
