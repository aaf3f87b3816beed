// The frame around every view: signing in, the tabs, the time, the theme and the keyboard.

import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Dialog, open } from "./actions.js";
import { hasToken, rememberView, setPaused, signIn, takeToken, useApi } from "./api.js";
import * as format from "./format.js";
import { html } from "./html.js";
import { Facts } from "./parts.js";
import { link, useRoute } from "./route.js";
import { Strip, TimeBar, goLive, stepTime } from "./time.js";
import { Alerts } from "./views/alerts.js";
import { Big } from "./views/big.js";
import { Callers } from "./views/callers.js";
import { Hot } from "./views/hot.js";
import { Key } from "./views/key.js";
import { Nodes } from "./views/nodes.js";
import { Overview } from "./views/overview.js";
import { Patterns } from "./views/patterns.js";
import { Rules } from "./views/rules.js";
import { Stalls } from "./views/stalls.js";

/** @type {[string, string, (page: Page) => View][]} */
const TABS = [
  ["", "Overview", Overview],
  ["hot", "Hot keys", Hot],
  ["big", "Big keys", Big],
  ["patterns", "Patterns", Patterns],
  ["callers", "Callers", Callers],
  ["stalls", "Stalls", Stalls],
  ["alerts", "Alerts", Alerts],
  ["rules", "Rules", Rules],
  ["nodes", "Nodes", Nodes],
];

const THEME = "respguard-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  document.documentElement.dataset.theme =
    localStorage.getItem(THEME) ?? (prefersDark.matches ? "dark" : "light");
}

function switchTheme() {
  localStorage.setItem(THEME, document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
}

function showKeys() {
  const rows = Object.entries({
    "1 to 9": "Views",
    "j k": "Move through the rows; Enter opens one",
    "/": "Filter",
    g: "Go to a time",
    "[ ]": "Ten seconds back or on",
    l: "Back to live",
    p: "Pause or resume",
    t: "Light or dark",
  });
  open(html`<${Dialog} title="Keyboard"><${Facts} rows=${rows} /><//>`);
}

/** @param {() => void} togglePause */
function useKeyboard(togglePause) {
  useEffect(() => {
    /** @param {string} selector */
    const focus = (selector) => () =>
      /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();
    /** @type {Record<string, () => void>} */
    const actions = {
      ...Object.fromEntries(TABS.map(([view], place) => [place + 1, () => location.assign(link(view))])),
      j: focus("tbody a"),
      "/": focus("input[type=search]"),
      g: focus("#jump"),
      "[": () => stepTime(-1),
      "]": () => stepTime(1),
      l: goLive,
      p: togglePause,
      t: switchTheme,
      "?": showKeys,
    };
    /** @param {KeyboardEvent} event */
    const press = (event) => {
      const target = /** @type {HTMLElement} */ (event.target);
      if (event.key === "Escape" && target.matches("main input, #jump")) target.blur();
      if (
        event.ctrlKey ||
        event.metaKey ||
        event.altKey ||
        target.closest("input, select, dialog") ||
        !actions[event.key]
      )
        return;
      event.preventDefault();
      actions[event.key]();
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
}

function SignIn() {
  useEffect(rememberView, []);
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const submit = (event) => {
    event.preventDefault();
    const text = String(new FormData(event.currentTarget).get("token")).trim();
    signIn(new URLSearchParams(text.split("#")[1]).get("token") ?? text);
  };
  return html`<main class="door">
    <form class="card" onSubmit=${submit}>
      <h1><img src="page/icon.svg" alt="" />respguard</h1>
      ${hasToken() &&
      html`<p class="trouble" role="alert">
        That token is not this proxy's. Unless RESPGUARD_TOKEN is set, it makes a new one when it starts.
      </p>`}
      <p>
        Key names can be secrets, so this page needs a token. On the proxy's host, this prints a link that has
        it:
      </p>
      <pre>respguard page</pre>
      <label>Token or link<input name="token" type="password" autocomplete="off" autofocus required /></label>
      <footer><button class="primary">Sign in</button></footer>
    </form>
  </main>`;
}

/** @param {{view: string, live: Overview | null, isLost: boolean, canChange: boolean | undefined}} props */
function Header({ view, live, isLost, canChange }) {
  const firing = live?.attention.filter((note) => note.kind && !note.silenced) ?? [];
  const worst = firing.some((note) => note.severity === "page") ? "page" : "";
  const health = isLost || !live ? "" : live.upstream.error ? "bad" : "good";
  return html`<header class="top">
    <a class="brand" href="#/"><img src="page/icon.svg" alt="" />respguard</a>
    <nav aria-label="Views">
      ${TABS.filter(([name]) => name !== "nodes" || live?.is_cluster).map(
        ([name, title]) =>
          html`<a href=${link(name)} aria-current=${name === view ? "page" : null}>
            ${title}${name === "alerts" && firing.length
              ? html`<span class="count ${worst}">${firing.length}</span>`
              : null}
          </a>`,
      )}
    </nav>
    <div class="aside">
      ${live &&
      html`<span class="route minor" title="Listening on ${live.listen}"
        ><i class="dot ${health}" />${format.shorten(live.instance, 28)} →
        ${format.shorten(live.upstream.address, 40)}</span
      >`}
      ${canChange === false && html`<span class="tag">read-only</span>`}
      <button class="quiet" onClick=${switchTheme} aria-label="Light or dark" title="Light or dark (t)">
        <i class="half" />
      </button>
      <button
        class="quiet minor"
        onClick=${showKeys}
        aria-label="Keyboard shortcuts"
        title="Keyboard shortcuts"
      >
        ?
      </button>
      <button class="quiet" onClick=${() => signIn(null)}>Sign out</button>
    </div>
  </header>`;
}

function App() {
  const { view, params } = useRoute();
  const [isPaused, pause] = useState(false);
  const togglePause = () => pause((was) => !was);
  useKeyboard(togglePause);
  setPaused(isPaused);
  /** @type {import("./api.js").Asked<Overview>} */
  const { data: live, error } = useApi("overview");
  /** @type {import("./api.js").Asked<{can_change: boolean}>} */
  const { data: access } = useApi(live && "access", {}, 60);

  const [, title, Body] =
    view === "key"
      ? [view, format.shorten(params.key ?? "", 40), Key]
      : (TABS.find(([name]) => name === view) ?? TABS[0]);
  useEffect(() => void (document.title = `${title} · respguard`), [title]);
  if (error?.status === 401) return html`<${SignIn} />`;
  const page = { params, overview: live, canChange: access?.can_change ?? false };
  const isLost = error?.status === 0;
  return html` <${Header} view=${view} live=${live} isLost=${isLost} canChange=${access?.can_change} />
    ${error &&
    html`<p class="banner" role="alert">
      ${isLost ? "Disconnected: respguard does not answer. Trying again each second." : error.message}
      ${live && ` What you see is from ${format.clock(live.at)}.`}
    </p>`}
    <main class=${isLost && "lost"}>
      <${TimeBar}
        ...${page}
        state=${isLost ? "Offline" : isPaused ? "Paused" : "Live"}
        onPause=${togglePause}
      />
      ${live && Body !== Overview && Body !== Key && html`<${Strip} ...${page} />`}
      ${live && html`<${Body} key=${view + params.key + params.db} ...${page} />`}
    </main>`;
}

addEventListener("hashchange", takeToken);
prefersDark.addEventListener("change", applyTheme);
takeToken();
applyTheme();
render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
