//! `std::display`.

use std::io::Write;

use itertools::Itertools;
use quadrat_engine::output::Cell;

use crate::columns::PLACE;
use crate::expression::{Node, write_plain};
use crate::mistake::{Checked, Within};
use crate::plan::Plan;
use crate::workload::{Display, Step};

pub fn add(plan: &mut Plan, step: &Step, arguments: &Display) -> Checked<()> {
    let label =
        Node::of_argument(&arguments.label.clone().unwrap_or_else(|| step.name.clone().into())).within("label")?;
    let mut terms = vec![plan.compiler().text(label).within("label")?];
    terms.extend([plan.columns.need("id")?, plan.columns.need("lon")?, plan.columns.need("lat")?]);
    let others = plan.columns.visible.iter().filter(|column| !PLACE.contains(&column.name.as_str()));
    let names = others.clone().map(|column| column.name.clone()).collect_vec();
    let formulas: Vec<_> =
        terms.iter().chain(others.map(|column| &column.term)).map(|term| plan.formula(term)).try_collect()?;
    if plan.options.dry_run {
        return Ok(());
    }
    let show = plan.options.show;
    super::in_order(plan, formulas.iter().flat_map(|formula| formula.reads.clone()).collect(), move |rows| {
        let (columns, mut text): (Vec<_>, _) =
            (formulas.iter().map(|formula| formula.cells(&rows)).try_collect()?, Vec::new());
        for row in 0..rows.len {
            for (before, cells) in ["[", "] id=", " lon=", " lat="].into_iter().zip(&columns) {
                text.extend(before.bytes());
                match cells.get(row) {
                    Cell::Real(degrees) if before.starts_with(" l") => write!(text, "{degrees:.5}")?,
                    // One row is one line, and a value must not drive the terminal.
                    Cell::Text(own) if own.contains(char::is_control) => write!(text, "{}", own.escape_debug())?,
                    cell => write_plain(cell, &mut text),
                }
            }
            text.extend(if names.is_empty() { " | <empty>" } else { " |" }.bytes());
            for (index, (name, cells)) in names.iter().zip(&columns[terms.len()..]).enumerate() {
                write!(text, "{} {name}=", if index > 0 { "," } else { "" })?;
                match cells.get(row) {
                    Cell::Text(own) => write!(text, "{own:?}")?,
                    cell => write_plain(cell, &mut text),
                }
            }
            text.push(b'\n');
        }
        show(&String::from_utf8_lossy(&text));
        Ok(rows)
    });
    Ok(())
}
