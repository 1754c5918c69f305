//! HTTP routes for point maps and Raster SQL, and the web page.
