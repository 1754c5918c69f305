# Lost forest from Raster SQL, added up in H3 cells. Run `quadrat demo demo` first.
domain:
  type: std::raster_sql
  environment: demo/environment.json
  geometry: demo/concession.geojson
  sql: SELECT latitude, longitude, area__ha FROM data WHERE umd_tree_cover_loss__year > 2020

pipeline:
  - name: by_cell
    type: std::sql
    args: >
      SELECT h3(lat, lon, 7) AS id, avg(lat) AS lat, avg(lon) AS lon, sum(area__ha) AS loss_ha
      FROM data GROUP BY 1 ORDER BY loss_ha DESC

sink:
  - {name: hotspots, type: std::geojson, args: {output_file: output/hotspots.geojson, columns: [id, loss_ha]}}
