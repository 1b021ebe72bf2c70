// Reads and approves the code-change example's gate in headless Chromium.
// usage: approve-change.mjs PAIRING_LINK SCREENSHOT

import assert from "node:assert/strict";

import { launch } from "./browsing.mjs";

const [link, screenshot] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, locale: "en-GB" });
await page.goto(link);
await page.locator(".inbox a").click();
const diff = page.locator(".material", { has: page.getByRole("heading", { name: "code.diff" }) });
await diff.getByText(/For the folder .*demo-project/).waitFor();
assert.equal(await diff.locator(".added").count(), 2);
await page.screenshot({ path: screenshot, fullPage: true });
await page.getByRole("button", { name: "Approve", exact: true }).click();
await page.getByText("The run is done.").waitFor();
await browser.close();
