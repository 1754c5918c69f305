//! One schema for files whose columns differ.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use quadrat_engine::{Result, refuse};

use super::Options;
use super::input::{Input, in_file, roles_among};
use crate::store::manifest::Roles;

/// Every file's columns, by name. A file that lacks one has nulls there.
pub fn unite(files: &[Input], options: &Options) -> Result<(SchemaRef, Roles)> {
    let (mut fields, mut positions, mut shared) = (Vec::<Field>::new(), HashMap::new(), None::<Roles>);
    for file in files {
        let names = file.survey.fields.iter().map(Field::name).collect_vec();
        let own = roles_among(&names, options).map_err(|error| in_file(&file.location, error))?;
        let roles = shared.get_or_insert_with(|| own.clone());
        if (&own.longitude, &own.latitude) != (&roles.longitude, &roles.latitude) {
            refuse!(
                "{}: its coordinates are not named {} and {}, as in {}",
                file.location,
                roles.latitude,
                roles.longitude,
                files[0].location
            );
        }
        roles.weight = roles.weight.take().or(own.weight);
        for field in &file.survey.fields {
            let position = *positions.entry(field.name()).or_insert(fields.len());
            match fields.get_mut(position) {
                Some(known) => known.set_data_type(common_type(known.data_type(), field.data_type())),
                None => fields.push(field.clone()),
            }
        }
    }
    let Some(roles) = shared else { refuse!("There is nothing to index: every input is empty") };
    let typed = |field: Field| match field.name() {
        name if *name == roles.longitude || *name == roles.latitude => field.with_data_type(DataType::Float64),
        name if Some(name) == roles.weight.as_ref() => field.with_data_type(DataType::Int64),
        _ if field.data_type().is_null() => field.with_data_type(DataType::Utf8),
        _ => field,
    };
    Ok((Arc::new(Schema::new(fields.into_iter().map(typed).collect_vec())), roles))
}

/// A type that holds the values of two. GBIF's keys were numbers and are now text, and some texts became lists.
fn common_type(a: &DataType, b: &DataType) -> DataType {
    match (a, b) {
        _ if a == b => a.clone(),
        (DataType::Null, other) | (other, DataType::Null) => other.clone(),
        (DataType::List(a), DataType::List(b)) => DataType::new_list(common_type(a.data_type(), b.data_type()), true),
        (DataType::List(item), other) | (other, DataType::List(item)) => {
            DataType::new_list(common_type(item.data_type(), other), true)
        }
        _ if a.is_integer() && b.is_integer() => DataType::Int64,
        _ if a.is_numeric() && b.is_numeric() => DataType::Float64,
        _ => DataType::Utf8,
    }
}
