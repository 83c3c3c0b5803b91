//! A container's terms: flags that travel from `cdi` to the hook, and the variables that stand for them.

use std::collections::BTreeMap;
use std::error::Error;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use crate::cli::Failure;
use crate::cli::terms::TermsArgs;

const PREFIX: &str = "COTENANT_";
/// For the program and its gate, or inherited from a tenant that started the engine.
const NOT_TERMS: [&str; 5] = ["CUT_GRAPHS", "GATE", "MARK", "SOCKET", "TENANT"];
/// Of each set one can be given, so a flag on the hook displaces the variables for the others.
const ALTERNATIVES: [&[&str]; 2] = [&["pinned", "terminate", "suspend"], &["no-wait", "timeout"]];

/// The terms' flags that were given, by their long names, with their values as they were typed.
#[derive(Clone, Debug, Default)]
pub struct Flags(BTreeMap<String, Option<String>>);

fn command() -> Command {
    TermsArgs::augment_args(Command::new("cotenant").no_binary_name(true))
}

fn long(arg: &Arg) -> &str {
    arg.get_long().unwrap_or_default()
}

fn variable(long: &str) -> String {
    format!("{PREFIX}{}", long.to_uppercase().replace('-', "_"))
}

/// The shortest first.
fn variables(arg: &Arg) -> impl Iterator<Item = String> {
    arg.get_long_and_visible_aliases().into_iter().flatten().rev().map(variable)
}

impl Flags {
    pub fn words(&self) -> Vec<String> {
        let word = |(long, value): (&String, &Option<String>)| match value {
            Some(value) => format!("--{long}={value}"),
            None => format!("--{long}"),
        };
        self.0.iter().map(word).collect()
    }

    pub fn or_named(mut self, name: &str) -> Self {
        self.0.entry("name".into()).or_insert(Some(name.into()));
        self
    }

    pub fn terms(&self) -> Result<TermsArgs, Failure> {
        self.parse().map_err(|error| {
            // Flags alone have passed already, so the two that clash are named as a container's user knows them.
            let text = error.to_string();
            let first = text.split("\n\n").next().unwrap_or_default();
            let clashes =
                |arg: &&Arg| self.0.contains_key(long(arg)) && first.contains(&format!("--{}", long(arg)));
            let names: Vec<_> =
                command().get_arguments().filter(clashes).flat_map(|it| variables(it).next()).collect();
            Failure::Input(format!(
                "{} do not go together, whether set here or in the spec",
                names.join(" and ")
            ))
        })
    }

    fn parse(&self) -> Result<TermsArgs, clap::Error> {
        TermsArgs::from_arg_matches(&command().try_get_matches_from(self.words())?)
    }

    /// Adds what a container's variables ask for, where no flag says otherwise. An empty one counts as unset.
    pub fn or_from(self, environment: &BTreeMap<String, String>) -> Result<Self, Failure> {
        let (command, mut asked) = (command(), Self::default());
        let is_term = |name: &str| name.strip_prefix(PREFIX).is_some_and(|rest| !NOT_TERMS.contains(&rest));
        for (name, text) in environment.iter().filter(|(name, text)| is_term(name) && !text.is_empty()) {
            let Some(arg) = command.get_arguments().find(|arg| variables(arg).any(|it| it == *name)) else {
                let known: Vec<_> = command.get_arguments().flat_map(|arg| variables(arg).next()).collect();
                return Err(Failure::Input(format!(
                    "a container has no term {name}; it can set {}",
                    known.join(", ")
                )));
            };
            let bad =
                |why: &dyn std::fmt::Display| Failure::Input(format!("cannot use {name}={text}: {why}"));
            let value = match text.to_lowercase().as_str() {
                _ if self.settles(long(arg)) => continue,
                _ if arg.get_action().takes_values() => Some(text.clone()),
                "1" | "true" | "yes" => None,
                "0" | "false" | "no" => continue,
                _ => return Err(bad(&"expected 1 or 0")),
            };
            let alone = Self([(long(arg).to_owned(), value.clone())].into());
            alone
                .parse()
                .map_err(|error| error.source().map_or_else(|| bad(&error.kind()), |why| bad(&why)))?;
            if asked.0.insert(long(arg).into(), value).is_some() {
                return Err(bad(&"the same term is set by its other name"));
            }
        }
        Ok(Self(asked.0.into_iter().chain(self.0).collect()))
    }

    fn settles(&self, long: &str) -> bool {
        let others = ALTERNATIVES.iter().filter(|set| set.contains(&long)).copied().flatten();
        others.chain([&long]).any(|&it| self.0.contains_key(it))
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        TermsArgs::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        TermsArgs::augment_args_for_update(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |arg: &Arg| {
            let id = arg.get_id().as_str();
            let value = matches.get_raw(id)?.next().filter(|_| arg.get_action().takes_values());
            let flag = (long(arg).to_owned(), value.map(|it| it.to_string_lossy().into_owned()));
            (matches.value_source(id) == Some(ValueSource::CommandLine)).then_some(flag)
        };
        Ok(Self(command().get_arguments().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|more| self.0.extend(more.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(flags: &[&str], environment: &str) -> Result<String, String> {
        let flags = Flags::from_arg_matches(&command().get_matches_from(flags)).unwrap();
        let variables = environment.split(' ').filter_map(|it| it.split_once('='));
        let merged = flags.or_from(&variables.map(|(name, text)| (name.into(), text.into())).collect());
        let checked = merged.and_then(|it| it.terms().map(|_| it.words().join(" ")));
        checked.map_err(|failure| failure.parts().1.unwrap())
    }

    #[test]
    fn variables_fill_in_what_the_hooks_flags_leave_open() {
        let asked = "COTENANT_VRAM=9GiB COTENANT_PRIORITY=-2 COTENANT_PINNED=1 COTENANT_NO_EVICT=0 COTENANT_LEAD= PATH=/";
        assert_eq!(merge(&[], asked).unwrap(), "--pinned --priority=-2 --vram=9GiB");
        assert_eq!(
            merge(&["--vram", "1GiB", "--terminate"], asked).unwrap(),
            "--priority=-2 --terminate --vram=1GiB"
        );
        assert_eq!(merge(&[], "COTENANT_FLOOR=20%").unwrap(), "--minimum-background-progress-pct=20%");
        assert_eq!(merge(&[], "COTENANT_NAME=--pinned COTENANT_CUT_GRAPHS=0").unwrap(), "--name=--pinned");
    }

    #[test]
    fn a_bad_variable_is_named() {
        for (asked, complaint) in [
            ("COTENANT_VRAM=lots", "cannot use COTENANT_VRAM=lots: "),
            ("COTENANT_PINNED=maybe", "COTENANT_PINNED=maybe: expected 1 or 0"),
            ("COTENANT_MEMORY=1GiB", "no term COTENANT_MEMORY; it can set COTENANT_NAME, COTENANT_VRAM"),
            ("COTENANT_UNLOAD=true", "no term COTENANT_UNLOAD"),
            ("COTENANT_PERIOD=5ms COTENANT_FLOOR=9", "COTENANT_PERIOD and COTENANT_FLOOR do not go together"),
            (
                "COTENANT_PINNED=1 COTENANT_SUSPEND=1",
                "COTENANT_PINNED and COTENANT_SUSPEND do not go together",
            ),
            ("COTENANT_FLOOR=1 COTENANT_MINIMUM_BACKGROUND_PROGRESS_PCT=2", "its other name"),
        ] {
            let said = merge(&[], asked).unwrap_err();
            assert!(said.contains(complaint), "{said}");
        }
    }
}
