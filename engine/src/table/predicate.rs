//! Conditions on small layers, which are tested on a whole window before any pixel is copied.

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_binary};
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;
use quadrat_raster::image::Pixels;
use quadrat_raster::kernel::Mask;

use super::RasterTable;
use super::formula::Formula;
use super::rows::Decoded;

/// The pixels of a window's spans that have passed so far.
#[derive(Clone)]
pub enum Kept {
    /// Every one. No mask is made until it is needed, so a constant window costs only its spans.
    All,
    Some(Mask),
    None,
}

#[derive(Debug)]
pub enum Predicate {
    /// A condition on this layer alone.
    Codes(usize, Formula),
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
}

impl Predicate {
    /// Whether a condition is made, by AND and OR, of conditions on one small layer each.
    pub fn takes(table: &RasterTable, condition: &Expr) -> bool {
        match condition {
            _ if table.small_layer(condition).is_some() => true,
            Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => {
                Self::takes(table, &both.left) && Self::takes(table, &both.right)
            }
            _ => false,
        }
    }

    /// Joins conditions that it takes. Those on one layer become one table.
    pub fn new(table: &RasterTable, session: &dyn Session, conditions: &[&Expr], operator: Operator) -> Result<Self> {
        let is_and = operator == Operator::And;
        let layers = conditions.iter().map(|condition| table.small_layer(condition)).collect_vec();
        let mut parts = Vec::new();
        for layer in layers.iter().flatten().unique() {
            let own = conditions
                .iter()
                .zip(&layers)
                .filter(|(_, of)| **of == Some(*layer))
                .map(|(condition, _)| (*condition).clone());
            if let Some(joined) = if is_and { conjunction(own) } else { disjunction(own) } {
                parts.push(Self::Codes(*layer, Formula::new(table, session, &joined)?));
            }
        }
        let inner = if is_and { Operator::Or } else { Operator::And };
        for (condition, _) in conditions.iter().zip(&layers).filter(|(_, layer)| layer.is_none()) {
            parts.push(Self::new(table, session, &split_binary(condition, inner), inner)?);
        }
        Ok(if is_and { Self::All(parts) } else { Self::Any(parts) })
    }

    /// Drops the pixels that fail. Cheap layers go first, and no layer is decoded once nothing is left.
    pub fn narrow(&self, window: &Decoded, kept: Kept) -> Result<Kept> {
        let by_cost = |parts| <[Self]>::iter(parts).sorted_by_cached_key(|part| part.stored_bytes(window));
        match self {
            _ if matches!(kept, Kept::None) => Ok(kept),
            Self::Codes(layer, condition) => match window.pixels(*layer)? {
                Pixels::Constant(value) => Ok(if condition.holds_for(value)? { kept } else { Kept::None }),
                Pixels::Varied(pixels) => {
                    let mut mask = window.mask(kept);
                    condition.filter(pixels, &mut mask)?;
                    Ok(if mask.is_empty() { Kept::None } else { Kept::Some(mask) })
                }
            },
            Self::All(parts) => by_cost(parts).try_fold(kept, |kept, part| part.narrow(window, kept)),
            Self::Any(parts) => by_cost(parts).try_fold(Kept::None, |passed, part| {
                if matches!(passed, Kept::All) {
                    return Ok(passed);
                }
                Ok(match (passed, part.narrow(window, kept.clone())?) {
                    (Kept::Some(mut mask), Kept::Some(more)) => {
                        mask.unite(&more);
                        Kept::Some(mask)
                    }
                    (passed, Kept::None) => passed,
                    (_, more) => more,
                })
            }),
        }
    }

    fn stored_bytes(&self, window: &Decoded) -> usize {
        match self {
            Self::Codes(layer, _) => window.stored_bytes(*layer),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(|part| part.stored_bytes(window)).sum(),
        }
    }

    /// The conditions on one layer that every pixel must pass.
    pub fn necessary(&self) -> impl Iterator<Item = &Formula> {
        let parts = if let Self::All(parts) = self { &parts[..] } else { &[] };
        parts.iter().filter_map(|part| if let Self::Codes(_, condition) = part { Some(condition) } else { None })
    }
}
