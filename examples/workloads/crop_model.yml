# Sites x scenarios -> an input file for each run -> a model -> a table and a map. It needs only sh and awk.
domain: {type: std::rect, bbox: [36, -1, 37.5, 0], resolution: 0.5, anchor: center}

pipeline:
  - name: scenarios
    type: std::explode
    args: {nitrogen: [0, 80], year: "$={range(2021, 2023)}"}
  - name: folders
    type: std::map
    args: {folder: "runs/${ns(lat, 2)}_${ew(lon, 2)}/n${nitrogen}_${year}"}
  - name: experiment
    type: std::template
    args:
      output_file: "${folder}/field.txt"
      template: |
        SITE {{ id }}
        YEAR {{ year }}
        {% if nitrogen > 0 %}FERT {{ nitrogen }}{% else %}NOFERT{% endif %}
  - name: model
    type: std::cmd
    args:
      # A stand-in for a real model.
      cmd:
        - awk
        - '{ v[$1] = $2 } END { printf "{%cyield_kg%c: %d}", 34, 34, 1000 + 100 * v["SITE"] + 12 * v["FERT"] }'
        - field.txt
      cwd: "${folder}"
      fail_non_zero: true
      stdout_json: {yield_kg: int}
      timeout: 60
      retries: 1

sink:
  - name: table
    type: std::csv
    args: {output_file: output/yields.csv, columns: [id, nitrogen, year, yield_kg]}
  - name: mean_yield
    type: std::geotiff
    args: {output_file: output/yield.tif, columns: [yield_kg], reduce: mean}
