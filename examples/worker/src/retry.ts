const TRIES = 3;
// A Worker may run for only 30 seconds after it has answered a request.
const MAX_WAIT_SECONDS = 15;

/**
 * Sends a request, and sends it again after a network error, a 429 or a 5xx. It never does so sooner than Retry-After
 * says: if that is too long to wait, it gives up. It returns the last response, or undefined if there was none.
 */
export async function withRetries(send: () => Promise<Response>): Promise<Response | undefined> {
  let waited = 0;
  for (let attempt = 1; ; attempt++) {
    const response = await send().catch(() => undefined);
    if (response && response.status !== 429 && response.status < 500) return response;

    const seconds = Math.max(attempt, retryAfter(response));
    waited += seconds;
    if (attempt === TRIES || waited > MAX_WAIT_SECONDS) return response;
    await response?.body?.cancel();
    await scheduler.wait(1000 * seconds);
  }
}

/** The seconds that a response asks for, as a number or as a date. It is 0 if the response does not say. */
export function retryAfter(response: Response | undefined): number {
  const value = response?.headers.get("retry-after") ?? "0";
  if (/^\d+$/.test(value)) return Number(value);
  return Math.max(0, (Date.parse(value) - Date.now()) / 1000) || 0;
}
