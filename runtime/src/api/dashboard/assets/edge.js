// Requests to the edge, with this device's token.

const DEVICE = "iop-device";
const REPLY_WAIT_MS = 20_000;

/** Signing out ends the requests that are under way. */
let session = new AbortController();

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @returns {{name: string, token: string} | null} */
export function device() {
  return JSON.parse(localStorage.getItem(DEVICE) ?? "null");
}

/** `randomUUID` would need HTTPS. */
export function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/**
 * Gives a successful response, or throws.
 * @param {string} path
 * @param {RequestInit & {headers?: Record<string, string>}} [options]
 */
export async function call(path, options = {}) {
  const token = device()?.token;
  const headers = {
    ...options.headers,
    ...(token && { authorization: `Bearer ${token}` }),
    "x-time-zone": Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
  const signal = AbortSignal.any([session.signal, options.signal ?? AbortSignal.timeout(REPLY_WAIT_MS)]);
  const response = await fetch(path, { ...options, headers, signal });
  if (response.ok) return response;
  if (response.status === 401 && token === device()?.token) localStorage.removeItem(DEVICE);
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `the edge answered ${response.status}`);
}

/** @param {string} code */
export async function signIn(code) {
  const response = await call("/sign-in", { method: "POST", headers: { "x-iop-code": code } });
  if (response.status === 201) localStorage.setItem(DEVICE, await response.text());
}

/** Nothing else uses the token while it is removed, since the edge would refuse that or break it off. */
export async function signOut() {
  const own = device();
  if (!own) return;
  localStorage.removeItem(DEVICE);
  session.abort();
  session = new AbortController();
  try {
    const headers = { authorization: `Bearer ${own.token}` };
    await call(`/v1/tokens/${encodeURIComponent(own.name)}`, { method: "DELETE", headers });
    localStorage.clear();
  } catch (error) {
    localStorage.setItem(DEVICE, JSON.stringify(own));
    throw error;
  }
}
