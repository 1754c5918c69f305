//! Reads a geometry's nested lists of numbers straight into positions, with no JSON values in between.

use geo_types::{Coord, Polygon};
use quadrat_raster::zone::{MAX_VERTICES, ZoneError, ring};

pub struct Coordinates<'a> {
    rest: &'a [u8],
    positions: usize,
}

impl Coordinates<'_> {
    /// What `read` makes of a text, which it must take to its end.
    pub fn read<T>(text: &str, read: impl FnOnce(&mut Coordinates) -> Result<T, ZoneError>) -> Result<T, ZoneError> {
        let mut reader = Coordinates { rest: text.as_bytes(), positions: 0 };
        let shape = read(&mut reader)?;
        if reader.rest.is_empty() { Ok(shape) } else { Err(malformed()) }
    }

    pub fn polygon(&mut self) -> Result<Polygon, ZoneError> {
        let mut rings = self.list(|reader| ring(reader.line()?))?;
        let exterior = if rings.is_empty() { Vec::<Coord>::new().into() } else { rings.remove(0) };
        rings.shrink_to_fit();
        Ok(Polygon::new(exterior, rings))
    }

    pub fn line(&mut self) -> Result<Vec<Coord>, ZoneError> {
        self.list(Self::position)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, ZoneError>) -> Result<Vec<T>, ZoneError> {
        let mut items = Vec::new();
        self.expect(b'[')?;
        while !self.take(b']') {
            if !items.is_empty() {
                self.expect(b',')?;
            }
            items.push(item(self)?);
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
        // A height or a measure is not read, since it may be null or NaN.
        if self.take(b',') {
            self.rest = &self.rest[self.rest.iter().take_while(|byte| !b"[]".contains(byte)).count()..];
        }
        self.expect(b']').map(|()| Coord { x, y })
    }

    fn number(&mut self) -> Result<f64, ZoneError> {
        let text = self.rest.trim_ascii_start();
        let (number, length) = lexical_core::parse_partial(text).map_err(|_| malformed())?;
        self.rest = &text[length..];
        Ok(number)
    }

    fn take(&mut self, sign: u8) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(&[sign]).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: u8) -> Result<(), ZoneError> {
        if self.take(sign) { Ok(()) } else { Err(malformed()) }
    }
}

fn malformed() -> ZoneError {
    ZoneError::Malformed("its coordinates are not lists of positions, nested as its type needs".into())
}
