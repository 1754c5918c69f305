//! `std::display`.

use std::io::{self, Write};

use itertools::Itertools;
use quadrat_engine::output::{Cell, Cells};

use super::effects::in_order;
use crate::columns::PLACE;
use crate::expression::{Formula, Node, write_plain};
use crate::mistake::{Checked, Within};
use crate::plan::Plan;
use crate::workload::{Display, Step};

pub fn add(plan: &mut Plan, step: &Step, arguments: &Display) -> Checked<()> {
    let label = arguments.label.clone().unwrap_or_else(|| step.name.clone().into());
    let label = plan.compiler().text(Node::of_argument(&label).within("label")?).within("label")?;
    let leading = [label, plan.columns.need("id")?, plan.columns.need("lon")?, plan.columns.need("lat")?];
    let others = plan.columns.visible.iter().filter(|column| !PLACE.contains(&column.name.as_str()));
    let names = others.clone().map(|column| column.name.clone()).collect_vec();
    let terms = leading.iter().chain(others.map(|column| &column.term));
    let formulas: Vec<_> = terms.map(|term| plan.formula(term)).try_collect()?;
    if plan.options.dry_run {
        return Ok(());
    }
    let show = plan.options.show;
    in_order(plan, Formula::all_reads(&formulas), move |rows| {
        let columns: Vec<_> = formulas.iter().map(|formula| formula.cells(&rows)).try_collect()?;
        let mut text = Vec::new();
        (0..rows.len).try_for_each(|row| write_line(&columns, &names, row, &mut text))?;
        show(&String::from_utf8_lossy(&text));
        Ok(rows)
    });
    Ok(())
}

/// `columns` are the label, the id, the longitude and the latitude, and then one for each of `names`.
fn write_line(columns: &[Cells], names: &[String], row: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let (leading, others) = columns.split_at(columns.len() - names.len());
    let prefixes = [("[", false), ("] id=", false), (" lon=", true), (" lat=", true)];
    for ((prefix, is_coordinate), cells) in prefixes.into_iter().zip(leading) {
        out.extend(prefix.bytes());
        match cells.get(row) {
            Cell::Real(degrees) if is_coordinate => write!(out, "{degrees:.5}")?,
            // One row is one line, and a value must not drive the terminal.
            Cell::Text(text) if text.contains(char::is_control) => write!(out, "{}", text.escape_debug())?,
            cell => write_plain(cell, out),
        }
    }
    out.extend(if names.is_empty() { " | <empty>" } else { " |" }.bytes());
    for (index, (name, cells)) in names.iter().zip(others).enumerate() {
        write!(out, "{} {name}=", if index > 0 { "," } else { "" })?;
        match cells.get(row) {
            Cell::Text(text) => write!(out, "{text:?}")?,
            cell => write_plain(cell, out),
        }
    }
    writeln!(out)
}
