//! The values that each type of pixel holds.

use serde_json::Value;

use crate::mistake::{Checked, mistake};
use crate::workload::Dtype;

/// The value for no data, as the type stores it.
pub fn nodata(written: Option<&Value>, dtype: Dtype) -> Checked<f64> {
    let number = match written {
        None if dtype.is_whole() => mistake!("an integer `dtype` needs `nodata`"),
        None => Some(f64::NAN),
        // YAML's `.nan` and `-.inf` arrive as text.
        Some(Value::String(text)) => text.replace(".nan", "nan").replace(".inf", "inf").parse().ok(),
        Some(other) => other.as_f64(),
    };
    match number.and_then(|number| Some((number, dtype.fit(number)?))) {
        Some((number, stored)) if !dtype.is_whole() || number == stored => Ok(stored),
        _ => mistake!("`nodata` must be a number that {dtype} holds, not {}", written.unwrap_or_default()),
    }
}

impl Dtype {
    fn is_whole(self) -> bool {
        !matches!(self, Self::Float32 | Self::Float64)
    }

    /// The value as this type stores it, if it can.
    #[inline]
    pub(super) fn fit(self, value: f64) -> Option<f64> {
        let within =
            |least: i32, most: u32| Some(value.round()).filter(|whole| (least.into()..=most.into()).contains(whole));
        match self {
            Self::Uint8 => within(0, u8::MAX.into()),
            Self::Int8 => within(i8::MIN.into(), i8::MAX as u32),
            Self::Uint16 => within(0, u16::MAX.into()),
            Self::Int16 => within(i16::MIN.into(), i16::MAX as u32),
            Self::Uint32 => within(0, u32::MAX),
            Self::Int32 => within(i32::MIN, i32::MAX as u32),
            Self::Float32 => Some(f64::from(value as f32)).filter(|single| single.is_finite() == value.is_finite()),
            Self::Float64 => Some(value),
        }
    }
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
