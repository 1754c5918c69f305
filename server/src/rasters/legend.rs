//! The colours of a layer. Tiles and the page's legend both come from here, so they cannot disagree.

use datafusion::arrow::temporal_conversions::date32_to_datetime;
use quadrat_engine::preview::Scale;
use serde_json::{Value, json};

use crate::png::{Colour, opaque};

type Rgb = u32;

/// Light to dark, so that both read in grey and to the colour-blind.
const AMOUNTS: [Rgb; 5] = [0xF4F1C9, 0xBFDDA0, 0x74B985, 0x2F8A6B, 0x0B4F4A];
const TIMES: [Rgb; 5] = [0xFFE066, 0xFDA43C, 0xF1603D, 0xD01C6B, 0x7A1A8C];
const CLASSES: [Rgb; 12] = [
    0x3B7DD8, 0xF2A33A, 0x2E9460, 0xD9485F, 0x8E63C7, 0x45BCCB, 0xA8733F, 0xEE8FC4, 0xA9C23F, 0x27447A, 0x7F8A94,
    0x8A2B4F,
];
/// For a layer that says no or yes.
const FLAGS: [Rgb; 2] = [0xB9C4C9, 0x2E9460];
const SHADES: usize = 256;

/// A scale, with the values at the ends of its ramp.
#[derive(Clone, Debug)]
pub struct Legend {
    pub scale: Scale,
    pub min: f64,
    pub max: f64,
}

impl Legend {
    /// `seen` is the range that a survey found.
    pub fn new(scale: Scale, seen: Option<(f64, f64)>) -> Self {
        let (min, max) = match (&scale, seen.unwrap_or((0.0, 100.0))) {
            (Scale::Steps(least, greatest), _) => (*least, *greatest),
            (Scale::Numbers, (low, high)) if low < high => {
                // An amount reads best from zero, unless that would waste most of the ramp.
                let low = if (0.0..0.7 * high).contains(&low) { 0.0 } else { low };
                // Outwards to a round number, with a division that leaves no stray digits.
                let digits = 1 - (high - low).log10().floor() as i32;
                let (up, down) = (10f64.powi(digits.max(0)), 10f64.powi((-digits).max(0)));
                let round = |value: f64, to_whole: fn(f64) -> f64| to_whole(value * up / down) * down / up;
                Some((round(low, f64::floor), round(high, f64::ceil))).filter(|(a, b)| a < b).unwrap_or((low, high))
            }
            (_, seen) => seen,
        };
        Self { scale, min, max }
    }

    /// The colour of each value. NaN is transparent.
    pub fn paint(&self, values: &[f64]) -> Vec<Colour> {
        let shades: Vec<_> = (0..SHADES).map(|shade| self.ramp_at(shade as f64 / (SHADES - 1) as f64)).collect();
        let colour = |&value: &f64| match self.scale {
            _ if value.is_nan() => [0; 4],
            Scale::Classes(ref names) => opaque(class_colour(value as usize, names.len())),
            _ if value >= self.max => shades[SHADES - 1],
            _ => shades[((value - self.min) / (self.max - self.min) * (SHADES - 1) as f64 + 0.5) as usize],
        };
        values.iter().map(colour).collect()
    }

    pub fn to_json(&self) -> Value {
        let css = |colour: &Rgb| format!("#{colour:06x}");
        if let Scale::Classes(names) = &self.scale {
            let classes = names.iter().enumerate().map(|(rank, name)| (name, class_colour(rank, names.len())));
            let classes =
                classes.filter_map(|(name, colour)| Some(json!({"name": name.as_ref()?, "colour": css(&colour)})));
            return json!({"kind": kind(&self.scale), "classes": Vec::from_iter(classes)});
        }
        let end = |value: f64| match self.scale {
            Scale::Dates => json!(date32_to_datetime(value as i32).map(|time| time.date().to_string())),
            _ => json!(value),
        };
        let colours = Vec::from_iter(self.ramp().iter().map(css));
        json!({"kind": kind(&self.scale), "min": end(self.min), "max": end(self.max), "colours": colours})
    }

    fn ramp(&self) -> &'static [Rgb; 5] {
        if self.scale == Scale::Numbers { &AMOUNTS } else { &TIMES }
    }

    fn ramp_at(&self, share: f64) -> Colour {
        let (ramp, position) = (self.ramp(), share * 4.0);
        let stop = (position as usize).min(3);
        let (from, to, part) = (opaque(ramp[stop]), opaque(ramp[stop + 1]), position - stop as f64);
        std::array::from_fn(|at| (f64::from(from[at]) * (1.0 - part) + f64::from(to[at]) * part).round() as u8)
    }
}

pub fn kind(scale: &Scale) -> &'static str {
    match scale {
        Scale::Numbers => "numbers",
        Scale::Steps(..) => "steps",
        Scale::Dates => "dates",
        Scale::Classes(_) => "classes",
    }
}

fn class_colour(rank: usize, classes: usize) -> Rgb {
    let palette = FLAGS.len().checked_sub(classes).map_or(&CLASSES[..], |unused| &FLAGS[unused..]);
    palette[rank % palette.len()]
}
