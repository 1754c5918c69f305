//! DataFusion functions for what it lacks, or does otherwise than a workload's expressions must.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Builder, ListArray, ListBuilder, StringArray, StringBuilder,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::kernels::{cmp, zip::zip};
use datafusion::arrow::compute::{interleave, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use itertools::{Either, Itertools, iproduct, izip};
use quadrat_engine::output::{Cell, Cells};
use regex::Regex;

use super::{Term, list_of};
use crate::rows::array;

const MAX_RANGE_ITEMS: i128 = 1_000_000;
/// Arrow counts the bytes and items of a column in 32 bits.
const MAX_COLUMN_BYTES: usize = 1 << 30;

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_COLUMN_BYTES { exec_err!("one batch of a column is over the limit of 1 GiB") } else { Ok(()) }
}

/// A function of whole arrays.
pub fn kernel(
    name: &str,
    arguments: Vec<Term>,
    kind: DataType,
    work: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Term {
    let (arguments, kinds) = arguments.into_iter().map(|term| (term.expr, term.kind)).unzip();
    let call =
        move |values: &[ColumnarValue]| work(&ColumnarValue::values_to_arrays(values)?).map(ColumnarValue::Array);
    Term { expr: create_udf(name, kinds, kind.clone(), Volatility::Immutable, Arc::new(call)).call(arguments), kind }
}

/// A function of one row's values, none of which is null.
pub fn by_row<A: Array + FromIterator<Option<T>> + 'static, T>(
    name: &str,
    arguments: Vec<Term>,
    kind: DataType,
    work: impl Fn(&[Cell]) -> Result<Option<T>> + Send + Sync + 'static,
) -> Term {
    kernel(name, arguments, kind, move |arrays| {
        let columns: Vec<_> = arrays.iter().map(Cells::of).try_collect()?;
        let mut cells = Vec::new();
        let results = (0..arrays[0].len()).map(|row| {
            cells.clear();
            cells.extend(columns.iter().map(|column| column.get(row)));
            if cells.iter().any(|cell| matches!(cell, Cell::Null)) { Ok(None) } else { work(&cells) }
        });
        Ok(array(A::from_iter(results.collect::<Result<Vec<_>>>()?)))
    })
}

/// A function of one or two floats. It is null where it has no finite value, as a division by zero is.
pub fn real(name: &str, arguments: Vec<Term>, work: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Term {
    kernel(name, arguments, DataType::Float64, move |arrays| {
        let [x, y] = [&arrays[0], &arrays[arrays.len() - 1]].map(|side| side.as_primitive::<Float64Type>());
        // Adding zero turns -0 into 0.
        let values = x.values().iter().zip(y.values()).map(|(&x, &y)| work(x, y) + 0.0).collect_vec();
        let finite = NullBuffer::from_iter(values.iter().map(|value| value.is_finite()));
        let valid = NullBuffer::union(NullBuffer::union(x.nulls(), y.nulls()).as_ref(), Some(&finite));
        Ok(array(Float64Array::new(values.into(), valid.filter(|valid| valid.null_count() > 0))))
    })
}

pub fn out_of_bounds(what: &str, bounds: &RangeInclusive<i64>, number: i64) -> String {
    format!("{what} must be from {} to {}, not {number}", bounds.start(), bounds.end())
}

/// An integer that stops the run if it is outside `bounds`.
pub fn bounded(number: Term, bounds: RangeInclusive<i64>, what: &str) -> Term {
    let what = what.to_owned();
    kernel("bounded", vec![number], DataType::Int64, move |arrays| {
        match arrays[0].as_primitive::<Int64Type>().iter().flatten().find(|number| !bounds.contains(number)) {
            Some(number) => exec_err!("{}", out_of_bounds(&what, &bounds, number)),
            None => Ok(Arc::clone(&arrays[0])),
        }
    })
}

/// Appends a value as a hole shows it. A float is the shortest plain decimal that reads back exactly.
pub fn write_plain(cell: Cell, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.extend(b"null"),
        Cell::Real(number) if number != 0.0 && !(1e-4..1e15).contains(&number.abs()) => drop(write!(out, "{number}")),
        _ => cell.write_to(out),
    }
}

/// The parts as one text. If `is_strict`, it is null where any of them is.
pub fn joined(parts: Vec<Term>, is_strict: bool) -> Term {
    // Constant text is kept here, so that it is not made an array for each batch.
    let (mut holes, mut layout) = (Vec::new(), Vec::new());
    for part in parts {
        if let Some(ScalarValue::Utf8(Some(text))) = part.expr.as_literal() {
            layout.push(Either::Left(text.clone()));
        } else {
            layout.push(Either::Right(holes.len()));
            holes.push(part);
        }
    }
    // The number of rows comes from an argument, so there must be one.
    if holes.is_empty() {
        holes.push(Term::literal(true.into()));
    }
    kernel("text", holes, DataType::Utf8, move |arrays| {
        let (columns, rows): (Vec<_>, _) = (arrays.iter().map(Cells::of).try_collect()?, arrays[0].len());
        let (mut text, mut ends, mut valid) = (Vec::new(), vec![0], Vec::with_capacity(rows));
        for row in 0..rows {
            let mut is_valid = true;
            for part in &layout {
                match part {
                    Either::Left(constant) => text.extend_from_slice(constant.as_bytes()),
                    Either::Right(hole) => {
                        let cell = columns[*hole].get(row);
                        is_valid &= !(is_strict && matches!(cell, Cell::Null));
                        write_plain(cell, &mut text);
                    }
                }
                check_size(text.len())?;
            }
            ends.push(text.len() as i32);
            valid.push(is_valid);
        }
        Ok(array(StringArray::try_new(OffsetBuffer::new(ends.into()), text.into(), is_strict.then(|| valid.into()))?))
    })
}

pub fn list(items: Vec<Term>, kind: DataType) -> Term {
    let field = Arc::new(Field::new_list_field(kind.clone(), true));
    kernel("list", items, list_of(kind), move |arrays| {
        let (rows, sources) = (arrays[0].len(), arrays.iter().map(AsRef::as_ref).collect_vec());
        let order = iproduct!(0..rows, 0..arrays.len()).map(|(row, item)| (item, row)).collect_vec();
        let offsets = OffsetBuffer::from_repeated_length(arrays.len(), rows);
        Ok(array(ListArray::try_new(Arc::clone(&field), offsets, interleave(&sources, &order)?, None)?))
    })
}

/// The lesser or the greater of two values. Unlike SQL's, it is null if either is.
pub fn extreme(sides: Vec<Term>, kind: DataType, is_least: bool) -> Term {
    kernel("extreme", sides, kind, move |sides| {
        let is_first = if is_least { cmp::lt(&sides[0], &sides[1]) } else { cmp::gt(&sides[0], &sides[1]) }?;
        Ok(nullif(&zip(&is_first, &sides[0], &sides[1])?, &is_null(&is_first)?)?)
    })
}

pub fn range(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let [starts, stops, steps] = [0, 1, 2].map(|index| arrays[index].as_primitive::<Int64Type>());
    let (mut lists, mut total) = (ListBuilder::new(Int64Builder::new()), 0);
    for bounds in izip!(starts, stops, steps) {
        let (Some(start), Some(stop), Some(step)) = bounds else {
            lists.append_null();
            continue;
        };
        let [start, stop, step] = [start, stop, step].map(i128::from);
        let count = (stop - start + step - step.signum()).checked_div(step);
        let count = count.ok_or_else(|| exec_datafusion_err!("the step of `range` is 0"))?.max(0);
        if count > MAX_RANGE_ITEMS {
            return exec_err!("a `range` of {count} items is over the limit of {MAX_RANGE_ITEMS}");
        }
        total += count as usize;
        check_size(total * size_of::<i64>())?;
        lists.append_value((0..count).map(|index| Some((start + index * step) as i64)));
    }
    Ok(array(lists.finish()))
}

pub fn split(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for (text, separator) in arrays[0].as_string::<i32>().iter().zip(arrays[1].as_string::<i32>()) {
        // An empty separator gives the letters.
        lists.append_option(text.zip(separator).map(|(text, separator)| {
            text.split(separator).filter(move |part| !(separator.is_empty() && part.is_empty())).map(Some)
        }));
    }
    Ok(array(lists.finish()))
}

pub fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| format!("the pattern of `extract` is not valid: {error}"))
}

/// `known` is the pattern, if it is a constant.
pub fn extract(arrays: &[ArrayRef], mut known: Option<Regex>) -> Result<ArrayRef> {
    let mut found = StringBuilder::new();
    for (text, wanted) in arrays[0].as_string::<i32>().iter().zip(arrays[1].as_string::<i32>()) {
        let Some((text, wanted)) = text.zip(wanted) else {
            found.append_null();
            continue;
        };
        let regex = match known.take().filter(|known| known.as_str() == wanted) {
            Some(regex) => known.insert(regex),
            None => known.insert(pattern(wanted).map_err(|reason| exec_datafusion_err!("{reason}"))?),
        };
        // A pattern with no group gives its whole match.
        let group = regex.captures(text).and_then(|groups| groups.get(1.min(groups.len() - 1)));
        found.append_option(group.map(|group| group.as_str()));
    }
    Ok(array(found.finish()))
}
