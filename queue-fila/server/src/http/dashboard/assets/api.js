// The client of the JSON API, and the key that it sends.

/** @import { Listings, Page } from "./types.d.ts" */

const KEY = "fila.key";
/** How long a read may take. A change has no limit, since a large purge is slow. */
const PATIENCE_MS = 15_000;

export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** The API key. It lasts as long as the tab. */
export const apiKey = {
  get: () => sessionStorage.getItem(KEY),
  /** @param {string} secret */
  set: (secret) => sessionStorage.setItem(KEY, secret),
  forget: () => sessionStorage.removeItem(KEY),
};

/**
 * A path or query with each value escaped.
 * @param {TemplateStringsArray} parts @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/**
 * @template T
 * @param {string} method @param {string} route @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(method, route, body) {
  const [key, reads] = [apiKey.get(), method === "GET"];
  const doubt = reads ? "" : " The change may have been made all the same.";
  const response = await fetch(`v1/${route}`, {
    method,
    // No other site's page can send this, so it shows whose request this is behind any proxy.
    headers: { "x-requested-with": "fetch", ...(key && { authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
    signal: reads ? AbortSignal.timeout(PATIENCE_MS) : null,
  }).catch(() => {
    throw new ApiError("unreachable", `Fila does not answer at ${location.host}.${doubt}`);
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && (answer || response.status === 204)) return answer;
  const { code, message, outcome } = answer?.error ??
    { code: "unreachable", message: `the answer is not Fila's (HTTP ${response.status})` };
  const sentence = `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
  throw new ApiError(code, sentence + (outcome === "refused" ? "" : doubt));
}

/**
 * A listing, to its end or until it has `enough`.
 * @template T
 * @param {string} route @param {Record<string, string>} query @param {number} enough
 * @returns {Promise<Page<T>>}
 */
export async function pages(route, query, enough) {
  /** @type {Page<T>} */
  const all = { items: [] };
  do {
    const search = new URLSearchParams(all.next ? { ...query, after: all.next } : query);
    /** @type {Page<T>} */
    const page = await call("GET", `${route}?${search}`);
    all.items.push(...page.items);
    all.next = page.next;
  } while (all.next && all.items.length < enough);
  return all;
}

/**
 * @template {keyof Listings} K
 * @param {K} route
 * @returns {Promise<Page<Listings[K]>>}
 */
export const list = (route, query = {}, enough = 10_000) => pages(route, query, enough);
