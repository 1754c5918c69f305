//! From totals to colours.

use quadrat_engine::Result;
use quadrat_points::Pixels;

use crate::png::{Colour, opaque};

/// The line around a bin.
pub const OUTLINE: Colour = opaque(0x7B7B7B);

/// The total at which the `poc` style is brightest.
pub const USUAL_MAX: f64 = 30_000.0;

/// One of GBIF's palettes. Its bounds are inclusive, and the last colour takes the rest.
#[derive(Debug)]
pub struct Ramp {
    name: &'static str,
    bounds: &'static [u64],
    colours: &'static [u32],
    /// What may follow the name.
    forms: &'static [&'static str],
}

const DECADES: [u64; 5] = [10, 100, 1_000, 10_000, 100_000];
const EVERY_FORM: &[&str] = &[".point", ".poly", "-noborder.poly"];
const RAMPS: [Ramp; 7] = [
    Ramp {
        name: "classic",
        bounds: &DECADES,
        colours: &[0xFFFF00, 0xFFCC00, 0xFF9900, 0xFF6600, 0xD60A00, 0xC2002D],
        forms: EVERY_FORM,
    },
    Ramp {
        name: "purpleYellow",
        bounds: &[5, 10, 50, 100, 500, 1_000, 5_000, 10_000],
        colours: &[0x5E0063, 0x851362, 0xA42E61, 0xBE4C60, 0xD26B63, 0xE28B6B, 0xEEAB79, 0xF7CB8E, 0xFFEBAA],
        forms: EVERY_FORM,
    },
    Ramp {
        name: "green",
        bounds: &[5, 10, 50, 100, 500, 1_000, 5_000, 10_000, 100_000],
        colours: &[0x4D7C40, 0x608A50, 0x70955E, 0x85A36F, 0x95AD7C, 0xAABA8D, 0xBAC599, 0xCCD0A8, 0xDFDCB7, 0xEFE6C4],
        forms: EVERY_FORM,
    },
    Ramp {
        name: "green2",
        bounds: &DECADES,
        colours: &[0xEDF8E9, 0xBAE4B3, 0x74C476, 0x31A354, 0x006D2C],
        forms: &[".poly", "-noborder.poly"],
    },
    Ramp {
        name: "iNaturalist",
        bounds: &DECADES,
        colours: &[0xF7005A, 0xD50067, 0xB5006C, 0x94006A, 0x72005F, 0x52034E],
        forms: &[".poly", "-noborder.poly"],
    },
    Ramp {
        name: "fire",
        bounds: &DECADES,
        colours: &[0x5E0700, 0xEF4712, 0xDC6902, 0xF09C00, 0xF2F7F0],
        forms: &[".point"],
    },
    Ramp {
        name: "glacier",
        bounds: &DECADES,
        colours: &[0x045A8D, 0x2B8CBE, 0x74A9CF, 0xBDC9E1, 0xF1EEF6],
        forms: &[".point"],
    },
];

#[derive(Clone, Copy, Debug)]
pub enum Style {
    /// From clear red to solid white at this total.
    Glow(f64),
    Points(&'static Ramp),
    Bins {
        ramp: &'static Ramp,
        has_outline: bool,
    },
}

impl Style {
    pub const CLASSIC: Self = Self::Points(&RAMPS[0]);

    /// One of GBIF's styles.
    pub fn named(name: &str) -> Option<Self> {
        RAMPS.iter().find_map(|ramp| match name.strip_prefix(ramp.name).filter(|form| ramp.forms.contains(form))? {
            ".point" => Some(Self::Points(ramp)),
            form => Some(Self::Bins { ramp, has_outline: form == ".poly" && ramp.name != "iNaturalist" }),
        })
    }

    pub fn names() -> impl Iterator<Item = String> {
        RAMPS.iter().flat_map(|ramp| ramp.forms.iter().map(|form| format!("{}{form}", ramp.name)))
    }

    pub fn colour(self, total: u64) -> Colour {
        match self {
            Self::Glow(max) => {
                let level = |root: f64| (255.0 * (total as f64 / max).min(1.0).powf(root.recip())).round() as u8;
                let whiteness = level(10.0);
                [255, whiteness, whiteness, level(7.0)]
            }
            Self::Points(ramp) | Self::Bins { ramp, .. } => {
                let step = ramp.bounds.partition_point(|bound| *bound < total).min(ramp.colours.len() - 1);
                opaque(ramp.colours[step])
            }
        }
    }

    /// The same, but remembering the colours of small totals, which most are.
    pub fn palette(self) -> impl FnMut(u64) -> Colour {
        let mut known = [None; 1 << 10];
        move |total| match known.get_mut(total as usize) {
            Some(known) => *known.get_or_insert_with(|| self.colour(total)),
            None => self.colour(total),
        }
    }

    /// The colours of a tile that is `size_px` wide, as an image that is `side_px` wide.
    pub fn paint(self, pixels: &Pixels, size_px: u32, side_px: u32) -> Canvas {
        let (mut canvas, mut palette) = (Canvas::new(side_px), self.palette());
        let scale = |at: i32| i64::from(at) << side_px.ilog2() >> size_px.ilog2();
        let (dot, mut last) = (scale(1).max(1), (-1, -1, 0));
        for pixel in pixels.iter() {
            let (x, y) = (scale(pixel.x), scale(pixel.y));
            // Pixels that fall together come in a row, and the busiest shows.
            last = (x, y, if (x, y) == (last.0, last.1) { pixel.total.max(last.2) } else { pixel.total });
            let colour = palette(last.2);
            (y..y + dot).for_each(|row| canvas.fill(row, x..x + dot, colour));
        }
        canvas
    }
}

/// A square image, which starts clear.
pub struct Canvas {
    pixels: Vec<Colour>,
    side_px: u32,
}

impl Canvas {
    pub fn new(side_px: u32) -> Self {
        Self { pixels: vec![[0; 4]; (side_px as usize).pow(2)], side_px }
    }

    pub fn to_png(&self) -> Result<Vec<u8>> {
        crate::png::encode(&self.pixels, self.side_px)
    }

    /// Sets those of some pixels of a row that are on the canvas.
    #[inline]
    pub fn fill(&mut self, row: i64, columns: std::ops::Range<i64>, colour: Colour) {
        let side = i64::from(self.side_px);
        if (0..side).contains(&row) && !columns.is_empty() {
            let [start, end] = [columns.start, columns.end].map(|column| (row * side + column.clamp(0, side)) as usize);
            self.pixels[start..end].fill(colour);
        }
    }
}
