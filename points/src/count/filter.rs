//! A request's parameters, as a DataFusion expression.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::expr_fn::isnan;
use datafusion::functions_nested::expr_fn::array_has;
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use quadrat_engine::{Error, Result, refuse, text};

use super::predicate::Predicate;
use crate::{Index, Kind, Sql};

/// The columns that `taxon` looks in.
const TAXON_COLUMNS: &str = "taxonkey acceptedtaxonkey domainkey superkingdomkey kingdomkey subkingdomkey \
    superphylumkey phylumkey subphylumkey superclasskey classkey subclasskey superorderkey orderkey suborderkey \
    superfamilykey familykey subfamilykey tribekey subtribekey genuskey subgenuskey specieskey";

/// Up to this many values and ranges take microseconds to plan, and to test on a chunk.
const FEW_PARAMETERS: usize = 32;

/// Which rows of an index count.
#[derive(Clone, Debug)]
pub struct Filter {
    pub(super) predicate: Predicate,
    pub(super) is_simple: bool,
}

impl Filter {
    /// Reads pairs of a name and a value. Different names are joined by AND, and repeats of one by OR.
    ///
    /// A name is a column in any letter case, `taxon` or `where`. A number's value may be a range: `a,b`, `a,` or `,b`.
    ///
    /// # Errors
    /// [`Error::Request`] if a name or a value makes no sense for this index.
    pub fn new(index: &Index, parameters: &[(String, String)], sql: &Sql) -> Result<Self> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in parameters {
            let name = name.to_lowercase();
            let condition = match name.as_str() {
                "where" => sql.condition(value, &index.schema)?,
                "taxon" => in_any_rank(index, value)?,
                column => matching(index, column, value)?,
            };
            by_name.entry(name).or_default().push(condition);
        }
        let each = by_name.into_values().filter_map(|conditions| conditions.into_iter().tree_reduce(Expr::or));
        let predicate = each.tree_reduce(Expr::and).map(|all| Predicate::new(&all, &index.schema, sql.session()));
        let predicate = predicate.unwrap_or(Ok(Predicate::All(Vec::new())))?;
        Ok(Self { predicate, is_simple: Self::is_simple(parameters) })
    }

    /// Whether the filter that these would make is sure to be quick. SQL may take any time.
    pub fn is_simple(parameters: &[(String, String)]) -> bool {
        parameters.len() <= FEW_PARAMETERS && !parameters.iter().any(|(name, _)| name.eq_ignore_ascii_case("where"))
    }

    pub(crate) fn keeps_all(&self) -> bool {
        matches!(&self.predicate, Predicate::All(parts) if parts.is_empty())
    }
}

fn in_any_rank(index: &Index, key: &str) -> Result<Expr> {
    let columns = TAXON_COLUMNS.split(' ').filter_map(|name| index.schema.field_with_name(name).ok()).collect_vec();
    if columns.is_empty() {
        refuse!("taxon needs a column such as taxonkey or specieskey, and this index has none");
    }
    // Some ranks may be stored as numbers and others as text.
    let each = columns.iter().filter_map(|column| equal(column.name(), column.data_type(), key));
    each.tree_reduce(Expr::or).ok_or_else(|| Error::Request(format!("taxon takes a whole number here, not \"{key}\"")))
}

fn matching(index: &Index, name: &str, value: &str) -> Result<Expr> {
    let Ok(column) = index.schema.field_with_name(name) else {
        refuse!(
            "There is no column {name}{}",
            text::suggestion(name, index.columns().iter().map(|column| &column.name))
        );
    };
    let data_type = column.data_type();
    let condition = match value.split_once(',') {
        Some((from, to)) if data_type.is_numeric() => in_range(name, data_type, from.trim(), to.trim()),
        _ => equal(name, data_type, value),
    };
    condition.ok_or_else(|| {
        let wanted = match Kind::from(data_type) {
            Kind::Integer => "a whole number or a range such as 1,5".into(),
            Kind::Float => "a number or a range such as 1,5".into(),
            Kind::Boolean => "true or false".into(),
            _ => format!("a value of type {data_type}"),
        };
        Error::Request(format!("{name} takes {wanted}, not \"{value}\""))
    })
}

/// One end may be empty.
fn in_range(name: &str, data_type: &DataType, from: &str, to: &str) -> Option<Expr> {
    // A range of whole numbers may end between two of them.
    let end = |text| literal(data_type, text).or_else(|| literal(&DataType::Float64, text));
    let range = match (from, to) {
        ("", to) => ident(name).lt_eq(end(to)?),
        (from, "") => ident(name).gt_eq(end(from)?),
        (from, to) => ident(name).gt_eq(end(from)?).and(ident(name).lt_eq(end(to)?)),
    };
    // NaN sorts above every number, and is in no range.
    Some(if data_type.is_floating() { range.and(!isnan(ident(name))) } else { range })
}

fn equal(name: &str, data_type: &DataType, value: &str) -> Option<Expr> {
    match data_type {
        DataType::List(item) => {
            let value = ScalarValue::try_from_string(value.into(), item.data_type()).ok()?;
            Some(array_has(ident(name), lit(value)))
        }
        _ => Some(ident(name).eq(literal(data_type, value)?)),
    }
}

/// A value in the column's own type, so that no column is cast. It is a float where that type would overflow, or
/// round it to another value.
fn literal(data_type: &DataType, text: &str) -> Option<Expr> {
    let text = if data_type.is_numeric() { text.trim() } else { text };
    if data_type.is_numeric() && !text.parse().is_ok_and(f64::is_finite) {
        return None;
    }
    match ScalarValue::try_from_string(text.into(), data_type) {
        _ if data_type.is_integer() && text.parse::<i128>().is_err() => None,
        _ if data_type.is_decimal() => text.parse::<f64>().ok().map(lit),
        Err(_) if data_type.is_integer() => text.parse::<f64>().ok().map(lit),
        value => value.ok().map(lit),
    }
}
