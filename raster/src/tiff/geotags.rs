//! What GeoTIFF's and GDAL's tags say about place and values.

use super::directory::{Directory, tag};

const MODEL_TYPE: u64 = 1024;
const RASTER_TYPE: u64 = 1025;
const GEOGRAPHIC_CRS: u64 = 2048;
const VERTICAL_CRS: u64 = 4096;
const MODEL_GEOGRAPHIC: u64 = 2;
const PIXEL_IS_POINT: u64 = 2;

/// The coordinate reference system that a GeoTIFF declares.
#[derive(Debug)]
pub enum GeoKeys {
    /// It declares none.
    Absent,
    /// EPSG:4326.
    Wgs84,
    /// Another, as a one-pixel GeoTIFF with the same keys, for a library that knows them all.
    Other(Vec<u8>),
}

impl Directory {
    fn geo_key(&self, id: u64) -> Option<u64> {
        let keys = self.integers(tag::GEO_KEYS);
        keys.chunks_exact(4).skip(1).find(|key| key[0] == id && key[1] == 0).map(|key| key[3])
    }

    /// GDAL's geotransform, which places the corner of the first pixel.
    pub fn geotransform(&self) -> Option<[f64; 6]> {
        let (scale, ties, matrix) =
            (self.doubles(tag::PIXEL_SCALE), self.doubles(tag::TIE_POINTS), self.doubles(tag::TRANSFORMATION));
        let mut transform = match (&scale[..], &ties[..], &matrix[..]) {
            // As in GDAL, a negative scale is a writer's slip for north-up. South-up files use the matrix.
            (&[step_x, step_y, ..], &[column, row, _, x, y, ..], _) if step_x != 0.0 && step_y != 0.0 => {
                [x - column * step_x, step_x, 0.0, y + row * step_y.abs(), 0.0, -step_y.abs()]
            }
            (.., &[a, b, _, x, c, d, _, y, ..]) => [x, a, b, y, c, d],
            _ => return None,
        };
        if self.geo_key(RASTER_TYPE) == Some(PIXEL_IS_POINT) {
            transform[0] -= (transform[1] + transform[2]) / 2.0;
            transform[3] -= (transform[4] + transform[5]) / 2.0;
        }
        Some(transform)
    }

    /// Otherwise GDAL knows more: from a world file, from the vertical scale, or from an unusual nodata.
    pub fn is_self_describing(&self) -> bool {
        self.geotransform().is_some()
            && self.geo_key(VERTICAL_CRS).is_none()
            && self.nodata().is_some() == self.entry(tag::GDAL_NODATA).is_some()
            && !self.text(tag::GDAL_METADATA).is_some_and(|metadata| metadata.contains("NODATA_VALUES"))
    }

    pub fn geo_keys(&self) -> GeoKeys {
        match (self.geo_key(MODEL_TYPE), self.geo_key(GEOGRAPHIC_CRS)) {
            (Some(MODEL_GEOGRAPHIC), Some(4326)) => GeoKeys::Wgs84,
            _ if self.entry(tag::GEO_KEYS).is_none() => GeoKeys::Absent,
            _ => GeoKeys::Other(self.one_pixel_copy()),
        }
    }

    fn one_pixel_copy(&self) -> Vec<u8> {
        const TEXT: u16 = 2;
        const SHORT: u16 = 3;
        const DOUBLE: u16 = 12;
        let short = |id, value: u16| (id, SHORT, 2, value.to_le_bytes().to_vec());
        let copy = |id, kind, size: usize| {
            (
                id,
                kind,
                size,
                self.integers(id).iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
            )
        };
        let mut tags = vec![
            short(tag::WIDTH, 1),
            short(tag::HEIGHT, 1),
            short(tag::BITS_PER_SAMPLE, 8),
            short(tag::PHOTOMETRIC, 1),
            short(tag::STRIP_OFFSETS, 8),
            short(tag::STRIP_BYTE_COUNTS, 1),
            copy(tag::GEO_KEYS, SHORT, 2),
            copy(tag::GEO_DOUBLES, DOUBLE, 8),
            copy(tag::GEO_TEXT, TEXT, 1),
        ];
        tags.retain(|(.., value)| !value.is_empty());

        let (mut file, mut outside) = (b"II*\0\x08\0\0\0".to_vec(), Vec::new());
        let outside_start = file.len() + 2 + 12 * tags.len() + 4;
        file.extend((tags.len() as u16).to_le_bytes());
        for (id, kind, size, mut value) in tags {
            file.extend([id, kind].map(u16::to_le_bytes).concat());
            file.extend(((value.len() / size) as u32).to_le_bytes());
            if value.len() <= 4 {
                value.resize(4, 0);
                file.extend(value);
            } else {
                file.extend(((outside_start + outside.len()) as u32).to_le_bytes());
                outside.extend(value);
            }
        }
        [file, vec![0; 4], outside].concat()
    }

    pub fn nodata(&self) -> Option<f64> {
        self.text(tag::GDAL_NODATA)?.trim().parse().ok()
    }

    /// A band's `scale` or `offset`, which GDAL stores as `<Item sample="0" role="scale">0.1</Item>`.
    pub fn band_number(&self, band: usize, role: &str) -> Option<f64> {
        self.band_item(band, role)?.parse().ok()
    }

    pub fn band_item(&self, band: usize, role: &str) -> Option<String> {
        let (metadata, wanted) =
            (self.text(tag::GDAL_METADATA)?, [format!("sample=\"{band}\""), format!("role=\"{role}\"")]);
        let mut items = metadata.split('<').filter_map(|element| element.split_once('>'));
        let (_, text) = items.find(|(attributes, _)| wanted.iter().all(|wanted| attributes.contains(wanted)))?;
        Some(text.trim().into())
    }
}
