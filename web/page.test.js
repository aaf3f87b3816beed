// The page in headless Chromium, served by the real binary in front of a real Redis.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const BINARY = join(process.env.CARGO_TARGET_DIR ?? "target", "debug/respguard");
const SCRIPT = `<script>window.hacked=1</script><img src=x onerror="window.hacked=1">`;
const LONG = `long:${"k".repeat(10_240)}`;
/** Each key's bytes, and the start of how it must be shown. */
const ODD_KEYS = [
  [SCRIPT, "<script>window.hacked=1</script>"],
  [Buffer.from([0x62, 0, 0xff, 0x1b, 0x0a]), String.raw`b\x00\xff\x1b\n`],
  ["购物车:张三", "购物车:张三"],
  [LONG, "long:kkkk"],
  ["=1+1,#&?%/", "=1+1,#&?%/"],
];

const folder = mkdtempSync(join(tmpdir(), "respguard-page-"));
const env = { HOME: folder, RESPGUARD_TOKEN: "full+token", RESPGUARD_READ_TOKEN: "wall" };
const children = [];
let browser, ports, proxy, redis, traffic;
let load = ODD_KEYS.map(([key]) => ["GET", key]);

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  server.close();
  return port;
}

async function start(program, args, ready) {
  const child = spawn(program, args, { env });
  children.push(child);
  await new Promise((resolve, reject) => {
    for (const output of [child.stdout, child.stderr])
      output.on("data", (text) => text.includes(ready) && resolve());
    child.on("exit", () => reject(new Error(`${program} ended`)));
  });
  return child;
}

async function startProxy() {
  const flags = Object.entries(ports).flatMap(([flag, port]) => [`--${flag}`, `127.0.0.1:${port}`]);
  proxy = await start(BINARY, ["proxy", ...flags], "page and API");
}

/** Sends commands as a client whose name is markup too, and returns the replies. */
const send = (...commands) => sendTo(ports.listen, commands);

async function sendTo(port, commands) {
  const socket = connect(port, "127.0.0.1");
  for (const words of [["CLIENT", "SETNAME", "<b>app</b>"], ...commands, ["QUIT"]]) {
    socket.write(`*${words.length}\r\n`);
    for (const word of words)
      [`$${Buffer.byteLength(word)}\r\n`, word, "\r\n"].forEach((part) => socket.write(part));
  }
  return Buffer.concat(await socket.toArray().catch(() => [])).toString();
}

/** Opens a view, and fails the test if the page throws, breaks its policy or asks another host. */
async function visit(t, hash, { token = "full%2Btoken", admin = ports.admin, ...options } = {}) {
  const context = await browser.newContext({ viewport: { width: 1500, height: 900 }, ...options });
  context.setDefaultTimeout(60_000);
  const [page, faults, origin] = [await context.newPage(), [], `http://127.0.0.1:${admin}/`];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (line) =>
      line.type() === "error" && !line.text().startsWith("Failed to load") && faults.push(line.text()),
  );
  page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
  t.after(async () => {
    const hacked = await page.evaluate(() => window.hacked);
    await context.close();
    assert.deepEqual([faults, hacked], [[], undefined]);
  });
  if (token) await page.goto(`${origin}#token=${token}`);
  await page.goto(origin + hash);
  return page;
}

const see = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
const button = (page, name) => page.getByRole("button", { name }).first();

before(async () => {
  ports = { upstream: await freePort(), listen: await freePort(), admin: await freePort() };
  redis = execFileSync("src/demo/get-program.sh", ["redis"], { encoding: "utf8" }).trim();
  const flags = [
    "--port",
    ports.upstream,
    "--bind",
    "127.0.0.1",
    "--save",
    "",
    "--enable-debug-command",
    "yes",
  ];
  await start(redis, flags, "Ready to accept");
  await startProxy();
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
});

after(async () => {
  clearInterval(traffic);
  await browser?.close();
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(folder, { recursive: true, force: true });
});

test("it asks for a token, says when there is no traffic, and keeps the token out of the URL", async (t) => {
  const page = await visit(t, "#/hot", { token: null });
  for (const [token, outcome] of [
    ["wrong", "not this proxy's"],
    ["full+token", "Do your apps connect"],
  ]) {
    await page.getByLabel("Token or link").fill(token);
    await page.keyboard.press("Enter");
    await see(page, outcome);
  }
  const linked = await visit(t, "#token=wall", { token: null });
  await see(linked, "read-only");
  assert.doesNotMatch(linked.url(), /wall/);
});

test("odd keys are text in every view, and each leads to its own page", async (t) => {
  await send(...ODD_KEYS.map(([key]) => ["SET", key, "v".repeat(11_000)]));
  traffic = setInterval(() => send(...load), 200);
  const page = await visit(t, "#/hot");
  for (const [, shown] of ODD_KEYS) {
    await page.getByRole("link", { name: shown }).first().click();
    await page.getByRole("heading", { level: 1, name: shown }).waitFor();
    await see(page, "10.7 KB");
    await see(page, "<b>app</b>");
    await page.goBack();
  }
  for (const view of ["Overview", "Big keys", "Patterns"]) {
    await page.getByRole("navigation").getByRole("link", { name: view }).click();
    await page
      .getByRole("link", { name: /<script>|购物车/ })
      .first()
      .waitFor();
  }
  assert.equal(await page.locator("main script, main img").count(), 0);
});

test("CSV has whole names, and nothing that a spreadsheet would run", async (t) => {
  const page = await visit(t, "#/big");
  await see(page, "购物车");
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Export CSV").click()]);
  const lines = readFileSync(await download.path(), "utf8").split("\r\n");
  assert.match(lines[0], /^\ufeff"Key","Database","Level","Type","Bytes"/);
  for (const name of [String.raw`\x3d1+1,#&?%/`, "购物车:张三", SCRIPT.replaceAll('"', '\\""')]) {
    assert.ok(
      lines.some((line) => line.startsWith(`"${name}",0,"large","string",11000,`)),
      name,
    );
  }
});

test("rows hold still under the pointer, and move when it leaves", async (t) => {
  const page = await visit(t, "#/hot");
  await page.getByRole("link", { name: "购物车" }).hover();
  await see(page, "order held");
  const names = () => page.locator("tbody a").allTextContents();
  const held = await names();
  load = [...load, ...Array(30).fill(["GET", "newcomer"])];
  const isNews = async (response) =>
    response.url().includes("view=hot") && (await response.text()).includes("newcomer");
  for (let round = 0; round < 2; round++) await page.waitForResponse(isNews);
  assert.deepEqual(await names(), held);
  await page.mouse.move(0, 0);
  await page.locator("tbody tr:first-child", { hasText: "newcomer" }).waitFor();
});

test("a rule is added only once it is confirmed, and a wall screen has no such button", async (t) => {
  const page = await visit(t, "#/key?key=newcomer");
  for (const [choice, refuses] of [
    ["Cancel", false],
    ["Add the rule", true],
  ]) {
    await button(page, "Add a temporary rule").click();
    await page.getByLabel("Effect").selectOption("deny");
    await page.getByRole("dialog").getByText("deny", { exact: true }).waitFor();
    await button(page, choice).click();
    await page.getByRole("dialog").waitFor({ state: "detached" });
    assert.equal((await send(["GET", "newcomer"])).includes("-GUARD"), refuses);
  }
  const wall = await visit(t, "#/rules", { token: "wall" });
  await see(wall, /\d refused/);
  assert.equal(await wall.getByRole("button", { name: /Remove|Pause all/ }).count(), 0);
  await page.keyboard.press("8");
  await button(page, "Remove").click();
  await button(page, "Remove the rule").click();
  await see(page, "There are no rules");
});

test("a stall is explained, and its moment rewinds the tables by a link that can be shared", async (t) => {
  const page = await visit(t, "#/stalls");
  await send(["GET", "only-then"], ["DEBUG", "SLEEP", "0.3"], ["GET", "only-then"]);
  await see(page, "running DEBUG for <b>app</b> at 127.0.0.1");
  await sleep(12_000);
  await page
    .getByRole("row", { name: /ms DEBUG/ })
    .getByRole("link")
    .click();
  await button(page, "Back to live").waitFor();
  await page.keyboard.press("2");
  await page.getByRole("heading", { name: /Hot keys.*up to/ }).waitFor();
  const shared = await visit(t, new URL(page.url()).hash);
  await see(shared, "only-then");
  await shared.keyboard.press("l");
  await shared.getByText("only-then").waitFor({ state: "detached" });

  await shared.locator(".u-over").click({ position: { x: 5, y: 20 } });
  await see(shared, "the history begins at");
  await shared.keyboard.press("g");
  await shared.keyboard.type("15s ago\n");
  await shared.getByRole("heading", { name: /Hot keys.*up to/ }).waitFor();
});

test("it follows the system's theme, and no view overflows a phone", async (t) => {
  const page = await visit(t, "#/", { viewport: { width: 375, height: 700 }, colorScheme: "dark" });
  const theme = () => page.locator("html").getAttribute("data-theme");
  await see(page, "Needs attention");
  assert.equal(await theme(), "dark");
  await button(page, "Light or dark").click();
  assert.equal(await theme(), "light");
  for (const view of [
    "",
    "hot",
    "big",
    "patterns",
    "callers",
    "stalls",
    "alerts",
    "rules",
    `key?key=${LONG}`,
  ]) {
    await page.evaluate((view) => (location.hash = `#/${view}`), view);
    await page.reload();
    await page.locator("tbody tr").first().waitFor();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, view.slice(0, 9));
  }
});

test("it says when the proxy has gone, keeps what it had, and comes back by itself", async (t) => {
  const page = await visit(t, "#/hot");
  await see(page, "购物车");
  proxy.kill("SIGKILL");
  await see(page, "Disconnected");
  assert.ok(await page.getByText("购物车").isVisible());
  await startProxy();
  await page.getByText("Disconnected").waitFor({ state: "detached" });
});

test("a Cluster has a view of its nodes, which leads to each shard's keys and shows a tag as text", async (t) => {
  const [node, bus, listen, admin] = [await freePort(), await freePort(), await freePort(), await freePort()];
  const settings = `--port ${node} --bind 127.0.0.1 --cluster-enabled yes --cluster-port ${bus} --dir ${folder}`;
  await start(redis, settings.split(" "), "Ready to accept");
  await sendTo(node, [["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]]);
  const flags = `--upstream redis+cluster://127.0.0.1:${node} --listen 127.0.0.1:${listen} --admin 127.0.0.1:${admin}`;
  await start(BINARY, ["proxy", ...flags.split(" ")], "page and API");
  const reads = Array.from({ length: 20 }, (_, number) => ["GET", `{${SCRIPT}}${number}`]);
  const reading = setInterval(() => sendTo(listen, reads), 200);
  t.after(() => clearInterval(reading));

  const page = await visit(t, "#/", { admin });
  await page.getByRole("navigation").getByRole("link", { name: "Nodes" }).click();
  await see(page, "keys tagged {<script>window.hacked=1");
  await page.getByRole("link", { name: `127.0.0.1:${node}` }).click();
  await see(page, `On 127.0.0.1:${node}`);
  await page.getByRole("columnheader", { name: "Slot" }).waitFor();
});
