//! The names that a step may read.

use itertools::Itertools;
use quadrat_engine::text::suggestion;

use crate::expression::Term;
use crate::mistake::{Checked, Mistake, mistake};

/// The columns that every row has, and that only the domain and the steps that make new points may set.
pub const PLACE: [&str; 3] = ["id", "lat", "lon"];

/// Where a column's values come from. A GeoTIFF picks its default bands by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Band,
    Step,
    Other,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub term: Term,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    /// What sinks write by default, in order.
    pub visible: Vec<Column>,
    /// Read only by name, and only if no visible column has it.
    pub hidden: Vec<Column>,
}

impl Columns {
    pub fn all(&self) -> impl Iterator<Item = &Column> {
        self.visible.iter().chain(&self.hidden)
    }

    pub fn find(&self, name: &str) -> Option<&Column> {
        self.all().find(|column| column.name == name)
    }

    pub fn get(&self, name: &str) -> Checked<Term> {
        self.find(name).map(|column| column.term.clone()).ok_or_else(|| self.undefined(name))
    }

    pub fn undefined(&self, name: &str) -> Mistake {
        let here = self.visible.iter().map(|column| &column.name).join(", ");
        let nearest = suggestion(name, self.all().map(|column| &column.name));
        let end = if nearest.is_empty() { "." } else { &nearest };
        Mistake {
            undefined: Some(name.into()),
            ..Mistake::new(format!("`{name}` is not defined. Columns here: {here}{end}"))
        }
    }

    /// One of [`PLACE`], which a step needs though it does not name it.
    pub fn need(&self, name: &str) -> Checked<Term> {
        match self.find(name) {
            Some(column) => Ok(column.term.clone()),
            None => mistake!("this needs `{name}`, which an earlier `std::sql` left out of its result"),
        }
    }

    /// Adds a column, or replaces one in place.
    pub fn set(&mut self, name: &str, term: Term, origin: Origin) {
        put(&mut self.visible, Column { name: name.into(), term, origin });
    }

    pub fn set_hidden(&mut self, name: &str, term: Term) {
        put(&mut self.hidden, Column { name: name.into(), term, origin: Origin::Other });
    }

    /// Sets a column that the workload names.
    pub fn assign(&mut self, name: &str, term: Term) -> Checked<()> {
        check_assignable(name)?;
        self.set(name, term, Origin::Step);
        Ok(())
    }

    /// Gives a column other values, and leaves the rest of it as it is.
    pub fn update(&mut self, name: &str, term: Term) {
        if let Some(column) = self.visible.iter_mut().chain(&mut self.hidden).find(|column| column.name == name) {
            column.term = term;
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.visible.retain(|column| column.name != name);
        self.hidden.retain(|column| column.name != name);
    }
}

pub fn check_assignable(name: &str) -> Checked<()> {
    match name {
        "" => mistake!("a column needs a name"),
        _ if PLACE.contains(&name) => mistake!("`{name}` cannot be changed or removed; use a column of another name"),
        _ => Ok(()),
    }
}

fn put(columns: &mut Vec<Column>, column: Column) {
    match columns.iter_mut().find(|own| own.name == column.name) {
        Some(own) => *own = column,
        None => columns.push(column),
    }
}
