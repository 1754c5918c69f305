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

/// Which rows of an index count. By default, all do.
#[derive(Clone, Debug, Default)]
pub struct Filter(Option<Predicate>);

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
        Ok(Self(predicate.transpose()?))
    }

    pub(super) fn keeps_all(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn into_predicate(self) -> Predicate {
        self.0.unwrap_or(Predicate::All(Vec::new()))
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
    let (data_type, kind) = (column.data_type(), Kind::from(column.data_type()));
    let bound = |text: &str| match text.trim() {
        "" => Some(None),
        text if kind == Kind::Integer => {
            literal(data_type, text).or_else(|| literal(&DataType::Float64, text)).map(Some)
        }
        text => literal(data_type, text).map(Some),
    };
    let condition = match value.split_once(',') {
        Some((from, to)) if data_type.is_numeric() => bound(from).zip(bound(to)).and_then(|(from, to)| {
            let sides = [from.map(|from| ident(name).gt_eq(from)), to.map(|to| ident(name).lt_eq(to))];
            // NaN sorts above every number, and is in no range.
            let finite = data_type.is_floating().then(|| !isnan(ident(name)));
            sides.into_iter().flatten().reduce(Expr::and).map(|range| finite.into_iter().fold(range, Expr::and))
        }),
        _ => equal(name, data_type, value),
    };
    condition.ok_or_else(|| {
        let wanted = match kind {
            Kind::Integer => "a whole number or a range such as 1,5".into(),
            Kind::Float => "a number or a range such as 1,5".into(),
            Kind::Boolean => "true or false".into(),
            _ => format!("a value of type {data_type}"),
        };
        Error::Request(format!("{name} takes {wanted}, not \"{value}\""))
    })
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

/// A value in the column's own type, so that no column is cast. A whole number that does not fit that is wider.
fn literal(data_type: &DataType, text: &str) -> Option<Expr> {
    let text = if data_type.is_numeric() { text.trim() } else { text };
    if data_type.is_numeric() && !text.parse().is_ok_and(f64::is_finite) {
        return None;
    }
    match ScalarValue::try_from_string(text.into(), data_type) {
        _ if data_type.is_integer() && text.parse::<i128>().is_err() => None,
        Err(_) if data_type.is_integer() => text.parse::<f64>().ok().map(lit),
        value => value.ok().map(lit),
    }
}
