/** Loads third-party files, from the server or a CDN. The browser refuses any that does not match its hash. */

import type { Topology } from "topojson-specification";
import { make } from "./dom";

/** The lines of vendor/files.txt. */
declare const LIBRARY_LIST: string;

export interface Libraries {
  maplibre: typeof import("maplibre-gl");
  topojson: typeof import("topojson-client");
  atlas: Topology;
}

export async function loadLibraries(folder: string): Promise<Libraries> {
  const locate = (name: string) => {
    const line = LIBRARY_LIST.split("\n").find((entry) => entry.includes(`/${name} `));
    const [path, integrity] = (line ?? "").split(" ");
    const url = new URL(folder + path, location.href).href;
    return { url, integrity, failure: new Error(`Cannot load ${url}. Is this machine online?`) };
  };
  const attach = (name: string) =>
    new Promise<string>((resolve, reject) => {
      const { url, integrity, failure } = locate(name);
      const common = {
        integrity,
        crossOrigin: "anonymous",
        onload: () => resolve(url),
        onerror: () => reject(failure),
      };
      // Before the page's own style sheet, which overrides it.
      document.head.prepend(
        name.endsWith(".css")
          ? make("link", { ...common, rel: "stylesheet", href: url })
          : make("script", { ...common, type: "module", src: url }),
      );
    });
  const download = (name: string) => {
    const { url, integrity, failure } = locate(name);
    return fetch(url, { integrity }).catch(() => Promise.reject(failure));
  };

  const [maplibre, worker, atlas] = await Promise.all([
    // An import cannot carry a hash, but it finds the module that the checked script element has loaded.
    attach("maplibre-gl.mjs").then((url): Promise<Libraries["maplibre"]> => import(url)),
    download("maplibre-gl-worker.mjs").then((reply) => reply.blob()),
    download("countries-50m.json").then((reply): Promise<Topology> => reply.json()),
    attach("maplibre-gl.css"),
    attach("topojson-client.min.js"),
  ]);
  maplibre.setWorkerUrl(URL.createObjectURL(new Blob([worker], { type: "text/javascript" })));
  return { maplibre, atlas, topojson: Reflect.get(globalThis, "topojson") };
}
