//! What a command is for one row. Its text is split into words before any value is in it, so values are only data.

use std::path::Path;

use itertools::{Either, Itertools};
use serde_json::Value;

use crate::expression::{Formula, Masked, Node, Piece, excerpt};
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::steps::arguments::{constant_text, word};
use crate::workload::Cmd;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];
/// A noncharacter that stands in for `#` while words are split. `shlex` would drop the rest of the line as a comment.
const HASH: &str = "\u{fdd2}";

/// What one text of an invocation is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Word,
    Variable(String),
    Stdin,
    /// With the argument that names it.
    Path(&'static str),
}

#[derive(Debug, Default)]
pub struct Invocation {
    pub words: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub stdin: Option<String>,
    paths: Vec<(&'static str, String)>,
}

impl Invocation {
    /// Says why, if a null keeps the command from running.
    pub fn new<'a>(roles: impl Iterator<Item = &'a Role>, values: Vec<Option<String>>) -> Result<Self, String> {
        let mut invocation = Self::default();
        for (role, value) in roles.zip(values) {
            match (role, value) {
                (Role::Word, Some(word)) => invocation.words.push(word),
                (Role::Variable(name), Some(value)) => invocation.variables.push((name.clone(), value)),
                (Role::Stdin, text) => invocation.stdin = text,
                (Role::Path(key), Some(path)) => invocation.paths.push((key, path)),
                (Role::Path(key), None) => return Err(format!("a hole in `{key}` is null")),
                (_, None) => return Err("a hole in `cmd` is null".into()),
            }
        }
        Ok(invocation)
    }

    /// The path that an argument gives.
    pub fn path(&self, key: &str) -> Option<&Path> {
        self.paths.iter().find(|(own, _)| *own == key).map(|(_, path)| Path::new(path))
    }
}

/// For a dry run: the command as a shell would take it, with `?` for what is not known.
pub fn describe(roles: &[Role], values: Vec<Option<String>>) -> String {
    let part = |(role, value): (&Role, Option<String>)| {
        let quoted = value.map_or("?".into(), |value| match shlex::try_quote(&excerpt(&value)) {
            Ok(quoted) if !value.contains(char::is_control) => quoted.into_owned(),
            _ => format!("{:?}", excerpt(&value)),
        });
        match role {
            Role::Word => quoted,
            Role::Variable(name) => format!(" [env.{name}: {quoted}]"),
            Role::Stdin => format!(" [stdin: {quoted}]"),
            Role::Path(key) => format!(" [{key}: {quoted}]"),
        }
    };
    roles.iter().zip(values).map(part).join(" ")
}

pub fn compile(plan: &mut Plan, arguments: &Cmd) -> Checked<Vec<(Role, Formula)>> {
    for (stream, text, file) in [
        ("stdin", arguments.stdin.is_some(), &arguments.stdin_file),
        ("stdout", arguments.stdout.is_some(), &arguments.stdout_file),
        ("stderr", arguments.stderr.is_some(), &arguments.stderr_file),
    ] {
        if text && file.is_some() {
            mistake!(stream => "give `{stream}` or `{stream}_file`, not both");
        }
    }
    let mut parts = words(plan, &arguments.cmd).within("cmd")?;
    let text = |argument| plan.formula(&plan.compiler().text(Node::of_argument(argument)?)?);
    for (name, value) in &arguments.env {
        if name.is_empty() || name.contains(['=', '\0']) {
            mistake!("env" => "{name:?} cannot be the name of an environment variable");
        }
        parts.push((Role::Variable(name.clone()), text(value).within(name).within("env")?));
    }
    if let Some(stdin) = &arguments.stdin {
        parts.push((Role::Stdin, text(stdin).within("stdin")?));
    }
    for (key, path) in [
        ("cwd", &arguments.cwd),
        ("stdin_file", &arguments.stdin_file),
        ("stdout_file", &arguments.stdout_file),
        ("stderr_file", &arguments.stderr_file),
    ] {
        if let Some(path) = path {
            parts.push((Role::Path(key), word(plan, path).within(key)?));
        }
    }
    if let Some(Ok(path)) = arguments.stdin_file.as_ref().map(|path| constant_text(plan, "stdin_file", path)) {
        // An earlier step may write it.
        if !(plan.has_effects || Path::new(&path).exists()) {
            mistake!("stdin_file" => "cannot read {path}: it does not exist");
        }
        plan.inputs.push(path);
    }
    Ok(parts)
}

fn words(plan: &Plan, cmd: &Value) -> Checked<Vec<(Role, Formula)>> {
    let nodes = match cmd {
        Value::String(text) if Node::typed(text)?.is_none() => split(text)?,
        _ => match Node::of_argument(cmd)? {
            Node::List(words) => words,
            Node::Written(_, ref list) if let Node::List(words) = &**list => words.clone(),
            program => vec![program],
        },
    };
    if nodes.is_empty() {
        mistake!("`cmd` is empty");
    }
    let terms: Vec<_> = nodes.iter().map(|node| plan.compiler().word(node)).try_collect()?;
    let plain = nodes.iter().map(|node| match node {
        Node::Template(pieces) if let [Piece::Text(text)] = &pieces[..] => Some(text.as_str()),
        Node::Template(pieces) if pieces.is_empty() => Some(""),
        Node::Literal(_) => Some(""),
        _ => None,
    });
    if let Some(shell) = shell_given_values(&plain.collect_vec()) {
        mistake!(
            "a hole inside the script of `{shell} -c` would let a value run as code. Pass the value through `env` and \
             write \"$NAME\", or after the script as \"$1\": {shell} -c 'echo \"$1\"' {shell} ${{id}}"
        );
    }
    terms.iter().map(|term| Ok((Role::Word, plan.formula(term)?))).collect()
}

/// Splits by POSIX quoting, with each hole as part of the word that it stands in.
fn split(text: &str) -> Checked<Vec<Node>> {
    let masked = Masked::new(text, true)?;
    let Some(words) = shlex::split(&masked.text.replace('#', HASH)) else {
        mistake!("a quote is not closed in `{}`", excerpt(text));
    };
    let piece = |part: Either<&str, &Node>| match part {
        Either::Left("") => None,
        Either::Left(text) => Some(Piece::Text(text.replace(HASH, "#"))),
        Either::Right(hole) => Some(Piece::Hole(hole.clone())),
    };
    let node = |word: &String| Node::Template(Masked::parts(word, &masked.holes).filter_map(piece).collect());
    Ok(words.iter().map(node).collect())
}

/// A shell whose script has a hole, wherever it stands: `timeout 9 bash -ec ...` counts. A word with holes is `None`.
fn shell_given_values<'a>(words: &[Option<&'a str>]) -> Option<&'a str> {
    words.iter().enumerate().find_map(|(index, word)| {
        let shell = (*word)?.rsplit('/').next().filter(|name| SHELLS.contains(name))?;
        let (mut rest, mut has_script) = (words[index + 1..].iter(), false);
        loop {
            match rest.next()? {
                None => return has_script.then_some(shell),
                Some("--rcfile" | "--init-file") => _ = rest.next(),
                Some(long) if long.starts_with("--") => {}
                Some(flags) if flags.starts_with(['-', '+']) => {
                    has_script |= flags.contains('c');
                    // `-o pipefail` takes the next word.
                    rest.by_ref().take(flags.matches(['o', 'O']).count()).for_each(drop);
                }
                Some(_) => return None,
            }
        }
    })
}
