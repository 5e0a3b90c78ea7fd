//! The layout of `tender --help`: its commands under headings, and each command's examples.

mod examples;

use clap::Command;
use itertools::Itertools;
use tender_sys::program::help;

use examples::EXAMPLES;

/// The headings, each with its commands in the order in which they are listed.
const GROUPS: &[(&str, &[&str])] = &[
    ("Run work", &["run", "service", "spark", "workers", "wait", "kill", "secret"]),
    ("List work", &["frameworks", "tasks", "services", "addresses", "schedules", "usage"]),
    ("Look at a framework or a task", &["why", "logs", "inspect", "ls", "get", "exec"]),
    ("Run the cluster", &["dev", "agents", "drain", "gone", "masters", "backup", "autoscale"]),
    ("Share the cluster", &["pools", "policy", "simulate", "move", "priority", "order"]),
    ("Reserve resources", &["reserve", "unreserve", "reservations", "volume"]),
    ("Access and setup", &["dashboard", "token", "completions"]),
];

/// The words that the descriptions of the commands cannot do without.
const TERMS: &str = "  agent      The daemon that runs tasks on one machine
  detached   Running in the background on the cluster, after --detach
  framework  One application on the cluster: a job, a service or a Spark run
  pool       A group of frameworks that has a share of the cluster
  sandbox    A task's own directory on its agent";

/// Gives `tender` its grouped list of commands, and the commands their examples.
pub(crate) fn lay_out(tender: Command) -> Command {
    let template = format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{}\n\n{}\n{{options}}\n\n{}\n{TERMS}\n\n\
         `tender COMMAND --help` gives a command's flags and examples.{{after-help}}",
        list_commands(&tender),
        help::heading("Options"),
        help::heading("Terms"),
    );
    let tender = tender.help_template(template).after_help(help::examples(examples::FIRST_STEPS));
    EXAMPLES.iter().fold(tender, |tender, (name, examples)| {
        tender.mut_subcommand(name, |command| command.after_help(help::examples(examples)))
    })
}

/// Lists the commands as clap does, but under several headings, which clap has only for flags.
fn list_commands(tender: &Command) -> String {
    let style = tender.get_styles().get_literal();
    let width = GROUPS.iter().flat_map(|(_, names)| *names).map(|name| name.len()).max().unwrap_or(0);
    let line = |name: &&str| {
        let about = tender.find_subcommand(name).and_then(Command::get_about);
        format!("  {style}{name:width$}{style:#}  {}", about.expect("each listed command has a description"))
    };
    let group = |(heading, names): &(&str, &[&str])| {
        format!("{}\n{}", help::heading(heading), names.iter().map(line).join("\n"))
    };
    GROUPS.iter().map(group).join("\n\n")
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;
    use crate::command;

    fn visible_commands() -> Vec<String> {
        let tender = command();
        let visible = tender.get_subcommands().filter(|command| !command.is_hide_set());
        visible.map(|command| command.get_name().to_owned()).sorted().collect()
    }

    /// The words that a shell would pass on, of a line with single quotes and at most a final redirection.
    fn words(line: &str) -> Vec<&str> {
        let parts = line.split('\'').enumerate();
        let words = parts
            .flat_map(|(n, part)| if n % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
        words.take_while(|word| !["<", ">"].contains(word)).collect()
    }

    #[test]
    fn every_command_is_under_exactly_one_heading() {
        let listed = GROUPS.iter().flat_map(|(_, names)| *names).copied().sorted().collect_vec();
        assert_eq!(listed, visible_commands());
    }

    #[test]
    fn the_help_fits_a_terminal_of_80_columns() {
        let help = command().term_width(80).render_help().to_string();
        assert!(help.contains("\nRun work:\n  run           Run a program"), "{help}");
        assert_eq!(help.lines().filter(|line| line.len() > 80).collect_vec(), [""; 0]);
    }

    #[test]
    fn every_command_has_examples_that_parse_and_are_not_wrapped() {
        assert_eq!(EXAMPLES.iter().map(|(name, _)| *name).sorted().collect_vec(), visible_commands());
        for (purpose, line) in
            EXAMPLES.iter().flat_map(|(_, examples)| *examples).chain(examples::FIRST_STEPS)
        {
            command().try_get_matches_from(words(line)).unwrap_or_else(|error| panic!("{line}: {error}"));
            assert!(purpose.len() <= 76 && line.len() <= 78, "{line}");
        }
    }

    #[test]
    fn every_command_has_help_and_sparks_tools_have_their_own() {
        for name in visible_commands() {
            let outcome = command().try_get_matches_from(["tender", &name, "--help"]);
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DisplayHelp, "{name}");
        }
        for passed_on in
            [&["--help"][..], &["-h"], &["--version"], &["--queue", "a", "app.py", "--access", "b"]]
        {
            let matches =
                command().try_get_matches_from([&["tender", "spark", "submit"], passed_on].concat()).unwrap();
            let submit = matches.subcommand_matches("spark").unwrap().subcommand_matches("submit").unwrap();
            assert_eq!(submit.get_many::<String>("words").unwrap().collect_vec(), passed_on);
        }
    }

    #[test]
    fn every_argument_is_described() {
        let mut commands = vec![command()];
        while let Some(command) = commands.pop() {
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{} of {}", argument.get_id(), command.get_name());
            }
            commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
        }
    }
}
