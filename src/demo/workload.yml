# The carbon dioxide in each pixel of the concession that was cleared after 2020, and its sum by hexagon.
# Run it from this folder, since paths start at the current one.
domain:
  type: std::raster_sql
  environment: environment.json
  geometry: concession.geojson
  sql: >
    SELECT latitude, longitude, area__ha AS hectares, whrc_aboveground_biomass_stock_2000__Mg_ha-1 AS biomass
    FROM data WHERE umd_tree_cover_loss__year > 2020

pipeline:
  - name: carbon
    type: std::map
    args:
      co2_mg: "$={biomass * hectares * 0.5 * 44 / 12}"
      hexagon: "$={h3(lat, lon, 6)}"
  - name: by_hexagon
    type: std::sql
    args: >
      SELECT hexagon AS id, AVG(lat) AS lat, AVG(lon) AS lon, SUM(hectares) AS lost_ha, SUM(co2_mg) AS co2_mg
      FROM data GROUP BY hexagon ORDER BY co2_mg DESC

sink:
  - name: table
    type: std::csv
    args: {output_file: out/emissions.csv}
  - name: map
    type: std::geojson
    args: {output_file: out/emissions.geojson}
