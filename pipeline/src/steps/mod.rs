//! The steps. Each checks its arguments against the columns that reach it, and adds its stages to the plan.

mod arguments;
mod cmd;
mod display;
mod effects;
mod expand;
mod h3;
mod pixels;
mod sample;
mod simple;
mod sql;
mod template;

use sha2::Digest;

pub use self::cmd::forget_journals;
pub use self::effects::PREVIEW_ROWS;
use crate::mistake::{Checked, Within};
use crate::plan::Plan;
use crate::workload::{Action, Step};

pub async fn add(plan: &mut Plan, step: &Step) -> Checked<()> {
    plan.label = format!("step `{}`", step.name).into();
    plan.definition.update(&step.definition);
    let added = match &step.action {
        Action::Map(entries) => simple::map(plan, entries),
        Action::Filter(condition) => simple::filter(plan, condition),
        Action::Unset(columns) => simple::unset(plan, columns),
        Action::Void(argument) => plan.term(argument).map(drop),
        Action::Display(arguments) => display::add(plan, step, arguments),
        Action::Template(arguments) => template::add(plan, step, arguments),
        Action::Cmd(arguments) => cmd::add(plan, step, arguments),
        Action::Sample(entries) => sample::add(plan, entries).await,
        Action::Explode(entries) => expand::explode(plan, entries),
        Action::Subdivide(arguments) => expand::subdivide(plan, arguments),
        Action::Neighbours(arguments) => expand::neighbours(plan, arguments),
        Action::H3Children(arguments) => h3::children(plan, step, arguments),
        Action::H3Ring(arguments) => h3::ring(plan, step, arguments),
        Action::Sql(text) => sql::add(plan, text).await,
    };
    added.within("args")
}

/// Whether a step's arguments name this as a column that it sets.
pub fn defines(action: &Action, name: &str) -> bool {
    match action {
        Action::Map(entries) | Action::Sample(entries) | Action::Explode(entries) => entries.contains_key(name),
        Action::Template(template) => template.output.as_deref() == Some(name),
        Action::Cmd(cmd) => {
            [&cmd.exit_code_key, &cmd.stdout, &cmd.stderr].into_iter().flatten().any(|own| own == name)
                || cmd.stdout_json.as_ref().is_some_and(|keys| keys.contains_key(name))
        }
        _ => false,
    }
}
