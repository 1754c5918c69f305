// Writes the two files that let cargo build the page without Node: the bundle of src/, and the libraries' hashes.
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

/** @type {[string, string][]} */
const LIBRARIES = [
  ["maplibre-gl", "dist/maplibre-gl.mjs"],
  ["maplibre-gl", "dist/maplibre-gl-worker.mjs"],
  ["maplibre-gl", "dist/maplibre-gl.css"],
  ["topojson-client", "dist/topojson-client.min.js"],
  ["world-atlas", "countries-50m.json"],
];

const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));
const lines = LIBRARIES.map(([name, file]) => {
  const hash = createHash("sha384").update(readFileSync(`node_modules/${name}/${file}`));
  return `${name}@${dependencies[name]}/${file} sha384-${hash.digest("base64")}\n`;
});
writeFileSync("vendor/files.txt", lines.join(""));

buildSync({
  entryPoints: ["src/main.ts"],
  outfile: "page.min.js",
  banner: { js: "// Generated from src/ by `npm run build`. It holds no code but Quadrat's." },
  bundle: true,
  packages: "external",
  format: "esm",
  target: "es2022",
  minify: true,
  define: { LIBRARY_LIST: JSON.stringify(lines.join("")) },
});
