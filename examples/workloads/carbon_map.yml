# A formula at every pixel, written as a map and as a table. Run `quadrat demo demo` first.
domain:
  type: std::raster
  input_file: demo/whrc_aboveground_biomass_stock_2000__Mg_ha-1/10S_060W.tif
  bands: [biomass]

pipeline:
  - name: tree_cover
    type: std::sample
    args: {cover: demo/umd_tree_cover_density_2000__percent/10S_060W.tif}
  - {name: forest, type: std::filter, args: "$={cover > 30}"}
  - {name: carbon, type: std::map, args: {carbon_Mg: "$={biomass * area__ha * 0.5}"}}

sink:
  - name: map
    type: std::geotiff
    args: {output_file: output/carbon.tif, columns: [carbon_Mg], dtype: float32}
  - name: table
    type: std::parquet
    args: {output_file: output/carbon.parquet, columns: [lat, lon, carbon_Mg]}
