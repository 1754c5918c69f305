//! Reads a geometry's nested lists of numbers straight into positions, with no JSON values in between.

use geo_types::{Coord, Polygon};
use quadrat_raster::zone::{MAX_VERTICES, ZoneError, ring};

/// A reader of text that is known to be valid JSON.
pub struct Coordinates<'a> {
    rest: &'a str,
    positions: usize,
}

impl<'a> Coordinates<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, positions: 0 }
    }

    pub fn polygon(&mut self) -> Result<Polygon, ZoneError> {
        let mut rings = self.list(|reader| ring(reader.list(Self::position)?))?;
        let exterior = if rings.is_empty() { Vec::<Coord>::new().into() } else { rings.remove(0) };
        rings.shrink_to_fit();
        Ok(Polygon::new(exterior, rings))
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, ZoneError>) -> Result<Vec<T>, ZoneError> {
        let mut items = Vec::new();
        self.expect(b'[')?;
        while !self.take(b']') {
            items.push(item(self)?);
            self.take(b',');
        }
        Ok(items)
    }

    pub fn position(&mut self) -> Result<Coord, ZoneError> {
        self.positions += 1;
        if self.positions > MAX_VERTICES {
            return Err(ZoneError::TooManyVertices);
        }
        self.expect(b'[')?;
        let x = self.number()?;
        self.expect(b',')?;
        let y = self.number()?;
        while self.take(b',') {
            self.word();
        }
        self.expect(b']').map(|()| Coord { x, y })
    }

    fn number(&mut self) -> Result<f64, ZoneError> {
        self.word().parse().map_err(|_| malformed())
    }

    fn word(&mut self) -> &str {
        let length = self.rest.bytes().position(|byte| byte == b',' || byte == b']').unwrap_or(self.rest.len());
        let word;
        (word, self.rest) = self.rest.split_at(length);
        word.trim_ascii()
    }

    fn take(&mut self, sign: u8) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(char::from(sign)).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: u8) -> Result<(), ZoneError> {
        if self.take(sign) { Ok(()) } else { Err(malformed()) }
    }
}

fn malformed() -> ZoneError {
    ZoneError::Malformed("its coordinates are not lists of positions, nested as its type needs".into())
}
