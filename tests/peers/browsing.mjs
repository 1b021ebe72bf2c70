// A headless browser that reaches for nothing of its own, and the few things that every test does with it.

import { chromium, firefox } from "playwright-core";

const quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

const isFirefox = process.env.ATLAS_TEST_BROWSER === "firefox";
export const LAPTOP = { width: 1366, height: 650 };
export const PHONE = { width: 390, height: 760 };
/** Whatever a page did that none may do. */
export const faults = [];

// Debian's Firefox is driven over WebDriver BiDi. Playwright 1.65 and later send it a command that it lacks.
export function launch() {
  if (isFirefox) return firefox.launch({ channel: "moz-firefox", executablePath: process.env.ATLAS_TEST_FIREFOX });
  return chromium.launch({ executablePath: process.env.ATLAS_TEST_CHROMIUM, args: quiet });
}

// To take a screenshot in Firefox, Playwright adds the style `body {}`, whose hash begins so.
const noteFault = (message) => message.includes("sha256-YjaKGiklmzC6") || faults.push(message);

export async function watchedContext(browser, origin, options) {
  const context = await browser.newContext({ viewport: LAPTOP, locale: "en-GB", ...options });
  context.setDefaultTimeout(60_000);
  context.on("request", (request) => request.url().includes(origin) || /^(file|data):/.test(request.url()) || faults.push(`request to ${request.url()}`));
  context.on("dialog", (dialog) => faults.push(`dialog ${dialog.message()}`));
  context.on("weberror", (error) => noteFault(String(error.error())));
  context.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && noteFault(message.text()));
  return context;
}

export const see = (page, text) => page.getByText(text).first().waitFor();
export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const material = (page, name) => page.locator(".material", { has: page.getByRole("heading", { name }) });
export const fitsAcross = (page) => page.evaluate("document.documentElement.scrollWidth <= innerWidth");
export const armed = (page) => page.locator('button.approve[aria-disabled="false"]').waitFor();
export const camera = (folder) => (page, name, fullPage = false) => page.screenshot({ path: `${folder}/${name}.png`, fullPage });

export async function tabTo(page, text) {
  for (let presses = 0; presses < 60; presses++) {
    await page.keyboard.press("Tab");
    if ((await page.evaluate("document.activeElement.id + document.activeElement.textContent")).includes(text)) return;
  }
  throw new Error(`the keyboard never reached ${text}`);
}
