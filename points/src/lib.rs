//! An index of very many points, and its pixel and H3 tiles.
