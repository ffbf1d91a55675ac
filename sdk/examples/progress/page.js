// Follows the progress of a user's jobs, under tokens that expire while the jobs run.

const RETRY_MS = 1000;
const query = new URLSearchParams(location.search);
const start = /** @type {HTMLButtonElement} */ (document.getElementById("start"));

/** @type {Map<string, {bar: HTMLProgressElement, label: Text, seen: Set<number>}>} */
const jobs = new Map();

start.onclick = () => fetch("jobs", { method: "POST" });
if (query.get("over") === "websocket") followWebSocket();
else followEvents("");

/**
 * Server-Sent Events can resume. When a token expires, the next connection names the last event
 * that this one had, and Felix replays what came between.
 * @param {string} lastId
 */
async function followEvents(lastId) {
  const { felix, stream, token } = await newToken();
  const url = new URL(`/v1/streams/${encodeURIComponent(stream)}`, felix);
  url.searchParams.set("access_token", token);
  if (lastId) url.searchParams.set("last_event_id", lastId);

  const source = new EventSource(url);
  /** @type {(kind: string, take: (data: Record<string, string>) => void) => void} */
  const on = (kind, take) =>
    source.addEventListener(kind, (event) => {
      lastId = event.lastEventId || lastId;
      take(JSON.parse(event.data));
    });
  on("subscribed", live);
  on("message", ({ payload = "" }) => show(payload));
  on("gap", ({ gap }) => log(`Missed: ${gap ?? "unknown"}`));
  on("end", ({ message }) => {
    source.close();
    log(`Ended: ${message}`);
    followEvents(lastId);
  });
  source.onerror = async () => {
    // An EventSource tries again by itself unless it was refused, and does not say why it was.
    if (source.readyState !== EventSource.CLOSED) return;
    const answer = await fetch(url).catch(() => null);
    if (answer?.status === 403) return log(`Refused: ${(await answer.json()).error.message}`);
    answer?.body?.cancel();
    setTimeout(followEvents, RETRY_MS, lastId);
  };
}

/**
 * Core NATS cannot resume. So the next connection opens halfway through this one's token, and
 * `show` drops what both deliver. An application would use a NATS library; this is the little of
 * the protocol that a subscriber needs.
 */
async function followWebSocket() {
  const { felix, stream, token, ttl } = await newToken();
  const socket = new WebSocket(felix.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";

  let needsSuccessor = true;
  const renew = () => {
    if (needsSuccessor) followWebSocket();
    needsSuccessor = false;
  };
  setTimeout(renew, ttl * 1000 / 2);
  socket.onclose = () => {
    if (!needsSuccessor) return;
    log("Disconnected: steps may be missed");
    setTimeout(renew, RETRY_MS);
  };

  socket.onmessage = parser((line, payload) => {
    if (line.startsWith("INFO")) {
      const options = JSON.stringify({ auth_token: token, verbose: false });
      // The PONG says that the subscription is in force.
      socket.send(`CONNECT ${options}\r\nSUB ${stream} 1\r\nPING\r\n`);
    } else if (line.startsWith("MSG")) show(payload);
    else if (line === "PING") socket.send("PONG\r\n");
    else if (line === "PONG" && socket.readyState === WebSocket.OPEN) live();
    else if (line.startsWith("-ERR 'Permissions Violation")) {
      log(`Refused: ${line.slice(6, -1)}`);
      needsSuccessor = false;
      socket.close();
    } else if (line.startsWith("-ERR")) log(`Ended: ${line.slice(6, -1)}`);
  });
}

/**
 * Splits a WebSocket's bytes into NATS operations, which may begin and end anywhere in its messages.
 * @param {(line: string, payload: string) => void} take
 * @returns {(event: MessageEvent<ArrayBuffer>) => void}
 */
function parser(take) {
  const decoder = new TextDecoder();
  let unread = new Uint8Array();
  return ({ data }) => {
    unread = new Uint8Array([...unread, ...new Uint8Array(data)]);
    for (let lineEnd; (lineEnd = unread.indexOf(0x0a) + 1);) {
      const line = decoder.decode(unread.subarray(0, lineEnd)).trim();
      const end = lineEnd + (line.startsWith("MSG") ? Number(line.split(" ").at(-1)) + 2 : 0);
      if (unread.length < end) return;
      take(line, decoder.decode(unread.subarray(lineEnd, end - 2)));
      unread = unread.subarray(end);
    }
  };
}

/** @returns {Promise<{felix: string, stream: string, token: string, ttl: number}>} */
async function newToken() {
  for (;;) {
    try {
      const given = await (await fetch("token", { method: "POST" })).json();
      return { ...given, stream: `user.${query.get("user") ?? given.user}.progress` };
    } catch {
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

function live() {
  log("Subscribed");
  start.disabled = false;
}

/** @param {string} payload */
function show(payload) {
  const { job, step, steps } = JSON.parse(payload);
  const { bar, label, seen } = jobs.get(job) ?? addJob(job);
  seen.add(step);
  bar.max = steps;
  bar.value = Math.max(bar.value, step);
  label.data = ` Step ${bar.value} of ${steps}, with ${bar.value - seen.size} missed`;
}

/** @param {string} job */
function addJob(job) {
  const row = { bar: document.createElement("progress"), label: new Text(), seen: new Set() };
  const line = document.createElement("p");
  line.append(row.bar, row.label);
  document.getElementById("jobs")?.append(line);
  jobs.set(job, row);
  return row;
}

/** @param {string} text */
function log(text) {
  const item = document.createElement("li");
  item.textContent = text;
  document.getElementById("log")?.append(item);
}
