// Requests to the master. The pass goes in a header and never in a cookie, so no other site can make use of it.

const STORED = "tender.session";
/** Longer than the master waits for an election. */
const PATIENCE_MS = 15_000;

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @returns {Session | null} */
export function session() {
  return JSON.parse(localStorage.getItem(STORED) ?? "null");
}

export function isOperator() {
  return session()?.token.kind === "operator";
}

/** @param {string | undefined} owner */
export function mayActFor(owner) {
  return isOperator() || (session()?.token.kind === "user" && session()?.token.user === owner);
}

/**
 * Only a pass is kept, which expires, and only once the master has accepted it.
 * @param {string} secret A token or a pass.
 */
export async function signIn(secret) {
  const response = await request("POST", "sign-in", { secret });
  /** @type {[Session | null, Session]} */
  const [old, next] = [session(), JSON.parse(await response.text())];
  localStorage.setItem(STORED, JSON.stringify(next));
  // A pass that is replaced could not be signed out later. Those that come from one link share their expiry.
  const isReplaced = old && (old.token.id !== next.token.id || old.expires !== next.expires);
  if (isReplaced) await endPass(old.pass).catch(() => {});
}

/** Has the masters end the pass. The browser forgets it at once, whether or not they can be reached. */
export async function signOut() {
  const pass = session()?.pass;
  forgetSession();
  if (pass) await endPass(pass);
}

/** @param {string} pass One that has ended already is no error. */
async function endPass(pass) {
  await request("POST", "sign-out", { secret: pass }).catch((error) => {
    if (!(error instanceof ApiError && error.status === 401)) throw error;
  });
}

export function forgetSession() {
  localStorage.removeItem(STORED);
}

/**
 * A path in which each value stays one segment.
 * @param {TemplateStringsArray} parts
 * @param {...string} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * With its question mark, and without what is empty.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @param {string} method
 * @param {string} route
 * @param {{query?: Query, body?: object, secret?: string, signal?: AbortSignal}} [options]
 */
export async function request(method, route, { query = {}, body, secret = session()?.pass, signal } = {}) {
  const response = await fetch(`api/v1/${route}${queryString(query)}`, {
    method,
    headers: { Authorization: `Bearer ${secret}`, ...(body && { "Content-Type": "application/json" }) },
    body: JSON.stringify(body),
    // A change goes on if the window is closed.
    keepalive: method !== "GET",
    signal: signal ?? AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    const doubt = method === "GET" || route === "sign-in" ? "" : "; the change may or may not have been made";
    throw new ApiError(0, `this master does not answer${doubt}`);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.error ?? `the answer has the status ${response.status}`);
}

/**
 * @template Answer
 * @param {string} route
 * @param {Query} [query]
 * @returns {Promise<Answer>}
 */
export async function get(route, query) {
  return (await request("GET", route, { query })).json();
}

/**
 * Filters that the master refuses give an empty listing with its complaint, so that they can be put right.
 * @template Row
 * @param {string} route
 * @param {Query} query
 * @returns {Promise<Listing<Row>>}
 */
export async function list(route, query) {
  try {
    const response = await request("GET", route, { query });
    const total = response.headers.get("x-total-count");
    const next = response.headers.get("link")?.match(/[?&]after=([^&>]*)/)?.[1] ?? null;
    const warning = response.headers.get("x-warning");
    return { rows: await response.json(), total: total === null ? null : Number(total), next, warning };
  } catch (error) {
    if (!isOfInput(error)) throw error;
    return { rows: [], total: 0, next: null, error: messageOf(error) };
  }
}

/**
 * Whether asking for the same again is of no use.
 * @param {unknown} error
 */
export function isOfInput(error) {
  return error instanceof ApiError && [400, 404, 409].includes(error.status);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
