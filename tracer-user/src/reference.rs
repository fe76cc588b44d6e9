//! `docs/commands.md`, and the list of the commands and flags that must keep working.

use clap::{Arg, Command, CommandFactory};

use super::Cli;
use tracer_format::fixtures::{assert_fresh, assert_kept};

/// Each with the words that lead to it.
fn commands() -> Vec<(String, Command)> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut all = Vec::new();
    let mut pending = vec![("tracer".to_owned(), root)];
    while let Some((path, command)) = pending.pop() {
        let below = command.get_subcommands().filter(|it| it.get_name() != "help");
        let below =
            Vec::from_iter(below.map(|it| (format!("{path} {}", it.get_name()), it.clone())));
        pending.extend(below.into_iter().rev());
        all.push((path, command));
    }
    all
}

fn words(arg: &Arg) -> Vec<clap::builder::PossibleValue> {
    if arg.get_action().takes_values() { arg.get_possible_values() } else { Vec::new() }
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().filter(|_| arg.get_long().is_some());
    let short = short.map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let mut text = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if let [default] = arg
        .get_default_values()
        .iter()
        .filter(|_| arg.get_action().takes_values())
        .collect::<Vec<_>>()[..]
    {
        text += &format!(" [default: {}]", default.display());
    }
    text = text.replace('<', "&lt;").replace('*', "\\*");
    for word in words(arg) {
        let help = word.get_help().map(|help| format!(": {help}")).unwrap_or_default();
        text += &format!("<br>`{}`{help}", word.get_name());
    }
    format!("| {short}`{arg}` | {text} |\n")
        .replace("|", "\\|")
        .replace("\\| ", "| ")
        .replace(" \\|\n", " |\n")
}

fn page() -> String {
    let mut page = "<!-- `cargo xtask docs` generates this page from tracer-user/src. -->\n# Commands\n\n\
        Results go to standard output; progress and warnings to standard error. The exit status is 2 for wrong usage,\n\
        1 for a failure, otherwise the launched command's, otherwise 0.\n"
        .to_owned();
    for (path, mut command) in commands().into_iter().skip(1) {
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let level = "#".repeat(path.split(' ').count());
        page += &format!("\n{level} `{path}`\n\n{about}.\n\n```\n{usage}\n```\n");
        let shown = command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help");
        let rows: String = shown.map(row).collect();
        if !rows.is_empty() {
            page += &format!("\n| | |\n|---|---|\n{rows}");
        }
        if let Some(more) = command.get_after_help() {
            page += &format!("\n```\n{more}\n```\n");
        }
    }
    page
}

#[test]
fn generated_docs_describe_the_commands() {
    assert_fresh("docs/commands.md", &page());
}

#[test]
fn generated_docs_keep_every_command_and_flag() {
    let mut lines = Vec::new();
    for (path, command) in commands() {
        for arg in command.get_arguments().filter(|arg| arg.get_id() != "help") {
            let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
            let names = longs.map(|long| format!("--{long}"));
            let names = names.chain(arg.get_short().map(|letter| format!("-{letter}")));
            for name in names.chain(arg.get_index().map(|index| format!("argument {index}"))) {
                let value = if arg.get_action().takes_values() { "a value" } else { "no value" };
                let repeats = matches!(arg.get_action(), clap::ArgAction::Append);
                let facts =
                    [(value, true), ("repeatable", repeats), ("optional", !arg.is_required_set())];
                lines.extend(
                    facts.iter().filter(|it| it.1).map(|it| format!("{path} {name}: {}", it.0)),
                );
                lines.extend(
                    words(arg).iter().map(|it| format!("{path} {name}: takes {}", it.get_name())),
                );
            }
        }
        lines.push(path);
    }
    assert_kept("tracer-user/tests/promises/flags.txt", lines);
}
