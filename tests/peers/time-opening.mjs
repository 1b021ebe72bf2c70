// For benches/page.py: prints the seconds from asking for an address until an element of it has been drawn.
// usage: time-opening.mjs FIRST_ADDRESS ADDRESS SELECTOR

import { LAPTOP, launch } from "./browsing.mjs";

const ROUNDS = 5;
const [first, address, selector] = process.argv.slice(2);
const browser = await launch();
const context = await browser.newContext({ viewport: LAPTOP });
await (await context.newPage()).goto(first);
const times = [];
for (let round = 0; round < ROUNDS; round++) {
  const page = await context.newPage();
  const began = performance.now();
  await page.goto(address);
  await page.locator(selector).first().waitFor();
  await page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))");
  times.push((performance.now() - began) / 1000);
  await page.close();
}
console.log(JSON.stringify(times));
await browser.close();
