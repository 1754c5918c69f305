//! Pixel tiles and H3 tiles.

use axum::http::Uri;
use axum::response::Response;
use quadrat_engine::{Error, Result, refuse, text};
use quadrat_points::{CellIndex, Grid, Membership, Resolution, Tile, outline};
use rayon::prelude::*;

use super::raw::RawTile;
use super::reply::{JSON, MVT, PNG, Reply, compute};
use super::style::{Style, USUAL_MAX};
use super::{Shared, mvt};
use crate::error::HttpError;
use crate::request::{self, Get, Parameters};

/// This many pixels or cells are encoded in a fraction of a millisecond.
const FEW: usize = 1 << 12;
/// A polygon is cut this far outside its tile, in tile widths, so that the cut is never drawn.
const BUFFER: f64 = 1.0 / 16.0;

#[derive(Clone, Copy)]
enum PixelFormat {
    Counts,
    Rgba,
    Png,
    Mvt,
}

/// The tiles that TileJSON can point at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Template {
    Png,
    Mvt,
    Cells,
}

/// A request's reserved parameters, and the filters that are left. Each route checks them all.
pub struct Settings {
    pub size_px: u32,
    resolution: Option<Resolution>,
    style: Style,
    pub template: Template,
    pub filters: Vec<(String, String)>,
}

impl Settings {
    pub fn of(uri: &Uri) -> Result<Self> {
        let mut parameters = Parameters::of(uri);
        let max = parameters.take_float("max")?.unwrap_or(USUAL_MAX);
        if max <= 0.0 {
            refuse!("max is a number above 0, not {max}");
        }
        let style = match parameters.take("style")?.as_deref() {
            None | Some("poc") => Style::Glow(max),
            Some(name) => Style::named(name).ok_or_else(|| {
                Error::Request(format!("There is no style {name}{}", text::suggestion(name, Style::names())))
            })?,
        };
        let templates = [("png", Template::Png), ("mvt", Template::Mvt), ("h3", Template::Cells)];
        Ok(Self {
            size_px: parameters.take_choice("size", &[("256", 256), ("512", 512), ("1024", 1024)])?.unwrap_or(512),
            resolution: parameters.take_number("res", 0..=15u8)?.and_then(|number| number.try_into().ok()),
            template: parameters.take_choice("format", &templates)?.unwrap_or(Template::Mvt),
            style,
            filters: parameters.0,
        })
    }
}

pub async fn pixels(maps: Shared, request: Get<4>) -> Result<Response, HttpError> {
    let Get { segments: [name, z, x, file], uri, headers } = request;
    let index = maps.index(&name)?;
    let formats = [
        (".counts", PixelFormat::Counts),
        (".rgba", PixelFormat::Rgba),
        (".png", PixelFormat::Png),
        (".mvt", PixelFormat::Mvt),
    ];
    let (tile, format) = request::tile(Grid::Mercator, [&z, &x, &file], &formats)?;
    let Settings { size_px, style, filters, .. } = Settings::of(&uri)?;
    let make = async {
        let pixels = index.pixels(tile, size_px, 0, maps.filter(&index, filters).await?).await?;
        let is_little = match format {
            PixelFormat::Counts => true,
            PixelFormat::Rgba | PixelFormat::Mvt => pixels.len() < FEW,
            PixelFormat::Png => false,
        };
        let encode = move || {
            Ok(match format {
                PixelFormat::Counts => Reply::Raw(RawTile::of_counts(pixels, size_px)),
                PixelFormat::Rgba => Reply::Raw(RawTile::of_colours(pixels, size_px, style)),
                PixelFormat::Png => Reply::new(PNG, style.paint(&pixels, size_px, size_px).to_png()?),
                PixelFormat::Mvt => Reply::new(MVT, mvt::of_pixels(&pixels, size_px)),
            })
        };
        compute(is_little, encode).await
    };
    maps.replies.answer(&index, uri, &headers, make).await
}

pub async fn cells(maps: Shared, request: Get<4>) -> Result<Response, HttpError> {
    let Get { segments: [name, z, x, file], uri, headers } = request;
    let index = maps.index(&name)?;
    let formats = [(".json", Membership::Centre), (".mvt", Membership::Touch)];
    let (tile, membership) = request::tile(Grid::Mercator, [&z, &x, &file], &formats)?;
    let Settings { resolution, filters, .. } = Settings::of(&uri)?;
    // By default a cell's edge is 3 to 7 pixels.
    let resolution =
        resolution.or_else(|| ((5 * tile.zoom() as u8 + 12) / 7).try_into().ok()).unwrap_or(Resolution::Fifteen);
    let make = async {
        let cells = index.cells(tile, resolution, membership, maps.filter(&index, filters).await?).await?;
        Ok(match membership {
            Membership::Centre => {
                Reply::new(JSON, compute(cells.len() < FEW, move || to_json(resolution, &cells)).await)
            }
            Membership::Touch => Reply::new(MVT, compute(cells.is_empty(), move || to_mvt(tile, &cells)).await),
        })
    };
    maps.replies.answer(&index, uri, &headers, make).await
}

fn to_mvt(tile: Tile, cells: &[(CellIndex, u64)]) -> Vec<u8> {
    let mut layer = mvt::Layer::default();
    for some in cells.chunks(1 << 14) {
        let outlines: Vec<_> = some.par_iter().map(|(cell, _)| outline(*cell, tile, BUFFER)).collect();
        some.iter().zip(outlines).for_each(|(&(cell, total), rings)| layer.add_polygon(&rings, total, Some(cell)));
    }
    layer.finish(mvt::EXTENT)
}

/// Written by hand, since formatting would take longer than counting did.
fn to_json(resolution: Resolution, cells: &[(CellIndex, u64)]) -> Vec<u8> {
    let mut text = format!("{{\"res\":{resolution},\"cells\":[").into_bytes();
    text.reserve(40 * cells.len());
    for &(cell, total) in cells {
        text.extend(b"{\"h3\":\"");
        text.extend((0..15).rev().map(|digit| b"0123456789abcdef"[(u64::from(cell) >> (4 * digit) & 15) as usize]));
        text.extend(b"\",\"total\":");
        text.extend(itoa::Buffer::new().format(total).as_bytes());
        text.extend(b"},");
    }
    text.pop_if(|last| *last == b',');
    text.extend(b"]}");
    text
}
