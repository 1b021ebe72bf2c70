// Works through a batch of drafts and a choice of changes, as a person would, and then opens the reports.
// usage: batch.mjs PAIRING_LINK RUNS_JSON SCREENSHOT_FOLDER

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { LAPTOP, PHONE, armed, button, camera, faults, fitsAcross, launch, material, see, tabTo, watchedContext } from "./browsing.mjs";

const [link, runsJson, shots] = process.argv.slice(2);
const runs = JSON.parse(runsJson);
const origin = new URL(link).origin;
const browser = await launch();
const context = await watchedContext(browser, origin);
const page = await context.newPage();
const shot = camera(shots);
const heading = (text) => page.getByRole("heading", { level: 1, name: text }).waitFor();
const focused = () => page.evaluate("document.activeElement.textContent");

/** Another look at the same address. */
async function elsewhere(name, options, look) {
  const other = await watchedContext(browser, origin, options);
  await other.addCookies(await context.cookies());
  const view = await other.newPage();
  await view.goto(page.url());
  await look(view);
  assert.ok(await fitsAcross(view), `${name} is wider than its screen`);
  await shot(view, name, options.viewport === PHONE);
  await other.close();
}

// The inbox names each gate, in the list's order, and Back keeps the place.
await page.goto(link);
await see(page, "Deciding as Reviewer");
await page.locator(".inbox a").nth(runs.subjects.length).waitFor();
assert.deepEqual((await page.locator(".inbox strong").allTextContents()).slice(0, -2), runs.subjects);
await shot(page, "inbox");
await elsewhere("inbox-phone", { viewport: PHONE, locale: "zh-CN", colorScheme: "dark" }, (view) => see(view, "项审批"));
await page.locator(".inbox a", { hasText: runs.subjects.at(-1) }).click();
await heading(runs.subjects.at(-1));
await page.evaluate("history.back()");
await page.locator(".inbox a:focus", { hasText: runs.subjects.at(-1) }).waitFor();

// What the model wrote is what is seen, and the buttons are in sight.
await page.locator(".inbox a").first().click();
await heading(runs.subjects[0]);
const reply = page.getByLabel("The reply");
await page.getByText("draft.output, before any edit").click();
const seen = (await material(page, "draft.output").locator(".content").innerText()).replaceAll(/\s+/g, " ");
for (const words of ["3. Delivery", "7. Returns", "12. Liability", "- 1,500.00 EUR", "时间：3月14日"]) assert.ok(seen.includes(words), seen);
await page.evaluate("scrollTo(0, 0)");
const reject = await button(page, "Reject").boundingBox();
assert.ok(reject.y + reject.height < LAPTOP.height);
await armed(page);
await shot(page, "form");
await elsewhere("form-phone", { viewport: PHONE, locale: "zh-CN" }, async (view) => {
  await view.getByText("修改前的原文").click();
  assert.ok((await view.locator(".scrolls th").first().boundingBox()).height < 40);
  assert.ok(await view.locator(".scrolls").evaluate((table) => table.scrollWidth > table.clientWidth));
});

// Edits and the comment outlive a reload, and typing in another tab. Too long a comment, and a value that the form refuses, are told.
const otherTab = await context.newPage();
await otherTab.goto(page.url());
await otherTab.getByLabel("Comment").waitFor();
await page.bringToFront();
await reply.fill(runs.typed);
await otherTab.bringToFront();
while (await otherTab.evaluate("localStorage.length === 0")) await otherTab.waitForTimeout(50);
await otherTab.getByLabel("Comment").fill("From another tab");
await otherTab.close();
await page.getByLabel("Refund in euros").fill("12,50");
await page.getByLabel("formal").check();
await page.getByLabel("Comment").fill("x".repeat(12_000));
await page.reload();
await see(page, "The comment has 12,000 characters");
assert.equal(await reply.inputValue(), runs.typed);
await page.getByLabel("Comment").fill("");
await button(page, "Approve").click();
await see(page, "is not a plain number");
await shot(page, "form-refused");
await page.getByLabel("Refund in euros").fill("12.50");
await button(page, "Approve").click();
await page.locator(".onward:focus").waitFor();
await shot(page, "approved");

// The second click of a double click decides nothing, however late it comes. Nor does any click as a gate appears.
await page.evaluate(`new MutationObserver((_, watcher) => {
  const approve = document.querySelector("fieldset:not([hidden]) button.approve");
  if (approve) (watcher.disconnect(), approve.click());
}).observe(document.body, { childList: true, subtree: true })`);
await page.keyboard.press("Enter");
await heading(runs.subjects[1]);
await armed(page);
await button(page, "Approve").dispatchEvent("click", { detail: 2 });

// By keyboard alone: reject this one, and approve the next as it is.
await tabTo(page, "Go to the decision");
await page.keyboard.press("Enter");
await page.keyboard.type("Not our customer");
await see(page, "drops this item, and the rest go on. One more would fail the list");
await tabTo(page, "Reject");
await page.keyboard.press("Enter");
await page.locator(".onward:focus").waitFor();
assert.match(await focused(), /next gate/);
await page.keyboard.press("n");
await heading(runs.subjects[2]);
await see(page, "stops the whole run: only 1 of its items may fail");
await armed(page);
await tabTo(page, "Approve");
await page.keyboard.press("Enter");
await see(page, "The run is done.");

// Rival diffs need a pick, and a failing test looks like one.
await page.keyboard.press("n");
await see(page, "Which change goes in?");
await see(page.locator(".callout.danger"), "test-hasty.output");
await button(page, "Approve").click();
await see(page, "Pick one change first.");
await shot(page, "rivals", true);
await elsewhere("rivals-chinese", { locale: "zh-CN", colorScheme: "dark" }, async (view) => {
  await see(view, "未经隔离");
  await see(view.locator(".verdict.failed"), "未通过");
});
await page.getByRole("radio", { name: "careful" }).check();
await button(page, "Approve").click();
await see(page, "picked careful");

// A photo is shown as one.
await page.keyboard.press("n");
await page.locator("img.picture[src]").waitFor();
assert.ok(await page.locator("img.picture").evaluate((image) => image.decode().then(() => image.naturalWidth > 0)));

// The reports fit a phone, and a link opens the step that it names.
for (const name of ["batch", "rivals"]) {
  const file = `${shots}/report-${name}.html`;
  execFileSync(runs.atlas, ["show", runs[name], "--wait"]);
  execFileSync(runs.atlas, ["report", runs[name], "--out", file]);
  await page.goto(`file://${file}`);
  await see(page, "decided by Reviewer");
  await shot(page, `report-${name}`, true);
  await elsewhere(`report-${name}-phone`, { viewport: PHONE, colorScheme: "dark" }, () => {});
}
await page.locator("#graph a", { hasText: /^careful/ }).click();
await see(page.locator("#steps details[open]"), "The agent’s turns");

assert.deepEqual(faults, []);
await browser.close();
