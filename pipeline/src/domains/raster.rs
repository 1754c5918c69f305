//! `std::raster`: a row for each pixel, and a column for each band.

use std::path::Path;

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use quadrat_engine::notation::is_in_name;
use quadrat_formats::Gdal;
use quadrat_raster::dataset::Dataset;
use quadrat_raster::scan::Scan;
use quadrat_raster::store::without_secrets;

use super::stripes;
use crate::columns::{Origin, PLACE, check_assignable};
use crate::expression::Term;
use crate::lattice::Lattice;
use crate::mistake::{Checked, Within, mistake};
use crate::plan::Plan;
use crate::rasters::{RasterFile, band_values};
use crate::steps;
use crate::workload::{Domain, Raster, Workload};

/// The domain's file, if its only band may be called `name`: the file's stem, or a name that ends in `_` and that.
pub async fn file_answering_to(workload: &Workload, name: &str) -> Option<String> {
    let Domain::Raster(Raster { input_file, bands: None, .. }) = &workload.domain else { return None };
    let shown = without_secrets(input_file);
    let before = name.strip_suffix(Path::new(&shown).file_stem()?.to_str()?)?;
    let is_free = !workload.steps.iter().any(|step| steps::defines(&step.action, name));
    let may_answer = is_free && (before.is_empty() || before.ends_with('_')) && !PLACE.contains(&name);
    (may_answer && Dataset::open(input_file, &Gdal).await.ok()?.bands.len() == 1).then_some(shown)
}

pub async fn add(plan: &mut Plan, domain: &Raster, band_name: Option<&str>, limit: Option<usize>) -> Checked<()> {
    let file = RasterFile::open(plan, &domain.input_file).await.within("input_file")?;
    let (bands, names) = (&file.dataset.bands, band_names(domain, &file).within("bands")?);
    if domain.layer_index >= bands.len() {
        mistake!("layer_index" => "`layer_index` counts from 0, and {} has {} bands", file.shown, bands.len());
    }
    let (slots, stored): (Vec<_>, Vec<_>) =
        bands.iter().map(|band| plan.slot(band.image.layout().data_type.clone())).unzip();
    let ((row_slot, row), (col_slot, col)) = (plan.slot(DataType::Int64), plan.slot(DataType::Int64));
    let (scan, width) = (stripes::scan(&file, &names)?, file.sheet.width() as usize);
    plan.source(move |live| {
        // A band that nothing reads is never decoded.
        let (slots, inputs): (Vec<_>, Vec<_>) =
            slots.into_iter().zip(scan.inputs).filter(|(slot, _)| live.contains(slot)).unzip();
        stripes::batches(Scan { inputs, ..scan }, [slots, vec![row_slot, col_slot]].concat().into())
    });

    let value = plan.compute(band_values(&bands[domain.layer_index], stored[domain.layer_index].clone()))?;
    plan.filter(&Term { expr: value.expr.clone().is_not_null(), kind: DataType::Boolean })?;
    super::count_rows(plan, Some(width * file.sheet.height() as usize), limit);
    // These take their values last, because a band may supply the id, but they come first among the columns.
    for name in PLACE {
        plan.columns.set(name, row.clone(), Origin::Other);
    }
    for (index, (name, stored)) in names.iter().zip(stored).enumerate() {
        let values =
            if index == domain.layer_index { value.clone() } else { plan.compute(band_values(&bands[index], stored))? };
        plan.columns.set(band_name.unwrap_or(name), values.clone(), Origin::Band);
        if band_name.is_some() {
            plan.columns.set_hidden(name, values);
        }
    }
    plan.columns.set_hidden("value", value);
    let id = domain.unit_id_key.as_ref().map(|key| take_id(plan, key)).transpose().within("unit_id_key")?;
    Lattice { sheet: file.sheet, row, col, lag: Some(0) }.place_rows(plan, id)
}

/// The band that supplies the id is no longer output beside it.
fn take_id(plan: &mut Plan, key: &str) -> Checked<Term> {
    let columns = &mut plan.columns;
    let Some(id) = columns.find(key).filter(|_| !PLACE.contains(&key)).map(|column| column.term.clone()) else {
        return Err(columns.undefined(key));
    };
    columns.hidden.extend(columns.visible.extract_if(.., |column| column.term.expr == id.expr));
    Ok(id)
}

fn band_names(domain: &Raster, file: &RasterFile) -> Checked<Vec<String>> {
    let bands = &file.dataset.bands;
    let Some(names) = &domain.bands else {
        let numbered = (1..=bands.len()).map(|number| format!("band_{number}")).collect_vec();
        let uses = bands.iter().filter_map(|band| band.description.as_ref()).chain(&numbered).counts();
        let is_usable = |name: &&String| {
            let is_identifier = name.chars().all(is_in_name) && name.starts_with(|first: char| !first.is_ascii_digit());
            is_identifier && uses[name] == 1 && !PLACE.contains(&name.as_str())
        };
        let names = bands
            .iter()
            .zip(&numbered)
            .map(|(band, numbered)| band.description.as_ref().filter(is_usable).unwrap_or(numbered));
        return Ok(names.cloned().collect());
    };
    if names.len() != bands.len() {
        mistake!("`bands` has {} names, and {} has {} bands", names.len(), file.shown, bands.len());
    }
    if let Some(name) = names.iter().duplicates().next() {
        mistake!("two bands are named `{name}`");
    }
    names.iter().map(|name| check_assignable(name).map(|()| name.clone())).collect()
}
