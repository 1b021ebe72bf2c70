// Decides gates in headless Chromium, as a person would, against a real `atlas approvals`.
// usage: browser.mjs PAIRING_LINK RUNS_JSON SCREENSHOT_FOLDER

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

import { PHONE, armed, button as press, camera, faults, fitsAcross, launch, material, see, tabTo, watchedContext } from "./browsing.mjs";

const [link, runsJson, shots] = process.argv.slice(2);
const [runs, origin] = [JSON.parse(runsJson), new URL(link).origin];
const browser = await launch();
const newContext = (options) => watchedContext(browser, origin, options);
const shot = camera(shots);

async function open(context, run) {
  const page = await context.newPage();
  await page.goto(origin);
  await page.locator(".run", { hasText: run }).locator("a").click();
  await page.locator(".question").waitFor();
  return page;
}

// Pairing: a browser sees nothing until it opens the link, which then works no more.
const context = await newContext();
const page = await context.newPage();
await page.goto(origin);
await see(page, "This browser is not paired");
await shot(page, "unpaired");
await page.goto(link);
await page.locator(".inbox a").nth(3).waitFor();
assert.equal(new URL(page.url()).pathname, "/");
await shot(page, "inbox");
const stranger = await (await newContext()).newPage();
await stranger.goto(link);
await see(stranger, "That link has already been used");

// Reading: hostile text stays text, and the download is the bytes that the hash names.
const hostile = await open(context, runs.hostile);
const draft = material(hostile, "draft.output");
await see(draft, "<script>alert(1)</script>");
await see(draft, "U+202E");
assert.equal(await draft.locator(".content").locator("img, script, a, iframe, style").count(), 0);
assert.equal(await draft.locator("table").count(), 1);
assert.equal(await material(hostile, "patch.output").locator(".added").count(), 2500);
assert.equal(await material(hostile, "patch.output").locator(".file").count(), 5);
const [download] = await Promise.all([hostile.waitForEvent("download"), press(draft, "Download").click()]);
await see(draft, createHash("sha256").update(readFileSync(await download.path())).digest("hex"));
await hostile.evaluate("scrollTo(0, 0)");
await shot(hostile, "hostile");
await press(draft, "Source").click();
await see(draft, "![pixel](");
await hostile.getByRole("link", { name: "src/模块4.rs" }).click();
await hostile.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))");
assert.ok(Math.abs((await hostile.locator(".file").nth(3).boundingBox()).y) < 40, "a file's link leads to it");
await armed(hostile);
await shot(hostile, "diff");
await hostile.locator(".projection summary").click();
await see(hostile.locator(".projection"), "===== end of patch.output =====");
assert.ok(await fitsAcross(hostile));

// The same gate on a dark phone, in Chinese.
const storageState = await context.storageState();
const phone = await open(await newContext({ storageState, locale: "zh-CN", colorScheme: "dark", viewport: PHONE }), runs.hostile);
assert.ok(await fitsAcross(phone));
await shot(phone, "phone");
await press(phone, "跳到决定").click();
await press(phone, "拒绝").click();
await see(phone, "请先填写理由。");
await shot(phone, "phone-decision");

// Rejecting needs a reason. The phone, still open, learns of the decision.
await press(hostile, "Reject").click();
await see(hostile, "Write a reason first.");
await shot(hostile, "reason-needed");
await hostile.getByLabel("Comment").fill("Not safe: <b>不行</b>");
await press(hostile, "Reject").click();
await see(hostile, "A rejection has ended the run.");
await shot(hostile, "rejected");
await see(phone.locator(".decision"), "Not safe: <b>不行</b>");

// A file that changes after the page was loaded blocks the decision.
const tampered = await open(context, runs.tampered);
const untouched = readFileSync(runs.tamperedFile);
writeFileSync(runs.tamperedFile, "something else");
await press(tampered, "Approve").click();
await see(tampered, "no decision can be taken");
assert.ok(await press(tampered, "Approve").isDisabled());
await shot(tampered, "tampered");
writeFileSync(runs.tamperedFile, untouched);
await see(tampered, "a done");
await press(tampered, "Approve").click({ trial: true });

// Request changes and then approve, by keyboard alone. The inbox follows by itself.
const reviewer = await context.newPage();
await reviewer.goto(origin);
await see(reviewer, runs.reworked);
await tabTo(reviewer, "sign-off");
await reviewer.keyboard.press("Enter");
await see(reviewer, "A fallback model answered");
await shot(reviewer, "gate");
await tabTo(reviewer, "comment");
await reviewer.keyboard.type("Say who is affected, and when.");
await armed(reviewer);
await tabTo(reviewer, "Request changes");
await reviewer.keyboard.press("Enter");
await see(reviewer, "this run’s next gate");
await shot(reviewer, "changes-requested");
await see(page, "pass 2");
await reviewer.getByText("this run’s next gate").focus();
await reviewer.keyboard.press("Enter");
await see(reviewer, "Earlier decisions");
await reviewer.emulateMedia({ colorScheme: "dark" });
await shot(reviewer, "second-pass");
await armed(reviewer);
await tabTo(reviewer, "Approve");
await reviewer.keyboard.press("Enter");
await see(reviewer, "The run is done.");
await shot(reviewer, "approved");

// A double click in one tab, and a second tab that has not heard of it.
const [first, second] = [await open(context, runs.raced), await open(context, runs.raced)];
await second.route("**/standing", () => {});
await second.waitForRequest("**/standing");
await press(first, "Approve").dblclick();
await see(first, "The run is done.");
await second.getByLabel("Comment").fill("No.");
await press(second, "Reject").click();
await see(second, "Yours was not recorded");

// A decision whose request is lost, and then a run that is deleted.
await tampered.route("**/approve", (route) => route.abort());
await press(tampered, "Approve").click();
await see(tampered, "Your decision was not recorded. Try again.");
await page.locator("#waiting", { hasText: "1" }).waitFor();
rmSync(dirname(dirname(runs.tamperedFile)), { recursive: true });
await see(tampered, "Its run has been deleted");
assert.equal(await press(tampered, "Approve").count(), 0);

assert.deepEqual(faults, []);
await browser.close();
