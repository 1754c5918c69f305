import { defineConfig } from "@playwright/test";

export default defineConfig({
  testDir: "test",
  reporter: "list",
  // WebGL is drawn by the processor here, and the server is a debug build.
  workers: 1,
  timeout: 240_000,
  expect: { timeout: 60_000 },
  use: {
    locale: "en-GB",
    viewport: { width: 1200, height: 760 },
    launchOptions: { executablePath: process.env.CHROMIUM, args: ["--enable-unsafe-swiftshader", "--disable-quic"] },
  },
});
