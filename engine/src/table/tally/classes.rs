//! Classes of the codes that a query cannot tell apart, such as those in one bin of a histogram.
//!
//! Several small layers have too many codes between them to index tallies by, but seldom too many classes. A tally
//! then holds the codes of one of its pixels, which give the same answer as those of any other.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, UInt16Array};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupClustering;
use itertools::Itertools;
use quadrat_raster::kernel::{CodeTable, Codes, all_codes};

use crate::table::formula::Formula;

#[derive(Debug)]
pub struct Classes {
    /// The layer of each key.
    layers: Vec<usize>,
    /// All that the query makes of the keys' codes.
    readers: Vec<Formula>,
    /// The widest first, so that cells stay small while its codes do. There are none if some code makes a reader
    /// fail, or if they do not fit in a cell.
    numberings: OnceLock<Option<Vec<Numbering>>>,
}

/// The class of each code of one key.
#[derive(Debug)]
struct Numbering {
    key: usize,
    numbers: CodeTable,
    bits: u32,
}

impl Classes {
    pub fn new(layers: Vec<usize>, readers: Vec<Formula>) -> Self {
        Self { layers, readers, numberings: OnceLock::new() }
    }

    /// For each key, the number of each row's class and the bits that such a number needs.
    pub fn of(&self, keys: &[ArrayRef]) -> Option<(Vec<ArrayRef>, Vec<u32>)> {
        let numberings = self.numberings.get_or_init(|| {
            let each = keys.iter().enumerate().map(|(key, codes)| self.numbering(key, codes).ok());
            let mut numberings = each.collect::<Option<Vec<_>>>()?;
            numberings.sort_by_key(|numbering| Reverse(numbering.bits));
            (numberings.iter().map(|numbering| numbering.bits).sum::<u32>() <= u32::BITS).then_some(numberings)
        });
        let look_up = |Numbering { key, numbers, bits }: &Numbering| {
            Some((numbers.look_up(&Codes::new(&keys[*key]), None).ok()?, *bits))
        };
        numberings.as_ref()?.iter().map(look_up).collect()
    }

    fn numbering(&self, key: usize, codes: &ArrayRef) -> Result<Numbering> {
        let every = all_codes(codes.data_type(), 1 << Codes::new(codes).bits());
        let parts = self.readers.iter().flat_map(Formula::parts);
        let own = parts.filter(|part| part.only_layer() == Some(self.layers[key]));
        let results: Vec<_> = own.map(|part| part.of_codes(&every)).try_collect()?;
        let mut numbers = vec![0; every.len()];
        if !results.is_empty() {
            let fields = results.iter().map(|results| Field::new("", results.data_type().clone(), true)).collect_vec();
            new_group_values(Arc::new(Schema::new(fields)), &GroupClustering::None)?.intern(&results, &mut numbers)?;
        }
        let bits = usize::BITS - numbers.iter().fold(0, |bits, number| bits | number).leading_zeros();
        let numbers = UInt16Array::from_iter_values(numbers.into_iter().map(|number| number as u16));
        Ok(Numbering { key, numbers: CodeTable::new(Arc::new(numbers)), bits })
    }
}
